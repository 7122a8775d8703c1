import asyncio
import dataclasses
import hashlib
import itertools

import pytest

from consumers import Worker
from consumers.workers import unscored
from harness import AgentMismatch, Contract, Runs, Step, ToolContext, Verdict, tool
from harness.testing import ScriptedModel, call, fail, reply
from substrate import Conflict, Invalid
from tests.harness.kit import cut_short, hanger, said, wake
from tests.harness.support import Crash, Doomed, agent, bodies, fields, history
from tests.support.waiting import until


class Desk:
    """A folder, an agent that writes in it, and a model that notes what it was asked."""

    def __init__(self, store, folder):
        self.store, self.folder, self.asked = store, folder, []

        @tool(effect="idempotent")
        async def write(path: str, text: str = "x"):
            (folder / path).write_text(text)

        @tool(effect="idempotent")
        async def remove(path: str):
            (folder / path).unlink(missing_ok=True)

        self.tools = [write, remove]

    def contract(self, *files, **terms):
        steps = terms.pop("steps", None) or [Step(f"Make {name}.", {"file": name}) for name in files]
        return Contract("clerk", " Do it.\n", "ana", steps, folder=self.folder, **terms)

    def runs(self, *script, contracts=(), store=None, **limits):
        def answer(request):
            self.asked.append(request)
            turn = sum(message["role"] == "assistant" for message in request["messages"])
            return script[turn] if turn < len(script) else "Done."

        model = ScriptedModel(answer)
        return Runs(store or self.store, [agent(*self.tools, **limits)], contracts=contracts, model=model)

    async def checks(self, id="r"):
        return [(each["what"], each["number"], each["result"]) for each in await bodies(self.store, "checked", id)]


@pytest.fixture
def desk(local, tmp_path):
    (tmp_path / "desk").mkdir()
    return Desk(local, tmp_path / "desk")


def ending(run):
    return run.status, run.reason


def write(path, text="x"):
    return call("write", path=path, text=text)


TWO_STEPS = ("I claim it.", write("a"), "Done a.", write("b"), "Done b.")
SUCCEEDED, EXHAUSTED = ("succeeded", "completed"), ("needs_review", "attempts_exhausted")


async def test_steps_pass_in_order_through_the_real_sdk(desk, serve):
    server = serve(*TWO_STEPS)
    runs = Runs(desk.store, [agent(*desk.tools)])
    run = await runs.start_contract(desk.contract("a", "b", artifacts=["b"]), id="r")

    assert ending(run) == SUCCEEDED
    assert server.requests[0]["messages"] == [{"role": "user", "content": " Do it.\n"}]
    assert "a does not exist." in said(server.requests[1]) and "Make b." in said(server.requests[3])
    assert run.fields["artifacts"] == {"b": hashlib.sha256(b"x").hexdigest()}
    assert await desk.checks() == [
        ("health", None, "passed"),
        ("gate", 1, "failed"),
        ("gate", 1, "passed"),
        ("gate", 2, "passed"),
        ("recheck", 1, "passed"),
        ("artifacts", None, "passed"),
    ]


async def test_a_claim_of_success_ends_in_review_with_a_failure_entity(desk):
    step = Step("Make a.", {"file": "a"}, after="a exists.", capability="data_source")
    run = await desk.runs().start_contract(desk.contract(steps=[step], attempts=2), id="r")

    failure = (await desk.store.get(run.fields["failure"])).fields
    assert (ending(run), len(desk.asked)) == (EXHAUSTED, 2)
    assert failure == failure | {
        "request": " Do it.\n",
        "step": 1,
        "attempts": 2,
        "expected_effect": "a exists.",
        "observed_effect": "a does not exist.",
        "missing_capability": "data_source",
        "proposed_by": "contract:ana",
    }


