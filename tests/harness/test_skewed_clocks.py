"""A lease lasts for its length, whatever its holder's clock says."""

import asyncio
import time
from datetime import UTC, datetime, timedelta

import pytest

from harness import Runs
from harness.runlog import expiry, lease
from harness.testing import call
from substrate import Unavailable
from tests.harness.kit import hanger, reaches, working
from tests.harness.support import Crash, Doomed, bodies, scripted
from tests.support.waiting import until

DAY = timedelta(days=1)


def skew_holders(monkeypatch, by):
    class Skewed(datetime):
        @classmethod
        def now(cls, zone):
            return datetime.now(zone) + by

    monkeypatch.setattr(lease, "datetime", Skewed)


def skip(monkeypatch, seconds):
    clock = type("Clock", (), {"monotonic": staticmethod(lambda: time.monotonic() + seconds)})
    monkeypatch.setattr(expiry, "time", clock)


async def die(store, lease_seconds):
    with pytest.raises(Crash):
        await scripted(Doomed(store, 1, True), [], "Done.", lease_seconds=lease_seconds).start("clerk", "Go.", id="r")


@pytest.mark.parametrize("by", [DAY, -DAY])
@pytest.mark.parametrize("holder", ["ours", "released"])
async def test_a_worker_takes_over_from_a_dead_holder_with_a_wrong_clock(local, monkeypatch, by, holder):
    skew_holders(monkeypatch, by)
    if holder == "released":
        monkeypatch.setattr(lease, "new_token", lambda seconds: f"{time.time_ns():x}"[-12:])
        monkeypatch.setenv("SUBSTRATE_LEASE_SECONDS", "0.5")
    runs = scripted(local, [], "Done.", lease_seconds=30)
    async with working(runs):
        await runs.start("clerk", "Go.", id="warm", queue=True)
        await reaches(runs, "succeeded", "warm")
        await die(local, 0.2)
        await reaches(runs, "succeeded")

    assert len(await bodies(local, "taken_over")) == 1


async def test_a_command_sees_that_a_lease_from_tomorrow_is_over(local, monkeypatch):
    skew_holders(monkeypatch, DAY)
    await die(local, 3)
    run = await Runs(local).get("r")
    assert run.is_held
    assert run.available_at < datetime.now(UTC) + timedelta(seconds=3.1)

    skip(monkeypatch, 3)
    assert not run.is_held


async def test_a_living_holder_with_a_slow_clock_keeps_its_run(local, monkeypatch):
    skew_holders(monkeypatch, -DAY)
    tools = [hanger(entered := [])]
    task = asyncio.create_task(scripted(local, tools, call("hang"), lease_seconds=0.9).start("clerk", "Go.", id="r"))
    await until(lambda: entered)

    async def renewed():
        assert (await Runs(local).get("r")).is_held
        return len(await bodies(local, "renewed")) >= 4

    async with working(scripted(local, tools, call("hang"))):
        await until(renewed)
    task.cancel()
    await asyncio.wait([task])

    assert await bodies(local, "taken_over") == []


async def test_after_an_outage_a_holder_gets_a_whole_lease_to_renew(local, monkeypatch):
    class Away:
        async def get(self, entity):
            raise Unavailable("The store is away.")

    skew_holders(monkeypatch, -DAY)
    await die(local, 30)
    run = await Runs(local).get("r")
    expiry.follow_lease(run.entity, run.fields["lease_expires_at"])
    skip(monkeypatch, 31)
    assert run.is_held  # the store may be just back from an outage too short to notice
    skip(monkeypatch, 34)
    assert not run.is_held

    with pytest.raises(Unavailable):
        await Runs(Away()).get("r")
    skip(monkeypatch, 100)
    assert run.is_held
    skip(monkeypatch, 131)
    assert run.is_held
    skip(monkeypatch, 134)
    assert not run.is_held


async def test_a_store_that_keeps_failing_only_delays_a_takeover(local, monkeypatch):
    pick_up = Runs.pick_up

    async def after_an_outage(runs, run):
        if not run.is_held:
            expiry.watch_afresh()
        return await pick_up(runs, run)

    monkeypatch.setattr(Runs, "pick_up", after_an_outage)
    await die(local, 0.1)
    async with working(runs := scripted(local, [], "Done.")):
        await reaches(runs, "succeeded")
