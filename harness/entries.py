"""What the harness writes about a run. Large things go in a body, once; fields stay small and keep their names."""

import json

from harness.model import Json, ModelFailure, count_tokens
from harness.setup import Setup
from harness.state import Call, Entry, State
from harness.status import REASONS
from harness.text import clip

MAX_OUTPUT_BYTES = 128 * 2**10
MAX_DETAIL_CHARACTERS = 1000


def started(setup: Setup, origin: str) -> Entry:
    fields: Json = {
        "agent": setup.agent,
        "status": "queued",
        "reason": None,
        "detail": None,
        "output": None,
        "turns": 0,
        "tokens": 0,
        "active_seconds": 0,
        "in_flight": [],
        "lease": None,
        "lease_expires_at": None,
        "origin": origin,
    }
    return Entry("started", fields, dict(setup))


def model_turn(state: State, message: Json) -> Entry:
    usage = message.get("usage") or {}
    body = {"content": message["content"], "stop_reason": message["stop_reason"], "usage": usage}
    if message.get("stop_details"):
        body["stop_details"] = message["stop_details"]
    fields = {"turns": state.turns + 1, "tokens": state.tokens + count_tokens(usage), "in_flight": []}
    return Entry("model_turn", fields, body)


def model_failure(state: State, failure: ModelFailure) -> Entry:
    body = {
        "error": clip(str(failure), MAX_DETAIL_CHARACTERS),
        "retryable": failure.retryable,
        "retry_after_seconds": failure.retry_after_seconds,
        "usage": failure.usage,
    }
    return Entry("model_failure", {"tokens": state.tokens + count_tokens(failure.usage), "in_flight": []}, body)


def tool_result(state: State, call: Call, content: str, *, is_error: bool = False) -> Entry:
    body: Json = {"call": call.id, "tool": call.name, "content": content}
    if is_error:
        body["is_error"] = True
    return Entry("tool_result", {"in_flight": [each for each in state.in_flight if each != call.id]}, body)


def tool_timeout(call: Call) -> Entry:
    """The call stays in flight, as after a crash: nobody knows how far it got."""
    return Entry("tool_timeout", {}, {"call": call.id, "tool": call.name})


def halted(state: State, reason: str, detail: str | None, active_seconds: float) -> Entry:
    """The run stops executing, for good or for now, and gives up its lease."""
    fields = {
        "status": REASONS[reason],
        "reason": reason,
        "detail": detail and clip(detail, MAX_DETAIL_CHARACTERS),
        "output": _fit(state.text) or None,
        "active_seconds": round(active_seconds, 3),
        "in_flight": [each for each in state.in_flight if each in state.calls],
        "lease": None,
        "lease_expires_at": None,
    }
    return Entry("halted", fields)


def _fit(text: str) -> str:
    characters = MAX_OUTPUT_BYTES
    while len(json.dumps(kept := clip(text, characters), ensure_ascii=False).encode()) > MAX_OUTPUT_BYTES:
        characters = characters * 9 // 10
    return kept
