"""What the harness writes about a run. Large things go in a body, once; fields stay small and keep their names."""

import json
from datetime import datetime, timedelta
from typing import Literal

from harness.providers.model import Json, ModelFailure, count_tokens
from harness.providers.prices import cost
from harness.record import contract as records
from harness.record import escalation, progress
from harness.record.checkpoints import Answer, Checkpoint, Wait, checkpoint_entity, hash_inputs
from harness.record.setup import Setup
from harness.record.state import Call, Entry, State
from harness.record.status import FINISHED, REASONS
from harness.text import clip, one_line, render, timestamp
from substrate import Observation

MAX_OUTPUT_BYTES = 128 * 2**10
MAX_DETAIL_CHARACTERS = 1000
_SHOWN_CONTEXT_BYTES = 4096  # a larger context is stored once, with the run

QUEUED: Json = {"status": "queued", "reason": None, "detail": None, "lease": None, "lease_expires_at": None}
NOTHING_UNDER_WAY: Json = {
    "output": None,
    "in_flight": [],
    "reserved": 0,
    "stop": None,
    "checkpoints": [],
    "waiting_on": [],
    "wake_at": None,
}


def started(setup: Setup, origin: str) -> Entry:
    fields: Json = {
        "agent": setup.agent,
        **QUEUED,
        "turns": 0,
        "settled": 0,  # the latest turn whose calls all have results
        "tokens": 0,
        "microdollars": 0,
        "active_seconds": 0,
        "limits": setup.limits,
        "budget": setup.budget,
        **NOTHING_UNDER_WAY,
        "orders": 0,
        "messages_read": 0,
        "parent": setup.parent,
        "forked_from": None,
        "rewound": None,
        "origin": origin,
    }
    if setup.contract:
        fields |= records.first_fields(setup.contract)
    return Entry("started", fields, {**dict(setup), **setup.model_dump(include={"price", "contract"})})


def model_turn(state: State, message: Json) -> Entry:
    usage = message.get("usage") or {}
    body = {"content": message["content"], "stop_reason": message["stop_reason"], "usage": usage}
    if message.get("stop_details"):
        body["stop_details"] = message["stop_details"]
    fields = {"turns": state.turns + 1, **_settle(state, usage)}
    if not any(block["type"] == "tool_use" for block in message["content"]):
        fields["settled"] = state.turns + 1
    return Entry("model_turn", fields, body)


def compacted(state: State, text: str, usage: Json) -> Entry:
    return Entry("compaction", _settle(state, usage), {"text": text, "usage": usage})


def model_failure(state: State, failure: ModelFailure) -> Entry:
    body = {
        "error": clip(str(failure), MAX_DETAIL_CHARACTERS),
        "retryable": failure.retryable,
        "retry_after_seconds": failure.retry_after_seconds,
        "overflow": failure.overflow,
        "usage": failure.usage,
    }
    fields = _settle(state, failure.usage)
    if failure.cost_unknown:
        fields["microdollars"] = max(fields["microdollars"], state.microdollars)
    return Entry("model_failure", fields, body)


def tool_result(
    state: State,
    call: Call,
    content: str,
    *,
    is_error: bool = False,
    outcome: Literal["not_run", "unknown"] | None = None,
    source: Literal["reconcile", "person", "evidence"] | None = None,
) -> Entry:
    """`outcome` and `source` are given when the result is not simply what the function returned or raised."""
    notes = {"is_error": is_error, "outcome": outcome, "source": source}
    body = {"call": call.id, "tool": call.name, "content": content, **{k: v for k, v in notes.items() if v}}
    fields = _landed(state, call)
    if len(state.open_calls) == 1:
        fields["settled"] = state.turns
    return Entry("tool_result", fields, body)


def declined(state: State, call: Call, message: str) -> list[Entry]:
    begun = call.id in state.in_flight or bool(call.checkpoint and not call.checkpoint.is_approval)
    result = tool_result(state, call, message, is_error=True, outcome="unknown" if begun else "not_run")
    return [_closed(state, call, Answer("withdrawn", message)), result] if call.checkpoint else [result]


def tool_timeout(call: Call) -> Entry:
    """The call stays in flight, as after a crash: nobody knows how far it got."""
    return Entry("tool_timeout", {}, {"call": call.id, "tool": call.name})


def retry_allowed(state: State, call: Call) -> Entry:
    return Entry("retry_allowed", _landed(state, call), {"call": call.id, "tool": call.name})


