"""An approval is evidence about one frozen call: it runs nothing by itself, is given once, and never revives."""

import asyncio
from datetime import UTC, datetime

import pytest

from harness import Runs
from harness.testing import call, fail, reply
from substrate import Conflict, Invalid, NotFound
from tests.harness.kit import errors, payer, results, wake
from tests.harness.support import agent, scripted
from tests.support.waiting import LONGER_AND_LONGER, until


async def test_a_gated_call_parks_the_run_until_it_is_approved(store):
    paid = []
    runs = scripted(store, [payer(paid, approval=True)], call("pay", cents=5), "Done.")
    run = await runs.start("clerk", "Go.", id="r", context={"customer": "acme"})
    [checkpoint] = (await runs.checkpoints("r")).items

    assert (run.status, run.reason, run.fields["lease"]) == ("waiting", "approval", None)
    assert (checkpoint.run, checkpoint.tool, checkpoint.status) == ("r", "pay", "open")
    assert checkpoint.goal and checkpoint.inputs_hash and checkpoint.expires_at
    frozen = (await store.history(f"checkpoint/r/{checkpoint.step}")).items[0].body
    assert frozen == {"tool": "pay", "input": {"cents": 5}, "context": {"customer": "acme"}}
    assert await runs.pick_up(run) is None
    assert (await runs.resume("r")).status == "waiting"

    await Runs(store).approve("r", note="Fine.")
    assert paid == []
    assert ((await wake(runs)).status, paid) == ("succeeded", [5])
    assert (await runs.checkpoints()).items == []


async def test_a_rejected_call_never_runs_and_the_model_hears_why(local, serve):
    paid = []
    server = serve(call("pay"), "Sorry.")
    clerk = agent(payer(paid, approval=True))
    await Runs(local, [clerk]).start("clerk", "Go.", id="r")
    checkpoint = await Runs(local).reject("r", reason="Too dear.")
    run = await Runs(local, [clerk]).resume("r")

    [result] = server.requests[-1]["messages"][-1]["content"]
    assert (run.status, paid, result["is_error"]) == ("succeeded", [], True)
    assert "Too dear." in result["content"]
    closed = (await local.get(f"checkpoint/r/{checkpoint.step}")).fields
    assert closed["status"] == "rejected" and "Too dear." in closed["reason"]


async def test_three_gated_calls_answered_in_reverse_each_get_their_own_decision(local, serve):
    paid = []
    serve(reply(*[call("pay", cents=n) for n in (1, 2, 3)]), "Done.")
    clerk = agent(payer(paid, approval=True))
    await Runs(local, [clerk]).start("clerk", "Go.", id="r")
    with pytest.raises((Invalid, Conflict), match="step"):
        await Runs(local).approve("r")

    for number, decide in [(3, Runs.approve), (2, Runs.reject), (1, Runs.approve)]:
        await decide(Runs(local), "r", step=f"toolu_0001_{number}")
        run = await Runs(local, [clerk]).resume("r")

    assert (run.status, sorted(paid), await errors(local)) == ("succeeded", [1, 3], [False, True, False])


async def test_only_the_approved_arguments_run_though_the_model_would_change_them(local):
    paid, amounts = [], iter([5, 5000])
    runs = scripted(local, [payer(paid, approval=True)], lambda _: call("pay", cents=next(amounts)), "Done.")
    await runs.start("clerk", "Go.", id="r")
    await runs.approve("r")
    await runs.resume("r")

    assert paid == [5]


async def test_an_approval_sent_again_after_a_model_failure_has_one_effect(local, serve):
    paid = []
    serve(call("pay"), reply("Done.", faults=[fail(401)]))
    runs = Runs(local, [agent(payer(paid, approval=True))])
    await runs.start("clerk", "Go.", id="r")
    step = (await runs.approve("r")).step
    assert (await runs.resume("r")).reason == "model_rejected"
    await runs.approve("r", step=step)
    await runs.approve("r")

    assert ((await runs.resume("r")).status, paid) == ("succeeded", [1])