@pytest.mark.parametrize("after", [False, True])
async def test_a_crash_at_any_commit_changes_no_step_attempt_or_ending(desk, after):
    contract = desk.contract("a", "b", "never", attempts=2, unchanged=["kept"])
    (desk.folder / "kept").touch()
    await desk.runs(*TWO_STEPS).start_contract(contract, id="whole")
    expected = await bodies(desk.store, "instructed", "whole")
    for commit in itertools.count(1):
        for name in ("a", "b"):
            (desk.folder / name).unlink(missing_ok=True)
        doomed = desk.runs(*TWO_STEPS, store=Doomed(desk.store, commit, after))
        try:
            await doomed.start_contract(contract, id=f"r{commit}")
            break
        except Crash:
            run = await desk.runs(*TWO_STEPS, contracts=[contract]).resume(f"r{commit}")
        assert (ending(run), run.fields["step"], run.fields["turns"]) == (EXHAUSTED, 3, 7)
        assert await bodies(desk.store, "instructed", run.id) == expected
        assert len((await desk.store.list("failure", where={"run": run.id})).items) == 1
    assert commit > 15


async def test_later_work_cannot_undo_an_earlier_step(desk):
    script = (write("a"), "Done.", reply(write("b"), call("remove", path="a")), "Done.", write("a"))
    run = await desk.runs(*script).start_contract(desk.contract("a", "b"), id="r")
    assert ending(run) == SUCCEEDED
    assert ("recheck", 1, "failed") in await desk.checks() and "passed earlier" in said(desk.asked[-1])


async def test_a_gate_on_the_answer_is_rechecked_against_the_answer_that_it_passed(desk):
    steps = [Step("A number.", {"schema": {"type": "number"}}), Step("A list.", {"schema": {"type": "array"}})]
    assert ending(await desk.runs("1", "[]").start_contract(desk.contract(steps=steps))) == SUCCEEDED


@pytest.mark.parametrize(
    ("terms", "script", "limits", "reason"),
    [
        ({"artifacts": ["report"]}, [write("a")], {}, "attempts_exhausted"),
        ({"unchanged": ["test"]}, [reply(write("a"), write("test"))], {}, "files_changed"),
        ({"stop_if": [{"file": "STOP"}]}, [reply(write("a"), write("STOP"))], {}, "stop_condition"),
        ({"steps": [Step("Once.", {"file": "a"}, retry=False)]}, [], {}, "retry_forbidden"),
        ({"limits": {"turns": 1}}, [write("a")], {}, "turn_limit"),
        ({}, [write("a")], {"dollars": 0.001}, "money_limit"),
        ({}, [reply("No.", stop_reason="refusal")], {}, "refusal"),
    ],
)
async def test_every_other_ending_goes_to_review_with_a_failure(desk, terms, script, limits, reason):
    (desk.folder / "test").touch()
    run = await desk.runs(*script, **limits).start_contract(desk.contract("a", **terms), id="r")
    assert ending(run) == ("needs_review", reason)
    assert (await desk.store.get("failure/r/1")).fields["reason"] == reason


async def test_a_message_a_fork_or_a_rewind_still_has_to_pass(desk):
    runs = desk.runs(write("a"), "Done.")
    assert ending(await runs.start_contract(desk.contract("a", attempts=1), id="r")) == SUCCEEDED
    (desk.folder / "a").unlink()
    assert ending(await runs.fork("r", turn=2, new_id="f")) == EXHAUSTED
    await runs.send("r", "Say that it is done.")
    assert ending(await wake(runs)) == EXHAUSTED
    assert ending(await runs.rewind("r", turn=2)) == EXHAUSTED
    assert ending(await runs.rewind("r", turn=0)) == SUCCEEDED


async def test_going_back_to_the_start_does_not_excuse_a_changed_file(desk):
    (desk.folder / "test").touch()
    runs = desk.runs(reply(write("a"), write("test")))
    await runs.start_contract(desk.contract("a", unchanged=["test"]), id="r")
    assert (await runs.fork("r", turn=0)).reason == (await runs.rewind("r", turn=0)).reason == "files_changed"
    (desk.folder / "test").write_text("")
    await runs.review("r", "continue")
    assert ending(await wake(runs)) == SUCCEEDED


async def test_bad_health_asks_no_model_and_is_retried_only_once_it_is_good(desk):
    runs = desk.runs(write("a"))
    run = await runs.start_contract(desk.contract("a", health={"file": "up"}), id="r")
    assert (ending(run), desk.asked) == (("unscored", "unhealthy"), [])
    assert await runs.retry_unscored("r") is None and (await runs.get("r")).version == run.version
    (desk.folder / "up").touch()
    assert (await runs.retry_unscored("r")).status == "queued"
    assert ending(await wake(runs)) == SUCCEEDED


