"""`decide` is pure, so each case is a list of records, the process's circumstances, and the step that follows."""

from datetime import UTC, datetime, timedelta

import pytest

from harness import Agent, Limits, ModelFailure, Price, Wait, tool
from harness.engine import steps
from harness.engine.decide import MAX_CRASHES, MAX_MODEL_ATTEMPTS, MAX_PARALLEL_CALLS, PAUSE, Now, decide
from harness.record.checkpoints import Answer
from harness.record.contract import StepTerms, Terms
from harness.record.fields import RunFields
from harness.record.kinds.calls import CheckpointClosed, CheckpointOpened, RetryAllowed, ToolResult, ToolTimedOut
from harness.record.kinds.checks import Checked, Instructed
from harness.record.kinds.conversation import ModelFailed, ModelTurn, Started
from harness.record.kinds.lifecycle import Intent, Restored, Taken, TakenOver
from harness.record.kinds.orders import Reviewed, StopRequested
from harness.record.progress import Check
from harness.record.setup import Setup
from harness.record.state import State

NOW = datetime(2030, 1, 1, tzinfo=UTC)
EFFECTS = {"look": "read", "save": "idempotent", "pay": "at_most_once"}
TOOLS = [tool(lambda: None, name=name, effect=effect) for name, effect in EFFECTS.items()]
LIMITS = Limits(turns=3, tokens=1000, active_seconds=100, output_tokens=10, dollars=1)
AGENT = Agent(name="clerk", model="any", tools=TOOLS, limits=LIMITS, price=Price(input=1, output=1))
TWO_STEPS = Terms(
    name="job",
    hash="h",
    approved_by="ada",
    expected_effect=None,
    record={},
    steps=[StepTerms(goal="Draft.", attempts=2), StepTerms(goal="Send.", attempts=1)],
    stops=0,
    unchanged=[],
    artifacts=[],
)


# Each of these gives a function from the state so far to the next record. A call's id is its tool's name.


def turn(*names, stop=None, tokens=1):
    calls = [{"type": "tool_use", "id": name, "name": name.rstrip("0123456789"), "input": {}} for name in names]
    content, reason = calls or [{"type": "text", "text": "Done."}], stop or ("tool_use" if names else "end_turn")
    return lambda state: ModelTurn.of(
        state, {"content": content, "stop_reason": reason, "usage": {"input_tokens": tokens}}
    )


def failure(retryable=True, **options):
    return lambda state: ModelFailed.of(state, ModelFailure("No.", retryable=retryable, **options))


def result(id):
    return lambda state: ToolResult.of(state, state.calls[id], "Fine.")


def parked(id, approval=True):
    wait = Wait("Wait.", seconds=60)
    return lambda state: CheckpointOpened.of(state, "r", state.calls[id], wait, "n", NOW, approval=approval)


def approved(id):
    return lambda state: CheckpointClosed.of(state, state.calls[id].checkpoint, Answer("continued"))


def checked(what, result="passed", number=None, retry=True):
    def record(state):
        place = {"step": state.fields.step, "attempt": state.fields.attempt, "number": number}
        counted = result == "failed" and what == "gate"
        found = {"result": result, "output": "", "kind": None, "retry": retry, "sick": None, "hashes": None}
        return Checked(what=what, **place, **found, counted=counted).with_its_fields()

    return record


def just(record):
    return lambda state: record


def began(*ids):
    return just(Intent(fields=RunFields(in_flight=list(ids))))


def timeout(id):
    return just(ToolTimedOut(call=id, tool=id))


def may_retry(state):
    return RetryAllowed.of(state, state.calls["pay"])


def told(state):
    return decide(state, Now(NOW))


STOP = just(StopRequested(fields=RunFields(stop="Enough.")))
LATER = NOW + timedelta(seconds=60)
MANY = [f"look{n}" for n in range(MAX_PARALLEL_CALLS + 1)]
DEATHS = [just(TakenOver())] * MAX_CRASHES
GATED = {"gated": ["pay"]}

