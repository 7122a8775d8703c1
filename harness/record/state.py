"""A run's observations folded into a value. Pure, and each step of the fold costs the same however long the run.

The live loop and a resume both go through `State.apply`, so they cannot disagree. Fields make the checkpoint, and
bodies make the transcript. A kind that is not in `_FOLDS` changes the checkpoint alone.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

from harness.agents.agent import Limits
from harness.providers.model import Json, count_tokens, text_of
from harness.record.checkpoints import Checkpoint
from harness.record.progress import Progress
from harness.record.setup import Setup
from substrate import Content

MODEL_CALL = "model"  # stands in `in_flight` for a request to the model
MAX_IDEMPOTENT_TIMEOUTS = 3

# What the API wraps around a request, and around each message, that the bytes of their text do not cover.
_REQUEST_TOKENS = 1000
_BLOCK_TOKENS = 50

# Part of the stored format: a replay has to rebuild the very request that was sent.
_CUT_REPLY = "Your last reply was cut at the limit on output tokens, which has now been raised. Give it again in full."


@dataclass(slots=True)
class Entry:
    """One observation of a run, as the harness writes and reads it. `also` are writes that share its commit."""

    kind: str | None
    fields: Json = field(default_factory=dict)
    body: Any = None
    also: list[Json] = field(default_factory=list)
    run: str | None = None  # its id, filled in for a listener


@dataclass(slots=True)
class Call:
    """A tool call of the latest turn."""

    id: str
    name: str
    input: Any
    result: Json | None = None
    timeouts: int = 0
    checkpoint: Checkpoint | None = None  # while it is open
    approved_until: datetime | None = None
    retry_allowed: bool = False
    ask_again: bool = False  # after a restore, having begun no longer shows that it was cleared


class _Mark(NamedTuple):
    """The conversation just after a turn. Its list is shared: only the last message in it is ever replaced."""

    messages: list[Json]
    length: int
    last: Json
    reply: Json | None
    text: str
    known_tokens: int
    fresh_bytes: int


class State:
    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self.limits = Limits(**setup.limits)
        self.fields: Json = {}
        self.reply: Json | None = None  # the latest turn's body, until a message answers it
        self.replies = 0  # unlike `turns`, this never goes back
        self.calls: dict[str, Call] = {}
        self.text = ""  # the latest that the model wrote
        self.failures: list[Json] = []  # attempts at the next turn
        self.crashes = 0  # takeovers since anything was achieved
        self.progress = Progress()  # under a contract
        self.answers: dict[int, str] = {}  # by step, what the model said last in it
        self.messages: list[Json] = []
        self.known_tokens = 0  # the conversation's size as the model last counted it
        self.fresh_bytes = 0  # what has been added since
        _begin(self)
        self.marks = [_mark(self)]  # by turn

    def apply(self, entry: Entry | Content) -> None:
        kind, fields = entry.kind, entry.fields
        if kind == "limits_raised" and self.fields["reason"] == "output_limit" and "status" in fields:
            _user_message(self, {"text": _CUT_REPLY})  # a request cannot end with the model's own words
        self.fields.update(fields)
        if "limits" in fields:
            self.limits = Limits(**fields["limits"])
        if fold := _FOLDS.get(kind):
            fold(self, entry.body)
        if self.setup.contract:
            self.progress = self.progress.after(kind, entry.body)

    @property
    def turns(self) -> int:
        return int(self.fields["turns"])

    @property
    def tokens(self) -> int:
        return int(self.fields["tokens"])

    @property
    def microdollars(self) -> int:
        return int(self.fields["microdollars"])

    @property
    def in_flight(self) -> list[str]:
        """What has a recorded intent and no recorded outcome."""
        return list(self.fields["in_flight"])

    @property
    def open_calls(self) -> list[Call]:
        return [call for call in self.calls.values() if call.result is None]

    @property
    def answer(self) -> str:
        return text_of(self.reply["content"]) if self.reply else ""

    @property
    def overflows(self) -> int:
        return sum(bool(failure.get("overflow")) for failure in self.failures)

    def is_in_doubt(self, call: Call) -> bool:
        """Whether a call that is not running may have taken effect, and must not simply run again."""
        effect = self.setup.effects.get(call.name)
        repeatable = effect == "read" or (effect == "idempotent" and call.timeouts < MAX_IDEMPOTENT_TIMEOUTS)
        return call.id in self.fields["in_flight"] and not repeatable

    def request(self) -> Json:
        return {**self.setup.parameters, "max_tokens": self.limits.output_tokens, "messages": list(self.messages)}


def _begin(state: State) -> None:
    setup = state.setup
    state.messages, state.known_tokens = [{"role": "user", "content": setup.request}], 0
    state.fresh_bytes = _REQUEST_TOKENS + _size(json.dumps(setup.parameters, ensure_ascii=False) + setup.request)


def _mark(state: State) -> _Mark:
    messages = state.messages
    return _Mark(messages, len(messages), messages[-1], state.reply, state.text, state.known_tokens, state.fresh_bytes)


def _size(text: str) -> int:
    return _BLOCK_TOKENS + (len(text) if text.isascii() else len(text.encode(errors="replace")))


def _model_turn(state: State, body: Json) -> None:
    content = body["content"]
    if content:
        state.messages.append({"role": "assistant", "content": content})
    state.reply = body
    state.replies += 1
    state.calls = {
        block["id"]: Call(block["id"], block["name"], block["input"])
        for block in content
        if block["type"] == "tool_use"
    }
    state.text = text_of(content) or state.text
    state.known_tokens, state.fresh_bytes = count_tokens(body["usage"]), 0
    _progress(state)
    if not state.calls:
        state.marks.append(_mark(state))


def _model_failure(state: State, body: Json) -> None:
    state.failures.append(body)


def _tool_result(state: State, body: Json) -> None:
    result = {"type": "tool_result", "tool_use_id": body["call"], "content": body["content"]}
    call = state.calls[body["call"]]
    call.result, call.checkpoint = {**result, "is_error": True} if body.get("is_error") else result, None
    state.fresh_bytes += _size(body["content"])
    state.crashes = 0
    if not state.open_calls:
        # In the order of the calls, whatever the order in which they finished.
        state.messages.append({"role": "user", "content": [call.result for call in state.calls.values()]})
        state.marks.append(_mark(state))


def _tool_timeout(state: State, body: Json) -> None:
    state.calls[body["call"]].timeouts += 1


def _retry_allowed(state: State, body: Json) -> None:
    call = state.calls[body["call"]]
    call.timeouts, call.retry_allowed = 0, True


def _checkpoint(state: State, body: Json) -> None:
    state.calls[body["call"]].checkpoint = Checkpoint.model_validate(body)
    state.crashes = 0


def _checkpoint_closed(state: State, body: Json) -> None:
    call = state.calls[body["call"]]
    if call.checkpoint and call.checkpoint.is_approval and body["status"] == "continued":
        call.approved_until = call.checkpoint.expires_at
    call.checkpoint = None


def _user_message(state: State, body: Json) -> None:
    block, last = {"type": "text", "text": body["text"]}, state.messages[-1]
    if last["role"] == "user":  # the model has not answered it, so nothing is bound to it yet
        before = [{"type": "text", "text": last["content"]}] if isinstance(last["content"], str) else last["content"]
        state.messages[-1] = {"role": "user", "content": [*before, block]}
    else:
        state.messages.append({"role": "user", "content": [block]})
    state.reply, state.calls = None, {}
    state.fresh_bytes += _size(body["text"])


def _instructed(state: State, body: Json) -> None:
    if body["why"] == "next_step":
        state.answers[body["step"] - 1] = state.answer
    _user_message(state, body)
    _progress(state)


def _compaction(state: State, body: Json) -> None:
    _begin(state)
    _user_message(state, body)
    _progress(state)


def _rewound(state: State, body: Json) -> None:
    del state.marks[body["turn"] + 1 :]
    mark = state.marks[-1]
    state.messages = [*mark.messages[: mark.length - 1], mark.last]
    state.reply, state.text, state.known_tokens, state.fresh_bytes = mark[3:]
    state.calls = {}
    _progress(state)


def _restored(state: State, body: Json) -> None:
    for id in (*body["reasked"], *body["doubted"]):
        call = state.calls[id]
        call.checkpoint, call.approved_until, call.retry_allowed, call.ask_again = None, None, False, True
    _progress(state)


def _taken_over(state: State, body: None) -> None:
    state.crashes += 1


def _progress(state: State, body: object = None) -> None:
    state.failures, state.crashes = [], 0


_FOLDS: dict[str | None, Callable[[State, Any], None]] = {
    "model_turn": _model_turn,
    "model_failure": _model_failure,
    "tool_result": _tool_result,
    "tool_timeout": _tool_timeout,
    "retry_allowed": _retry_allowed,
    "checkpoint": _checkpoint,
    "checkpoint_closed": _checkpoint_closed,
    "user_message": _user_message,
    "instructed": _instructed,
    "compaction": _compaction,
    "rewound": _rewound,
    "restored": _restored,
    "taken_over": _taken_over,
    "halted": _progress,
}
