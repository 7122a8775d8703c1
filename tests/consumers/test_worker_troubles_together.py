"""What a worker does when two kinds of trouble meet."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from harness import Runs, tool
from harness.engine import loop
from harness.testing import call, reply
from harness.text import timestamp
from substrate import RateLimited
from tests.consumers.test_worker import working
from tests.consumers.test_worker_outages import Weather, parked, queue, quick_probes  # noqa: F401
from tests.harness.kit import reaches
from tests.harness.support import agent, bodies, scripted
from tests.harness.test_shared_budgets import BUDGET, COST, LIMIT, RESERVED, SPENT, Gated, priced, start
from tests.support.waiting import until


async def test_runs_that_wait_for_room_give_a_slot_to_another_budget(local):
    await local.observe(BUDGET, {LIMIT: RESERVED + 10 * COST})
    elsewhere = start(priced(local, slow := Gated(opened=False)), "elsewhere")
    await until(lambda: slow.asked)
    runs = priced(local, Gated())
    for id in "abc":
        await runs.start("clerk", "Go.", id=id, budget=BUDGET, queue=True)
    async with working(runs, concurrency=2):
        await reaches(runs, "running", "b")
        await runs.start("clerk", "Go.", id="other", queue=True)
        await reaches(runs, "succeeded", "other")
        slow.gate.set()
        assert {(await runs.wait(id)).status for id in "abc"} == {"succeeded"}
    await elsewhere


async def test_no_run_waits_for_the_reservation_of_a_stray(local):
    await local.observe(BUDGET, {LIMIT: RESERVED, SPENT: RESERVED})
    held = {"status": "running", "lease_expires_at": timestamp(datetime.now(UTC) + timedelta(minutes=50))}
    await local.observe(
        "run/junk", {**held, "budget": BUDGET, "reserved": 10**9, "origin": (await local.info()).origin}
    )

    run = await asyncio.wait_for(start(priced(local, Gated())), 5)
    assert run.reason == "budget_exhausted"


async def test_a_worker_whose_clock_is_a_day_ahead_fails_no_parked_run(local, monkeypatch):
    runs = Runs(local, [agent()], model=(model := Weather()))
    await queue(runs, "a", "b", "c")
    async with working(runs):
        await parked(runs, 3)

    class Ahead(datetime):
        @classmethod
        def now(cls, tz=None):
            return datetime.now(tz) + timedelta(days=1)

    monkeypatch.setattr("harness.engine.supervisor.datetime", Ahead)
    before = len(model.failed)
    async with working(runs := Runs(local, [agent()], model=model)):
        await until(lambda: len(model.failed) >= before + 2)
        await parked(runs, 3)
        model.mend()
        assert {(await runs.wait(id)).status for id in "abc"} == {"succeeded"}


async def test_parking_puts_no_message_into_a_paused_turn(local):
    model = Weather(reply("So far", stop_reason="pause_turn"), "Done.", "Noted.")
    runs = Runs(local, [agent()], model=model)
    model.down = lambda request: bool(model.answered)
    await queue(runs, "r")
    async with working(runs):
        await parked(runs, 1)
        await runs.send("r", "And hurry.")
        before = len(model.failed)
        await until(lambda: len(model.failed) >= before + 3)
        model.mend()
        await reaches(runs, "succeeded")

    assert [request["messages"][-1]["role"] for request in model.answered] == ["user", "assistant", "user"]


class Crowded:
    """A store that refuses some reads, as a server does when a principal has too many requests under way."""

    def __init__(self, store):
        self._store, self.refusals = store, 0

    def __getattr__(self, name):
        async def request(*arguments, **options):
            if self.refusals:
                self.refusals -= 1
                raise RateLimited("Too many requests are under way.", retry_after=1)
            return await getattr(self._store, name)(*arguments, **options)

        return getattr(self._store, name) if name in ("write_all", "events", "follow") else request


@pytest.mark.parametrize("read", ["mail", "orders", "trust"])
async def test_a_read_that_is_rate_limited_costs_no_result(local, monkeypatch, read):
    monkeypatch.setattr(loop, "_STORE_AWAY_SECONDS", 0.01)
    store = Crowded(local)

    @tool
    async def pay():
        store.refusals = 1
        if read == "orders":
            await Runs(local).raise_limits("r", turns=1000)
            await until(lambda: not store.refusals)
        return "Paid."

    @tool
    async def thank():
        return "Thanked."

    calls = reply(call("pay"), call("thank")) if read == "trust" else call("pay")
    runs = scripted(store, [pay, thank], calls, "Done.")
    await runs.start("clerk", "Go.", id="r", queue=True)
    async with working(runs, trust=[]):
        await reaches(Runs(local), "succeeded")

    assert ((await bodies(local, "tool_result"))[0]["content"], store.refusals) == ("Paid.", 0)
