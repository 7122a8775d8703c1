"""Choosing a run's next step. Pure: the same recorded facts and circumstances give the same step."""

from collections.abc import Collection
from dataclasses import dataclass

from harness.state import MODEL_CALL, Call, State

MAX_MODEL_ATTEMPTS = 5
MAX_PARALLEL_CALLS = 16
MAX_IDEMPOTENT_TIMEOUTS = 3
MAX_CRASHES = 10
FIRST_RETRY_SECONDS = 1.0

_GO_ON = ("pause_turn", "compaction")
_FINISHED = ("end_turn", "stop_sequence")


@dataclass(frozen=True)
class Now:
    """What the log cannot say about this process."""

    running: Collection[str] = ()  # the part of `in_flight` that is under way here
    active_seconds: float = 0
    draining: bool = False
    jitter: float = 1.0  # from 0.5 to 1


@dataclass(frozen=True)
class AskModel:
    delay_seconds: float = 0


@dataclass(frozen=True)
class Perform:
    calls: list[Call]


@dataclass(frozen=True)
class Decline:
    """Answer a call with an error, without running it."""

    call: Call
    message: str


@dataclass(frozen=True)
class AwaitOutcome:
    """Nothing can start until something that is running ends."""


@dataclass(frozen=True)
class Halt:
    reason: str
    detail: str | None = None


Step = AskModel | Perform | Decline | AwaitOutcome | Halt


def decide(state: State, now: Now) -> Step:
    if MODEL_CALL in now.running:
        return AwaitOutcome()
    if state.open_calls:
        return _next_for_calls(state, now)
    return _verdict(state) or _past_limit(state, now) or _given_up(state) or _must_leave(state, now) or _ask(state, now)


def _next_for_calls(state: State, now: Now) -> Step:
    idle = [call for call in state.open_calls if call.id not in now.running]
    halt = _in_doubt(state, idle)
    if not halt:
        # A run that ends here still answers every call, so its transcript stays one that the model accepts.
        ending = _verdict(state) or _out_of_time(state, now)
        for call in idle:
            if objection := _objection(state, call, ending):
                return Decline(call, objection)
        halt = _must_leave(state, now)
    if not halt and (ready := _ready(state, idle, now)):
        return Perform(ready)
    return halt if halt and not now.running else AwaitOutcome()


def _in_doubt(state: State, idle: list[Call]) -> Halt | None:
    for call in idle:
        effect = state.setup.effects.get(call.name)
        repeatable = effect == "read" or (effect == "idempotent" and call.timeouts < MAX_IDEMPOTENT_TIMEOUTS)
        if call.id in state.in_flight and not repeatable:
            how = "timed out" if call.timeouts else "was cut short"
            return Halt("effect_unknown", f"The call {call.id} of {call.name} {how}, and may have taken effect.")
    return None


def _objection(state: State, call: Call, ending: Halt | None) -> str | None:
    """Why a call gets an error instead of being run."""
    effects = state.setup.effects
    if ending:
        return f"{'Not finished' if call.id in state.in_flight else 'Not run'}: the run ended ({ending.reason})."
    if call.name not in effects:
        return f"Not run: there is no tool named {call.name!r:.80}. The tools are: {', '.join(effects) or 'none'}."
    if call.timeouts and effects[call.name] == "read":
        return "The tool timed out."
    return None


def _ready(state: State, idle: list[Call], now: Now) -> list[Call]:
    """The calls to start. Those that must not repeat go one at a time, so a crash leaves at most one in doubt."""

    def risky(call: Call) -> bool:
        return state.setup.effects[call.name] == "at_most_once"

    first_risky = next(filter(risky, state.open_calls), None)
    busy = any(risky(state.calls[each]) for each in now.running)
    ready = [call for call in idle if not risky(call) or (call is first_risky and not busy)]
    return ready[: MAX_PARALLEL_CALLS - len(now.running)]


def _verdict(state: State) -> Halt | None:
    """How the latest reply ends the run, if it does."""
    if state.reply is None:
        return None
    stop_reason, named = state.reply["stop_reason"], sum(b["type"] == "tool_use" for b in state.reply["content"])
    if stop_reason == "max_tokens":
        return Halt("output_limit", f"The reply was cut at {state.limits.output_tokens:,} tokens.")
    if stop_reason == "model_context_window_exceeded":
        return Halt("context_window", "The conversation has filled the model's context window.")
    if stop_reason == "refusal":
        return Halt("refusal", (state.reply.get("stop_details") or {}).get("explanation") or "The model declined.")
    if stop_reason not in ("tool_use", *_GO_ON, *_FINISHED):
        return Halt("unknown_stop_reason", f"The model stopped with {stop_reason!r}, which this version does not know.")
    if named != len(state.calls):
        return Halt("invalid_reply", "The reply gives two tool calls one id.")
    if stop_reason not in _GO_ON and (stop_reason == "tool_use") != bool(named):
        return Halt("invalid_reply", f"The reply stopped with {stop_reason} and holds {named} tool calls.")
    return Halt("completed") if stop_reason in _FINISHED else None


def _past_limit(state: State, now: Now) -> Halt | None:
    if state.turns >= state.limits.turns:
        return Halt("turn_limit", f"The run has used its {state.limits.turns:,} turns.")
    if state.tokens >= state.limits.tokens:
        return Halt("token_limit", f"The run has used {state.tokens:,} tokens; its limit is {state.limits.tokens:,}.")
    return _out_of_time(state, now)


def _out_of_time(state: State, now: Now) -> Halt | None:
    if now.active_seconds >= state.limits.active_seconds:
        return Halt("time_limit", f"The run has used its {state.limits.active_seconds:g} active seconds.")
    return None


def _given_up(state: State) -> Halt | None:
    if state.failures and not state.failures[-1]["retryable"]:
        return Halt("model_rejected", state.failures[-1]["error"])
    if len(state.failures) >= MAX_MODEL_ATTEMPTS:
        return Halt("model_unavailable", f"{len(state.failures)} attempts failed. {state.failures[-1]['error']}")
    return None


def _must_leave(state: State, now: Now) -> Halt | None:
    if state.crashes >= MAX_CRASHES:
        return Halt("keeps_crashing", f"{state.crashes} processes in a row ended during the same step.")
    return Halt("released") if now.draining else None


def _ask(state: State, now: Now) -> Step:
    if not state.failures:
        return AskModel()
    delay = state.failures[-1]["retry_after_seconds"]
    if delay is None:
        delay = FIRST_RETRY_SECONDS * 2 ** (len(state.failures) - 1) * now.jitter
    if now.active_seconds + delay >= state.limits.active_seconds:
        return Halt("model_unavailable", f"There is no time left to try again. {state.failures[-1]['error']}")
    return AskModel(delay)
