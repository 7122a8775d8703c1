"""The model is an untrusted caller: code decides what it may do, and an unknown effect is never guessed at."""

import asyncio

import pytest

from harness import Runs, ToolContext, ToolError, Wait, tool
from harness.agents.guard import PROTECTED_TYPES
from harness.testing import call, reply
from substrate import Conflict, Invalid
from tests.harness.kit import cut_short, errors, hanger, payer, results, wake
from tests.harness.support import scripted


async def test_permission_comes_from_the_context_and_is_checked_before_anyone_is_asked(local):
    paid = []

    async def within_means(ctx, cents):
        return cents <= ctx.context["most"]

    pay = payer(paid, allow=within_means, approval=lambda cents: cents > 5)
    runs = scripted(local, [pay], reply(call("pay", cents=11), call("pay", cents=5)), "Done.")
    run = await runs.start("clerk", "Go.", id="r", context={"most": 10})

    assert (run.status, paid, await errors(local)) == ("succeeded", [5], [True, False])
    assert (await local.list("checkpoint")).items == []


async def test_permission_that_is_lost_while_a_call_awaits_approval_stays_lost(local):
    paid, allowed = [], [True]
    runs = scripted(local, [payer(paid, allow=lambda: allowed[0], approval=True)], call("pay"), "Done.")
    await runs.start("clerk", "Go.", id="r")
    await runs.approve("r")
    allowed[0] = False

    assert ((await runs.resume("r")).status, paid) == ("succeeded", [])


@pytest.mark.parametrize("rule", ["allow", "approval", "unique"])
async def test_a_rule_that_raises_runs_nothing(local, rule):
    paid = []
    runs = scripted(local, [payer(paid, **{rule: lambda ctx: ctx.context["missing"]})], call("pay"), "Done.")
    run = await runs.start("clerk", "Go.", id="r")

    assert (run.status, paid, await errors(local)) == ("succeeded", [], [True])


def test_a_rule_that_names_no_argument_of_the_tool_is_refused():
    with pytest.raises(Invalid, match="pence"):
        payer([], allow=lambda pence: True)


async def test_a_unique_key_admits_one_of_many_racing_runs(store):
    paid = []
    pay = payer(paid, unique=lambda ctx: f"site for {ctx.context['customer']}")
    runs = scripted(store, [pay], reply(call("pay"), call("pay")), "Done.")
    customers = ["acme"] * 4 + ["Zoë & Co *"]
    ended = await asyncio.gather(*[runs.start("clerk", "Go.", context={"customer": each}) for each in customers])

    assert ({run.status for run in ended}, paid) == ({"succeeded"}, [1, 1])


@pytest.mark.parametrize(("error", "attempts"), [(ToolError("Nothing was built."), 2), (OSError("Who knows."), 1)])
async def test_a_unique_key_is_freed_only_when_nothing_happened(local, error, attempts):
    entered = []

    @tool(unique=lambda: "site")
    async def build():
        entered.append(1)
        raise error

    await scripted(local, [build], call("build"), call("build"), "Done.").start("clerk", "Go.")

    assert len(entered) == attempts


async def test_a_call_keeps_its_unique_key_across_a_crash_and_a_rewind_does_not(local):
    entered = []
    runs = scripted(local, [hanger(entered, effect="idempotent", unique=lambda: "site")], call("hang"), "Done.")
    await cut_short(runs.start("clerk", "Go.", id="r"), lambda: entered)
    await runs.resume("r")
    assert await results(local) == [("Back.", False)]
    await runs.rewind("r", turn=0)

    assert len(entered) == 2


async def test_a_tool_cannot_write_the_harnesss_own_types(store):
    @tool(effect="idempotent")
    async def write(ctx: ToolContext, entity: str, batch: bool):
        if batch:
            await ctx.store.write_all([{"entity": "note/batch", "fields": {}}, {"entity": entity, "fields": {}}])
        else:
            await ctx.store.observe(entity, {"forged": True})

    calls = [call("write", entity=f"{type}/x", batch=batch) for type in PROTECTED_TYPES for batch in (False, True)]
    runs = scripted(store, [write], reply(*calls), call("write", entity="note/x", batch=False), "Done.")
    await runs.start("clerk", "Go.", id="r")

    assert await errors(store) == [True] * len(calls) + [False]
    assert [each.entity for each in (await store.list()).items] == ["note/x", "run/r"]


def fails():
    raise OSError("The bank is down.")


def at_once(finding):
    """A reconciler that needs no thread, so it answers within the tool's short timeout on any machine."""

    async def reconcile():
        return finding

    return reconcile


@pytest.mark.parametrize(
    ("reconcile", "status"), [(at_once("Found."), "succeeded"), (lambda: None, "needs_review"), (fails, "needs_review")]
)
@pytest.mark.parametrize("how", ["crash", "timeout"])
async def test_only_a_confirmation_settles_an_unknown_effect(local, reconcile, status, how):
    entered = []
    hang = hanger(entered, reconcile=reconcile, timeout_seconds=0.2 if how == "timeout" else 600)
    runs = scripted(local, [hang], call("hang"), "Done.")
    started = runs.start("clerk", "Go.", id="r")
    await (started if how == "timeout" else cut_short(started, lambda: entered))

    assert ((await runs.resume("r")).status, len(entered)) == (status, 1)
    assert await results(local) == ([("Found.", False)] if status == "succeeded" else [])


@pytest.mark.parametrize(
    ("finding", "text", "attempts"), [({"result": "Went."}, "Went.", 1), ({"retry": True}, "Back.", 2)]
)
async def test_a_person_resolves_an_unknown_effect_once(store, finding, text, attempts):
    entered = []
    runs = scripted(store, [hanger(entered, timeout_seconds=0.05)], call("hang"), "Done.")
    assert (await runs.start("clerk", "Go.", id="r")).reason == "effect_unknown"
    for unclear in ({}, {"result": "Went.", "retry": True}):
        with pytest.raises(Invalid):
            await runs.resolve("r", **unclear)

    assert ((await Runs(store).resolve("r", **finding)).status, len(entered)) == ("queued", 1)
    with pytest.raises(Conflict):
        await runs.resolve("r", **finding)
    assert (await wake(runs)).status == "succeeded"
    assert (await results(store), len(entered)) == ([(text, False)], attempts)


async def test_a_retry_is_permission_for_one_attempt(local):
    entered = []

    @tool(timeout_seconds=0.05)
    async def hang():
        entered.append(1)
        await asyncio.Event().wait()

    runs = scripted(local, [hang], call("hang"), "Done.")
    await runs.start("clerk", "Go.", id="r")
    await runs.resolve("r", retry=True)

    assert ((await runs.resume("r")).reason, len(entered)) == ("effect_unknown", 2)


async def test_a_unique_key_stays_taken_if_an_earlier_attempt_may_have_used_it(local):
    entered = []

    @tool(effect="idempotent", unique=lambda: "site")
    async def build():
        entered.append(1)
        raise TimeoutError if len(entered) == 1 else ToolError("The service is down.")

    await scripted(local, [build], call("build"), call("build"), "Done.").start("clerk", "Go.")

    assert len(entered) == 2


async def test_a_reconciled_call_can_still_wait_for_its_evidence(local):
    hang = hanger([], timeout_seconds=0.2, reconcile=at_once(Wait("The customer pays.", evidence="payment/42")))
    run = await scripted(local, [hang], call("hang"), "Done.").start("clerk", "Go.")

    assert (run.status, run.waiting_on) == ("waiting", ["payment/42"])