async def test_work_done_in_a_sick_environment_uses_no_attempt(desk):
    (desk.folder / "up").touch()
    runs = desk.runs(call("remove", path="up"), "I could not.", write("a"))
    run = await runs.start_contract(desk.contract("a", health={"file": "up"}, attempts=1), id="r")
    assert (ending(run), run.fields["attempt"], run.fields["failure"]) == (("unscored", "unhealthy"), 1, None)
    (desk.folder / "up").touch()
    assert ending(await runs.resume("r")) == SUCCEEDED


async def test_a_gate_that_cannot_start_is_unscored(desk):
    runs = desk.runs()
    run = await runs.start_contract(desk.contract(steps=[Step("Pass.", ["./gate"])]), id="r")
    assert (ending(run), run.fields["attempt"]) == (("unscored", "gate_broken"), 1)
    (desk.folder / "gate").write_text("#!/bin/sh\n")
    (desk.folder / "gate").chmod(0o755)
    assert (ending(await runs.resume("r")), len(desk.asked)) == (SUCCEEDED, 1)


async def test_a_missing_key_is_unscored(desk, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY", raising=False)
    run = await Runs(desk.store, [agent()]).start_contract(desk.contract("a"))
    assert ending(run) == ("unscored", "no_credentials")


@pytest.mark.parametrize(("status", "result"), [(529, "unscored"), (401, "unscored"), (400, "needs_review")])
async def test_a_model_that_cannot_be_reached_is_unscored(desk, serve, status, result):
    serve(reply("Done.", faults=[fail(status, times=5)]))
    run = await Runs(desk.store, [agent()]).start_contract(desk.contract("a"))
    assert (run.status, run.fields["attempt"]) == (result, 1)


async def working(runs, condition):
    stop = asyncio.Event()
    worker = asyncio.create_task(Worker(runs).run(stop))
    try:
        await until(condition)
    finally:
        stop.set()
        await worker


async def test_a_worker_waits_for_health_and_then_retries(desk, monkeypatch):
    monkeypatch.setattr(unscored, "FIRST_SECONDS", 0.01)
    looks = []
    contract = desk.contract("a", health=lambda: looks.append(1) or len(looks) > 4)
    await desk.runs().start_contract(contract, id="r")

    async def succeeded():
        return (await fields(desk.store))["status"] == "succeeded"

    await working(desk.runs(write("a"), contracts=[contract]), succeeded)
    assert [each.kind for each in await history(desk.store)].count("retried") == 1


async def test_retries_that_never_help_come_to_an_end(desk, monkeypatch):
    monkeypatch.setattr(unscored, "MAX_RETRIES", 2)
    monkeypatch.setattr(unscored, "FIRST_SECONDS", 0)
    runs = desk.runs()
    await runs.start_contract(desk.contract(steps=[Step("Pass.", lambda: Verdict("broken"))]), id="r")
    recovery = unscored.Recovery(runs)
    for _ in range(10):
        await recovery.attend(await wake(runs))
    assert ((await runs.get("r")).fields["retries"], len(desk.asked)) == (2, 1)


async def test_a_review_is_recorded_executes_nothing_and_is_final(desk):
    runs = desk.runs("No.", "No.", write("a"))
    await runs.start_contract(desk.contract("a", attempts=1), id="r")
    assert ((await runs.review("r", "continue")).status, len(desk.asked)) == ("queued", 1)
    with pytest.raises(Conflict, match="awaits no review"):
        await runs.review("r", "stop")
    assert (await wake(runs)).fields["failure"] == "failure/r/2"
    await runs.review("r", "redirect", text="Use the tool.", attempts=2)
    assert ending(await wake(runs)) == SUCCEEDED and "Use the tool." in said(desk.asked[2])
    decided = [each for each in await history(desk.store) if each.kind == "reviewed"]
    assert [(each.body["decision"], each.body["attempts"]) for each in decided] == [("continue", 1), ("redirect", 2)]
    assert (await desk.store.get("failure/r/2")).fields["decision"] == "redirect"


async def test_money_is_only_added_by_name(desk):
    runs = desk.runs(write("a"), dollars=0.001)
    await runs.start_contract(desk.contract("a"), id="r")
    with pytest.raises(Invalid, match="how many dollars"):
        await runs.review("r", "continue")
    await runs.review("r", "continue", dollars=2)
    run = await wake(runs)
    assert (ending(run), run.fields["limits"]["dollars"]) == (SUCCEEDED, 2.001)


@pytest.mark.parametrize("first", [reply("No.", stop_reason="refusal"), reply("Cu", stop_reason="max_tokens"), "Hm."])
async def test_continuing_after_a_refusal_or_a_limit_sends_a_valid_request(desk, serve, first):
    serve(first, write("a"), "Done.")
    runs = Runs(desk.store, [agent(*desk.tools, turns=2)])
    run = await runs.start_contract(desk.contract("a"), id="r")
    for _ in range(2):
        if run.status == "needs_review":
            await runs.review("r", "continue")
            run = await wake(runs)
    assert ending(run) == SUCCEEDED


async def test_a_call_in_doubt_can_be_stopped_in_review_and_never_continued(desk):
    entered = []
    desk.tools.append(hanger(entered))
    runs = desk.runs(call("hang"))
    await cut_short(runs.start_contract(desk.contract("a"), id="r"), lambda: entered)
    assert (await runs.resume("r")).reason == "effect_unknown"
    with pytest.raises(Conflict, match="run resolve"):
        await runs.review("r", "continue")
    await runs.review("r", "stop")
    assert ((await wake(Runs(desk.store))).status, len(entered)) == ("stopped", 1)


async def test_a_stop_cuts_a_gate_short(desk):
    async def endless():
        entered.set()
        await asyncio.Event().wait()

    entered, runs = asyncio.Event(), desk.runs()
    work = asyncio.create_task(runs.start_contract(desk.contract(steps=[Step("Wait.", endless)]), id="r"))
    await entered.wait()
    await runs.stop("r")
    assert (await work).status == "stopped"


async def test_a_tool_cannot_write_a_failure(desk):
    @tool
    async def note(ctx: ToolContext):
        await ctx.store.observe("failure/r/1", {"next_action": "None."})

    desk.tools.append(note)
    await desk.runs(call("note"), write("a")).start_contract(desk.contract("a"), id="r")
    assert (await desk.store.list("failure")).items == []


async def test_only_the_same_contract_can_continue_a_run(desk):
    contract = desk.contract("a")
    queued = await desk.runs().start_contract(contract, id="r", queue=True)
    other = dataclasses.replace(contract, attempts=9)
    for known, complaint in [([], "is not loaded"), ([other], "has changed")]:
        with pytest.raises(AgentMismatch, match=complaint):
            await desk.runs(contracts=known).resume("r")
    with pytest.raises(Conflict, match="another contract"):
        await desk.runs().start_contract(other, id="r")
    assert (await desk.runs().get("r")).version == queued.version


async def test_a_batch_is_checked_whole_scores_only_verdicts_and_repeats_nothing(desk):
    runs = desk.runs(write("a"))
    good, bad = desk.contract("a", name="good"), desk.contract("b", name="bad")
    sick = desk.contract("a", name="sick", health={"file": "up"})
    with pytest.raises(Invalid, match="no agent named"):
        await runs.start_batch([good, dataclasses.replace(bad, agent="nobody")], id="b")
    assert (await runs.list()).items == []

    batch = await runs.start_batch([good, bad, sick], id="b")
    position = (await desk.store.info()).position
    again = await runs.start_batch([good, bad, sick], id="b")
    assert (batch.pass_rate, batch.counts["unscored"]) == (0.5, 1)
    assert (again.summary(), (await desk.store.info()).position) == (batch.summary(), position)


async def test_a_drained_process_takes_no_run(desk):
    runs = desk.runs()
    queued = await runs.start("clerk", "Go.", id="r", queue=True)
    runs.drain()
    assert await runs.pick_up(queued) is None and (await runs.get("r")).version == queued.version
