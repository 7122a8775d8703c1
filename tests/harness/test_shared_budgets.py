"""Runs share a budget without fighting over it, and wait for room that other runs are about to give back."""

import asyncio
import dataclasses

import pytest

from harness import Price, Runs
from harness.testing import ScriptedModel, call, reply
from substrate import ExpectationFailed
from tests.harness.kit import payer
from tests.harness.support import Crash, Doomed, agent, bodies, history
from tests.support.waiting import until

BUDGET, LIMIT, SPENT = "budget/acme", "limit_microdollars", "spent_microdollars"
RESERVED, COST = 1000, 10
USAGE = {"input_tokens": 0, "output_tokens": COST}


class Gated:
    """A model that answers once it is opened. `meanwhile` happens during its first call."""

    def __init__(self, *, opened=True, meanwhile=None):
        self.asked, self.gate, self._meanwhile = 0, asyncio.Event(), meanwhile
        self._script = ScriptedModel(reply(call("pay"), usage=USAGE), reply("Done.", usage=USAGE))
        if opened:
            self.gate.set()

    async def respond(self, request):
        self.asked += 1
        if self._meanwhile and self.asked == 1:
            await self._meanwhile()
        await self.gate.wait()
        return await self._script.respond(request)


class Counting(Doomed):
    refused = 0

    def __init__(self, store):
        super().__init__(store, 0, False)

    async def commit(self, writes):
        try:
            return await self._store.write_all(writes)
        except ExpectationFailed:
            self.refused += 1
            raise


def priced(store, model, *, lease_seconds=None, **limits):
    clerk = agent(payer([]), output_tokens=RESERVED, **limits)
    clerk = dataclasses.replace(clerk, price=Price(input=0, output=1))
    return Runs(store, [clerk], model=model, lease_seconds=lease_seconds)


def start(runs, id="r"):
    return asyncio.create_task(runs.start("clerk", "Go.", id=id, budget=BUDGET))


async def spends(store):
    return [each.fields[SPENT] for each in (await store.history(BUDGET, limit=1000)).items if each.kind]


async def renewals(store, count, id="r"):
    async def renewed():
        return (await store.get_many([f"run/{id}"])).items and len(await bodies(store, "renewed", id)) >= count

    await until(renewed)


async def test_runs_on_an_ample_budget_are_never_refused(store):
    await store.observe(BUDGET, {LIMIT: 10**9})
    runs = priced(counting := Counting(store), Gated())
    ended = await asyncio.gather(*[start(runs, f"r{n}") for n in range(20)])

    assert {run.status for run in ended} == {"succeeded"}
    assert (counting.refused, (await spends(store))[-1]) == (0, 40 * COST)


async def test_a_spend_of_null_counts_as_nothing(local):
    await local.observe(BUDGET, {LIMIT: 10**9, SPENT: None})
    await start(priced(local, Gated()))

    assert await spends(local) == [RESERVED, COST, RESERVED + COST, 2 * COST]


CHANGES = {
    "lowered": (lambda store: store.observe(BUDGET, {LIMIT: RESERVED}), "budget_exhausted", [COST]),
    "reset": (lambda store: store.observe(BUDGET, {SPENT: 0}), "completed", [0, RESERVED, COST]),
    "nulled": (lambda store: store.observe(BUDGET, {SPENT: None}), "completed", [0, RESERVED, COST]),
    "unset": (lambda store: store.observe(BUDGET, unset=[SPENT]), "completed", [0, RESERVED, COST]),
    "spoiled": (lambda store: store.observe(BUDGET, {SPENT: "lots"}), "budget_exhausted", []),
    "pinned": (lambda store: store.correct(BUDGET, {SPENT: 5000}), "budget_exhausted", []),
    "deleted": (lambda store: store.delete(BUDGET), "budget_exhausted", []),
    "erased": (lambda store: store.erase(BUDGET), "budget_exhausted", None),
}


@pytest.mark.parametrize("change", CHANGES)
async def test_a_budget_changed_during_a_call_costs_no_reply_and_binds_the_next(local, change):
    make, reason, later = CHANGES[change]
    await local.observe(BUDGET, {LIMIT: 10**9})
    run = await start(priced(local, Gated(meanwhile=lambda: make(local))))

    assert (run.reason, len(await bodies(local, "tool_result"))) == (reason, 1)
    assert later is None or await spends(local) == [RESERVED, *later]


async def test_runs_wait_for_each_others_reservations_and_stay_within_the_limit(store):
    await store.observe(BUDGET, {LIMIT: 2 * RESERVED + 20 * COST})
    runs = priced(store, Gated())
    ended = await asyncio.gather(*[start(runs, f"r{n}") for n in range(10)])

    assert {run.status for run in ended} == {"succeeded"}
    assert max(await spends(store)) <= 2 * RESERVED + 20 * COST


@pytest.mark.parametrize(
    ("order", "reason"), [("none", "completed"), ("stop", "stop_requested"), ("drain", "released")]
)
async def test_a_run_that_waits_for_room_keeps_its_lease_and_heeds_orders(local, order, reason):
    await local.observe(BUDGET, {LIMIT: RESERVED + 4 * COST})
    first = start(priced(local, slow := Gated(opened=False)), "first")
    await until(lambda: slow.asked)
    waiting = start(runs := priced(local, model := Gated(), lease_seconds=0.3))
    await renewals(local, 3)
    active = {each.fields["active_seconds"] for each in await history(local) if each.kind == "renewed"}
    assert (model.asked, max(active) - min(active) < 0.1) == (0, True)

    if order == "stop":
        await Runs(local).stop("r")
    elif order == "drain":
        runs.drain()
    else:
        slow.gate.set()
    assert (await waiting).reason == reason
    slow.gate.set()
    assert (await first).status == "succeeded"


async def die_in_a_call(store, id, lease_seconds=None):
    with pytest.raises(Crash):
        await priced(Doomed(store, 1, True), Gated(), lease_seconds=lease_seconds).start(
            "clerk", "Go.", id=id, budget=BUDGET
        )


async def test_nobody_waits_for_ever_for_a_dead_runs_reservation(local):
    await local.observe(BUDGET, {LIMIT: RESERVED + 4 * COST})
    await die_in_a_call(local, "dead", lease_seconds=0.2)

    assert (await start(priced(local, Gated()))).reason == "budget_exhausted"


async def test_runs_that_were_taken_over_do_not_wait_for_each_others_lost_calls(local):
    await local.observe(BUDGET, {LIMIT: 2 * RESERVED})
    for id in "ab":
        await die_in_a_call(local, id)
    runs = priced(local, Gated())

    assert {run.reason for run in await asyncio.gather(*map(runs.resume, "ab"))} == {"budget_exhausted"}


async def test_a_budget_that_keeps_refusing_does_not_hold_up_the_lease(local):
    class Contended(Doomed):
        async def commit(self, writes):
            if writes[-1]["entity"] == BUDGET and len(await bodies(local, "renewed")) < 2:
                raise ExpectationFailed("Another run was first.", entity=BUDGET)
            return await self._store.write_all(writes)

    await local.observe(BUDGET, {LIMIT: 10**9})
    run = await start(priced(Contended(local, 0, False), Gated(), lease_seconds=0.15))

    assert (run.status, (await spends(local))[-1]) == ("succeeded", 2 * COST)