def checkpoint(state: State, run: str, call: Call, wait: Wait, nonce: str, now: datetime, *, approval: bool) -> Entry:
    """The nonce keeps evidence for an earlier step, or written in advance, from fitting this one."""
    step, context = f"{state.turns}-{nonce}", state.setup.context
    opened = Checkpoint(
        run=run,
        step=step,
        call=call.id,
        tool=call.name,
        goal=one_line(wait.goal),
        inputs_hash=hash_inputs(run, call.id, call.name, call.input, context),
        condition={"approval": True} if approval else wait.condition(),
        evidence=f"approval/{run}/{step}" if approval else wait.evidence,
        expires_at=now + timedelta(seconds=wait.seconds),
    )
    record = {**opened.model_dump(), "expires_at": timestamp(opened.expires_at)}
    shown = context if len(json.dumps(context)) <= _SHOWN_CONTEXT_BYTES else None
    request = {"tool": call.name, "input": call.input, "context": shown}
    fields = {**_landed(state, call), "checkpoints": [*state.fields["checkpoints"], step]}
    write = {"entity": opened.entity, "kind": "opened", "fields": record, "body": request}
    return Entry("checkpoint", fields, record, [write])


def answered(state: State, call: Call, answer: Answer) -> list[Entry]:
    """An approved call is now free to run. Any other answer is the call's result."""
    closed, approval = _closed(state, call, answer), bool(call.checkpoint and call.checkpoint.is_approval)
    if answer.status == "continued":
        return [closed] if approval else [closed, tool_result(state, call, render(answer.evidence), source="evidence")]
    if approval:
        message = f"Not run: it was not approved. {answer.reason}"
        return [closed, tool_result(state, call, message, is_error=True, outcome="not_run")]
    return [closed, tool_result(state, call, f"The wait ended. {answer.reason}", is_error=True, source="evidence")]


def closing_write(run: str, step: str, answer: Answer) -> Json:
    fields = {"status": answer.status, "reason": answer.reason}
    return {"entity": checkpoint_entity(run, step), "kind": "closed", "fields": fields}


def user_message(message: Observation) -> Entry:
    body = {"text": message.body["text"], "writer": message.writer.id, "observation": message.id}
    return Entry("user_message", {"messages_read": message.version}, body)


def checked(state: State, found: records.Checked) -> Entry:
    fields: Json = {"attempt": state.fields["attempt"] + 1} if found.counted else {}
    if found.what == "health" and found.hashes is not None:
        fields["baseline"] = progress.digest(found.hashes)
    if found.what == "artifacts":
        fields["artifacts"] = found.hashes
    return Entry(records.CHECKED, fields, found.model_dump())


def instructed(terms: records.Terms, told: records.Instructed) -> Entry:
    fields = {"step": told.step, "attempt": told.attempt, "retries": 0}
    if told.why == "next_step":
        fields["attempts"] = terms.steps[told.step - 1].attempts
    return Entry(records.INSTRUCTED, fields, told.model_dump())


def halted(state: State, run: str, reason: str, detail: str | None, active_seconds: float) -> Entry:
    """The run stops executing, for good or for now, and gives up its lease."""
    parked = [call.checkpoint for call in state.open_calls if call.checkpoint and REASONS[reason] == "waiting"]
    terms = state.setup.contract
    status = escalation.status_for(reason, detail) if terms else REASONS[reason]
    fields: Json = {
        "status": status,
        "reason": reason,
        "detail": detail and clip(detail, MAX_DETAIL_CHARACTERS),
        "output": _fit(state.text) or None,
        "active_seconds": round(active_seconds, 3),
        "in_flight": [each for each in state.in_flight if each in state.calls],
        "reserved": 0,
        "waiting_on": list(dict.fromkeys(entity for each in parked for entity in each.waiting_on)),
        "wake_at": timestamp(min(each.expires_at for each in parked)) if parked else None,
        "lease": None,
        "lease_expires_at": None,
    }
    if terms and status == "needs_review":
        failure = escalation.failure_write(state, terms, run, reason, detail)
        fields |= {"failure": failure["entity"], "escalations": state.fields["escalations"] + 1, "stop": None}
        return Entry("halted", fields, also=[failure])
    return Entry("halted", {**fields, "stop": None} if status in FINISHED else fields)


def _closed(state: State, call: Call, answer: Answer) -> Entry:
    assert call.checkpoint
    run, step = call.checkpoint.run, call.checkpoint.step
    body = {"call": call.id, "tool": call.name, "step": step, "status": answer.status, "reason": answer.reason}
    if call.checkpoint.is_approval and answer.evidence:
        body |= answer.evidence
    fields = {"checkpoints": [each for each in state.fields["checkpoints"] if each != step]}
    return Entry("checkpoint_closed", fields, body, [closing_write(run, step, answer)])


def _landed(state: State, call: Call) -> Json:
    return {"in_flight": [each for each in state.in_flight if each != call.id]}


def _settle(state: State, usage: Json) -> Json:
    """The call is over: what it really cost takes the place of what was reserved for it."""
    spent = cost(state.setup.price, usage) if state.setup.price else 0
    return {
        "tokens": state.tokens + count_tokens(usage),
        "microdollars": state.microdollars - state.fields["reserved"] + spent,
        "reserved": 0,
        "in_flight": [],
    }


def _fit(text: str) -> str:
    characters = MAX_OUTPUT_BYTES
    while len(json.dumps(kept := clip(text, characters), ensure_ascii=False).encode()) > MAX_OUTPUT_BYTES:
        characters = characters * 9 // 10
    return kept