CASES = {
    "a new run asks the model": ([], {}, "ask"),
    "it waits for a reply under way": ([], {"running": ["model"]}, "await"),
    "an ended turn completes it": ([turn()], {}, "halt completed"),
    "a paused turn is sent back": ([turn(stop="pause_turn")], {}, "ask"),
    "a refusal ends it": ([turn(stop="refusal")], {}, "halt refusal"),
    "an unknown stop reason ends it": ([turn(stop="new")], {}, "halt unknown_stop_reason"),
    "a cut reply runs no call": ([turn("pay", stop="max_tokens")], {}, "decline pay"),
    "and then ends it": ([turn("pay", stop="max_tokens"), result("pay")], {}, "halt output_limit"),
    "a stop reason must fit the calls": ([turn(stop="tool_use")], {}, "halt invalid_reply"),
    # Calls
    "calls start together": ([turn("look", "save", "pay")], {}, "perform look save pay"),
    "but only so many": ([turn(*MANY)], {}, f"perform {' '.join(MANY[:-1])}"),
    "risky calls go one at a time": ([turn("pay1", "pay2")], {}, "perform pay1"),
    "the next waits for the first": ([turn("pay1", "pay2"), began("pay1")], {"running": ["pay1"]}, "await"),
    "an unknown tool is declined": ([turn("other")], {}, "decline other"),
    "results lead to the next turn": ([turn("look"), result("look")], {}, "ask"),
    "a cut read runs again": ([turn("look"), began("look")], {}, "perform look"),
    "a read that timed out does not": ([turn("look"), began("look"), timeout("look")], {}, "decline look"),
    "a cut idempotent call runs again": ([turn("save"), began("save"), timeout("save")], {}, "perform save"),
    "but not for ever": ([turn("save"), began("save"), *[timeout("save")] * 3], {}, "halt effect_unknown"),
    "a cut payment goes to a person": ([turn("pay"), began("pay")], {}, "halt effect_unknown"),
    "unless its tool can find out": ([turn("pay"), began("pay")], {"reconcilable": ["pay"]}, "reconcile pay"),
    "which is tried once": (
        [turn("pay"), began("pay")],
        {"reconcilable": ["pay"], "reconciled": ["pay"]},
        "halt effect_unknown",
    ),
    "or left to the next holder": (
        [turn("pay"), began("pay")],
        {"reconcilable": ["pay"], "draining": True},
        "halt released",
    ),
    "a person may allow a retry": ([turn("pay"), began("pay"), may_retry], GATED, "perform pay"),
    # Approvals and waits
    "a gated call is vetted": ([turn("pay")], GATED, "vet pay"),
    "and runs if it needs no approval": ([turn("pay")], {**GATED, "vetted": ["pay"]}, "perform pay"),
    "evidence is read before parking": ([turn("pay"), parked("pay")], GATED, "consult pay"),
    "an open approval parks the run": ([turn("pay"), parked("pay")], {"consulted": True}, "halt approval"),
    "so does a wait": ([turn("look"), parked("look", approval=False)], {"consulted": True}, "halt evidence"),
    "other calls go on meanwhile": ([turn("pay", "look"), parked("pay")], GATED, "perform look"),
    "an approved call runs": ([turn("pay"), parked("pay"), approved("pay")], GATED, "perform pay"),
    "unless the approval lapsed": ([turn("pay"), parked("pay"), approved("pay")], {"time": LATER}, "decline pay"),
    "a restore voids an approval": (
        [turn("pay"), parked("pay"), approved("pay"), just(Restored(reasked=["pay"], doubted=[]))],
        GATED,
        "vet pay",
    ),
    # Stopping and leaving
    "a stop starts nothing": ([turn("pay"), STOP], {}, "decline pay"),
    "a stop cuts reads and not effects": (
        [turn("look", "pay"), began("look", "pay"), STOP],
        {"running": ["look", "pay"]},
        "await look",
    ),
    "a stop ends the run": ([STOP], {}, "halt stop_requested"),
    "draining hands the run back": ([turn("pay")], {"draining": True}, "halt released"),
    "draining cuts a pause": ([failure()], {"draining": True, "running": [PAUSE]}, f"await {PAUSE}"),
    "a run that kills its holders ends": (DEATHS, {}, "halt keeps_crashing"),
    "progress forgives the deaths": ([turn("look"), *DEATHS, result("look")], {}, "ask"),
    # Limits
    "the last turn is used": ([turn(stop="pause_turn")] * 3, {}, "halt turn_limit"),
    "the tokens are used": ([turn(stop="pause_turn", tokens=1000)], {}, "halt token_limit"),
    "the time is used": ([], {"active_seconds": 100}, "halt time_limit"),
    "no call starts after that": ([turn("look")], {"active_seconds": 100}, "decline look"),
    "the next call could cost too much": (
        [just(Taken(fields=RunFields(microdollars=999_999)))],
        {},
        "halt money_limit",
    ),
    "an answer beats a limit": ([turn(tokens=1000)], {}, "halt completed"),
    # The model fails
    "waits double": ([failure()] * 3, {}, "pause 4"),
    "with jitter": ([failure()] * 3, {"jitter": 0.5}, "pause 2"),
    "Retry-After is obeyed": ([failure(retry_after_seconds=7)], {}, "pause 7"),
    "if there is time": ([failure(retry_after_seconds=100)], {}, "halt model_unavailable"),
    "after the pause it asks again": ([failure()], {"rested": True}, "ask"),
    "but not for ever again": ([failure()] * MAX_MODEL_ATTEMPTS, {}, "halt model_unavailable"),
    "a refused request is final": ([failure(retryable=False)], {}, "halt model_rejected"),
    "an overflow compacts": ([turn("look"), result("look"), failure(overflow=True)], {}, "compact"),
    "unless nothing can be cut": ([failure(overflow=True)], {}, "halt context_window"),
}

