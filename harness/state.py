"""A run's observations folded into a value. Pure, and each step of the fold costs the same however long the run.

The live loop and a resume both go through `State.apply`, so they cannot disagree. Fields make the checkpoint, and
bodies make the transcript. A kind that is not in `_FOLDS` changes the checkpoint alone.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from harness.agent import Limits
from harness.model import Json
from harness.setup import Setup

MODEL_CALL = "model"  # stands in `in_flight` for a request to the model


@dataclass
class Entry:
    """One observation of a run, as the harness writes and reads it."""

    kind: str | None
    fields: Json = field(default_factory=dict)
    body: Any = None


@dataclass
class Call:
    """A tool call of the latest turn."""

    id: str
    name: str
    input: Any
    result: Json | None = None
    timeouts: int = 0


class State:
    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self.limits = Limits(**setup.limits)
        self.fields: Json = {}
        self.messages: list[Json] = [{"role": "user", "content": setup.request}]
        self.reply: Json | None = None  # the latest turn's body
        self.replies = 0  # unlike `turns`, this never goes back
        self.calls: dict[str, Call] = {}
        self.text = ""  # the latest that the model wrote
        self.failures: list[Json] = []  # attempts at the next turn
        self.crashes = 0  # takeovers since anything was achieved

    def apply(self, entry: Entry) -> None:
        self.fields.update(entry.fields)
        if fold := _FOLDS.get(entry.kind):
            fold(self, entry.body)

    @property
    def turns(self) -> int:
        return int(self.fields["turns"])

    @property
    def tokens(self) -> int:
        return int(self.fields["tokens"])

    @property
    def in_flight(self) -> list[str]:
        """What has a recorded intent and no recorded outcome."""
        return list(self.fields["in_flight"])

    @property
    def open_calls(self) -> list[Call]:
        return [call for call in self.calls.values() if call.result is None]

    def request(self) -> Json:
        return {**self.setup.parameters, "messages": list(self.messages)}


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
    state.text = "".join(block["text"] for block in content if block["type"] == "text") or state.text
    state.failures, state.crashes = [], 0


def _model_failure(state: State, body: Json) -> None:
    state.failures.append(body)


def _tool_result(state: State, body: Json) -> None:
    result = {"type": "tool_result", "tool_use_id": body["call"], "content": body["content"]}
    state.calls[body["call"]].result = {**result, "is_error": True} if body.get("is_error") else result
    state.crashes = 0
    if not state.open_calls:
        # In the order of the calls, whatever the order in which they finished.
        state.messages.append({"role": "user", "content": [call.result for call in state.calls.values()]})


def _tool_timeout(state: State, body: Json) -> None:
    state.calls[body["call"]].timeouts += 1


def _taken_over(state: State, body: None) -> None:
    state.crashes += 1


def _halted(state: State, body: None) -> None:
    state.failures, state.crashes = [], 0


_FOLDS: dict[str | None, Callable[[State, Any], None]] = {
    "model_turn": _model_turn,
    "model_failure": _model_failure,
    "tool_result": _tool_result,
    "tool_timeout": _tool_timeout,
    "taken_over": _taken_over,
    "halted": _halted,
}
