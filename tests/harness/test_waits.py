"""`Wait` parks a run, holding no worker, and evidence gets one of three answers: continue, wait or reject."""

import json
from datetime import UTC, datetime

import pytest

from harness import Agent, Runs, ToolContext, Wait, tool
from harness.testing import ScriptedModel, call
from substrate import Invalid
from tests.harness.kit import errors, results, said, wake
from tests.harness.support import agent, scripted
from tests.support.waiting import LONGER_AND_LONGER, until

PAID = {"evidence": "payment/42", "where": {"status": "paid"}, "reject_if": {"status": "failed"}}


def waiting(store, entered=None, **terms):
    @tool
    async def charge():
        if entered is not None:
            entered.append(1)
        return Wait("The customer pays.", **terms)

    return scripted(store, [charge], call("charge"), "Done.")


async def test_a_run_waits_until_the_evidence_meets_the_condition(store):
    entered = []
    runs = waiting(store, entered, **PAID)
    run = await runs.start("clerk", "Go.", id="r")
    assert (run.status, run.reason, run.fields["lease"]) == ("waiting", "evidence", None)
    assert "payment/42" in run.waiting_on
    assert (await runs.checkpoints("r")).items[0].goal == "The customer pays."

    await store.observe("payment/42", {"status": "pending"})
    assert (await wake(runs)).version == run.version
    await store.observe("payment/42", {"status": "paid"})

    assert ((await wake(runs)).status, entered) == ("succeeded", [1])
    assert json.loads((await results(store))[0][0])["evidence"] == {"status": "paid"}


async def test_evidence_that_came_first_is_not_missed(local):
    await local.observe("payment/42", {"status": "paid"})

    assert (await waiting(local, **PAID).start("clerk", "Go.")).status == "succeeded"


async def test_stale_evidence_does_not_count_after_a_version(local):
    await local.observe("payment/42", {"status": "paid"})
    runs = waiting(local, after_version=1, **PAID)
    assert (await runs.start("clerk", "Go.", id="r")).status == "waiting"
    await local.observe("payment/42", {"status": "paid", "again": True})

    assert (await wake(runs)).status == "succeeded"


async def test_rejected_evidence_gives_an_error_and_a_recorded_reason(local):
    runs = waiting(local, **PAID)
    await runs.start("clerk", "Go.", id="r")
    await local.observe("payment/42", {"status": "failed"})

    assert ((await wake(runs)).status, await errors(local)) == ("succeeded", [True])
    [checkpoint] = (await local.list("checkpoint")).items
    assert checkpoint.fields["status"] == "rejected" and "failed" in checkpoint.fields["reason"]


async def test_deleted_evidence_is_no_evidence(local):
    await local.observe("payment/42", {"status": "paid"})
    await local.delete("payment/42")

    assert (await waiting(local, **PAID).start("clerk", "Go.")).status == "waiting"


@pytest.mark.parametrize(("terms", "is_error"), [({}, False), (PAID, True)])
async def test_a_deadline_continues_a_sleep_and_expires_a_wait_for_evidence(local, terms, is_error):
    runs = waiting(local, seconds=0.2, **terms)
    deadline = (await runs.start("clerk", "Go.", id="r")).available_at
    await until(lambda: deadline is None or datetime.now(UTC) > deadline)
    await local.observe("payment/42", {"status": "paid"})

    assert ((await wake(runs)).status, await errors(local)) == ("succeeded", [is_error])


async def test_evidence_that_came_in_time_counts_though_the_worker_is_late(local):
    for seconds in LONGER_AND_LONGER:
        await local.observe("payment/42", {"status": "pending"})
        runs = waiting(local, seconds=seconds, **PAID)
        run = await runs.start("clerk", "Go.")
        await local.observe("payment/42", {"status": "paid"})
        if run.status == "waiting" and datetime.now(UTC) < run.available_at:
            break
    await until(lambda: datetime.now(UTC) > run.available_at)

    assert ((await wake(runs, run.id)).status, await errors(local, run.id)) == ("succeeded", [False])


async def test_a_parent_joins_children_that_inherit_its_context_and_budget(local):
    seen = []

    @tool(effect="idempotent")
    async def fan_out(ctx: ToolContext):
        ids = [await ctx.start_child("helper", f"Part {name}.", name=name) for name in "aba"]
        return Wait("Both parts are done.", runs=ids[:2])

    @tool(effect="read")
    async def peek(ctx: ToolContext):
        seen.append(dict(ctx.context))

    def script(request):
        if len(request["messages"]) > 1:
            return "Done."
        return call("peek" if "Part" in said(request) else "fan_out")

    await local.observe("budget/acme", {"limit_microdollars": 10**8, "spent_microdollars": 0})
    helper = Agent(name="helper", model="claude-sonnet-5-6", tools=[peek])
    runs = Runs(local, [agent(fan_out), helper], model=ScriptedModel(script))
    await runs.start("clerk", "Go.", id="r", context={"customer": "acme"}, budget="budget/acme")
    first, second = (await runs.list(parent="r")).items
    await runs.pick_up(first)
    assert (await wake(runs)).status == "waiting"
    await runs.stop(second.id)

    assert (await wake(runs)).status == "succeeded"
    joined = json.loads((await results(local))[0][0])["runs"]
    assert (joined[first.id]["output"], joined[second.id]["status"]) == ("Done.", "stopped")
    assert (seen, first.fields["budget"]) == ([{"customer": "acme"}], "budget/acme")


@pytest.mark.parametrize(
    "terms",
    [
        {"evidence": "no type"},
        {"evidence": "payment/42", "where": {"n": {"$near": 1}}},
        {"evidence": "payment/42", "where": {"n": float("nan")}},
        {"runs": ["a*"]},
        {"runs": ["nobody"]},
        {"seconds": 1e30},
    ],
)
async def test_a_mistaken_wait_is_an_error_for_the_call_and_not_the_end_of_the_run(local, terms):
    run = await waiting(local, **terms).start("clerk", "Go.", id="r")

    assert (run.status, await errors(local)) == ("succeeded", [True])


def test_a_wait_needs_a_goal_and_a_positive_expiry():
    for goal, terms in [("", {}), ("Sleep.", {"seconds": 0}), ("Join.", {"runs": "abc"})]:
        with pytest.raises(Invalid):
            Wait(goal, **terms)


async def test_one_long_answer_does_not_crowd_the_others_out_of_a_join(local):
    for id, answer in [("long", "x" * 120_000), ("short", "Brief.")]:
        await scripted(local, [], answer).start("clerk", "Go.", id=id)
    await waiting(local, runs=["long", "short"]).start("clerk", "Go.", id="r")

    assert json.loads((await results(local))[0][0])["runs"]["short"]["output"] == "Brief."