async def test_an_approval_does_not_cover_the_same_call_in_a_later_turn(local):
    paid = []
    same = {**call("pay"), "id": "toolu_same"}
    runs = scripted(local, [payer(paid, approval=True)], same, same, "Done.")
    await runs.start("clerk", "Go.", id="r")
    await runs.approve("r")

    assert ((await runs.resume("r")).status, paid) == ("waiting", [1])


async def test_of_two_opposite_decisions_at_once_exactly_one_counts(store):
    paid = []
    runs = scripted(store, [payer(paid, approval=True)], call("pay"), "Done.")
    await runs.start("clerk", "Go.", id="r")
    yes, no = await asyncio.gather(runs.approve("r"), runs.reject("r"), return_exceptions=True)
    await runs.resume("r")

    assert isinstance(yes, Conflict) != isinstance(no, Conflict)
    assert paid == ([] if isinstance(yes, Conflict) else [1])


async def test_an_expired_checkpoint_never_revives(local):
    paid = []
    for seconds in LONGER_AND_LONGER:
        runs = scripted(local, [payer(paid, approval=True, approval_seconds=seconds)], call("pay"), "Too late.")
        if (run := await runs.start("clerk", "Go.")).status == "waiting":
            break
    [checkpoint] = (await runs.checkpoints(run.id)).items
    await until(lambda: datetime.now(UTC) > run.available_at)
    with pytest.raises(Conflict, match="expired"):
        await runs.approve(run.id)
    await local.observe(checkpoint.evidence, {"decision": "approved", "inputs_hash": checkpoint.inputs_hash})

    assert ((await wake(runs, run.id)).status, paid, await errors(local, run.id)) == ("succeeded", [], [True])
    assert (await local.get(f"checkpoint/{run.id}/{checkpoint.step}")).fields["status"] == "expired"


async def test_an_approval_copied_from_other_inputs_runs_nothing(local):
    paid = []
    pay = payer(paid, approval=True)
    await scripted(local, [pay], call("pay", cents=5)).start("clerk", "Go.", id="small")
    given = await local.get((await Runs(local).approve("small")).evidence)
    runs = scripted(local, [pay], call("pay", cents=5000), "Done.")
    await runs.start("clerk", "Go.", id="r")
    await local.observe((await runs.checkpoints("r")).items[0].evidence, given.fields)
    await runs.resume("r")

    assert paid == []


async def test_a_rule_chooses_which_calls_need_approval_and_the_others_do_not_wait(local):
    paid = []
    pay = payer(paid, approval=lambda cents: cents > 100, effect="idempotent")
    runs = scripted(local, [pay], reply(call("pay", cents=500), call("pay", cents=5), call("pay", cents="x")))

    assert ((await runs.start("clerk", "Go.", id="r")).status, paid) == ("waiting", [5])
    assert [each.call for each in (await runs.checkpoints("r")).items] == ["toolu_0001_1"]


async def test_stopping_a_waiting_run_withdraws_its_checkpoint(local):
    paid = []
    runs = scripted(local, [payer(paid, approval=True)], call("pay"), "Done.")
    await runs.start("clerk", "Go.", id="r")
    [checkpoint] = (await runs.checkpoints("r")).items

    assert (await Runs(local).stop("r")).status == "stopped"
    with pytest.raises(Conflict):
        await runs.approve("r", step=checkpoint.step)
    assert (await local.get(f"checkpoint/r/{checkpoint.step}")).fields["status"] == "withdrawn"
    assert (paid, len(await results(local))) == ([], 1)


async def test_a_decision_about_nothing_is_refused_and_writes_nothing(local):
    runs = scripted(local, [], "Done.")
    await runs.start("clerk", "Go.", id="r")
    position = (await local.info()).position
    for id, step in [("r", None), ("r", "9"), ("nobody", None)]:
        with pytest.raises((Conflict, NotFound)):
            await runs.approve(id, step=step)

    assert (await local.info()).position == position