HEALTHY = checked("health")
FIRST_DONE = [HEALTHY, turn(), checked("gate", number=1), told, turn()]
FAILS = [turn(), checked("gate", "failed", 1)]
FORBIDS = [HEALTHY, turn(), checked("gate", "failed", 1, retry=False)]
GO_ON = just(Reviewed(decision="continue"))

CONTRACT_CASES = {
    "health is checked first": ([], "check health"),
    "then the model is asked": ([HEALTHY], "ask"),
    "bad health is no verdict": ([checked("health", "failed")], "halt unhealthy"),
    "a new holder checks health again": ([HEALTHY, just(Taken())], "check health"),
    "an ended turn meets the gate": ([HEALTHY, turn()], "check gate 1"),
    "a passed gate gives the next goal": ([HEALTHY, turn(), checked("gate", number=1)], "instruct next_step 2 1"),
    "a failed gate gives another try": ([HEALTHY, *FAILS], "instruct retry 1 2"),
    "until the attempts are used": ([HEALTHY, *FAILS, told, *FAILS], "halt attempts_exhausted"),
    "a gate may forbid the try": (FORBIDS, "halt retry_forbidden"),
    "and a person allow it": ([*FORBIDS, GO_ON], "instruct retry 1 2"),
    "a broken gate is no verdict": ([HEALTHY, turn(), checked("gate", "broken", 1)], "halt gate_broken"),
    "earlier gates run again at the end": ([*FIRST_DONE, checked("gate", number=2)], "check recheck 1"),
    "only then it completes": (
        [*FIRST_DONE, checked("gate", number=2), checked("recheck", number=1)],
        "halt completed",
    ),
}


def step_after(records, circumstances, contract=None):
    setup = Setup.of(AGENT, "Go.", {}, None).model_copy(update={"contract": contract})
    state = State(setup)
    for record in [just(Started.of(setup, "here")), *records]:
        record(state).apply(state)
    match decide(state, Now(**{"time": NOW, **circumstances})):
        case steps.AskModel(_, compact):
            return "compact" if compact else "ask"
        case steps.Halt(reason):
            return f"halt {reason}"
        case steps.Pause(seconds):
            return f"pause {seconds:g}"
        case steps.AwaitOutcome(cut):
            return " ".join(["await", *cut])
        case Instructed(why=why, step=step, attempt=attempt):
            return f"instruct {why} {step} {attempt}"
        case Check(what, number):
            return f"check {what} {number or ''}".strip()
        case steps.Perform(calls) | steps.Consult(calls) as step:
            return " ".join([type(step).__name__.lower(), *(call.id for call in calls)])
        case step:
            return f"{type(step).__name__.lower()} {step.call.id}"


@pytest.mark.parametrize(("records", "circumstances", "expected"), CASES.values(), ids=CASES)
def test_the_next_step(records, circumstances, expected):
    assert step_after(records, circumstances) == expected


@pytest.mark.parametrize(("records", "expected"), CONTRACT_CASES.values(), ids=CONTRACT_CASES)
def test_the_next_step_under_a_contract(records, expected):
    assert step_after(records, {}, TWO_STEPS) == expected
