"""A process that lives keeps what it has finished until the store is back."""

import asyncio
import time

import pytest

from harness import LeaseLost, Runs, tool
from harness.engine import loop
from harness.testing import call
from substrate import Unavailable
from tests.harness.support import bodies, scripted
from tests.support.waiting import until


class Outage:
    """A store that goes away when the tool `pay` is called. Each request that it refuses takes an hour."""

    def __init__(self, store, monkeypatch):
        self._store, self.away, self.refused, self.paid = store, False, 0, 0
        monotonic = time.monotonic
        clock = type("Clock", (), {"monotonic": staticmethod(lambda: monotonic() + 3600 * self.refused)})
        monkeypatch.setattr("harness.runlog.journal.time", clock)

    def __getattr__(self, name):
        async def request(*arguments, **options):
            if self.away:
                self.refused += 1
                raise Unavailable("The store is away.")
            return await getattr(self._store, name)(*arguments, **options)

        return request

    async def begin(self):
        @tool
        async def pay():
            self.paid += 1
            self.away = True
            return "Paid."

        await self._store.observe("budget/acme", {"limit_microdollars": 10**9})
        runs = scripted(self, [pay], call("pay"), "Done.", active_seconds=3 * 3600)
        task = asyncio.create_task(runs.start("clerk", "Go.", id="r", budget="budget/acme"))
        await until(lambda: self.refused > 5)
        return task


async def test_a_result_is_recorded_when_the_store_returns_hours_later(local, monkeypatch):
    task = await (outage := Outage(local, monkeypatch)).begin()
    outage.away = False

    assert ((await task).status, outage.paid) == ("succeeded", 1)
    assert [each["content"] for each in await bodies(local, "tool_result")] == ["Paid."]


async def test_a_result_is_dropped_once_the_run_was_taken_over(local, monkeypatch):
    task = await (outage := Outage(local, monkeypatch)).begin()
    await local.observe("run/r", {"lease": "another's"})
    outage.away = False

    with pytest.raises(LeaseLost):
        await task
    assert await bodies(local, "tool_result") == []


async def test_a_shutdown_ends_while_the_store_is_away(local, monkeypatch):
    monkeypatch.setattr(loop, "RELEASE_SECONDS", 0.01)
    task = await Outage(local, monkeypatch).begin()
    task.cancel()

    await until(task.done)
    assert (await Runs(local).get("r")).fields["in_flight"]
