"""How a contract run ends when it does not succeed: unscored, or before a person with a failure entity. Pure.

The missing capability is a hypothesis. It is the step's own if the contract names one, and otherwise follows from
the reason and from the errors that tools gave. The model's opinion is never asked.
"""

import re

from harness.providers.model import Json
from harness.record.contract import Capability, Failure, Terms, failure_entity
from harness.record.state import State
from harness.record.status import REASONS, Status
from harness.text import clip

_CHARACTERS = 4000
_NOT_THE_REQUEST = re.compile(r"HTTP 40[1-4]\b")  # the key, the account or the model's name
_BY_GATES = ("attempts_exhausted", "retry_forbidden")
_TOOL_FAULTS = ("effect_unknown", "invalid_reply", "unknown_stop_reason", "keeps_crashing", "not_recordable")
_DENIED = re.compile(r"not permitted|not approved|permission|forbidden", re.IGNORECASE)
_BY_GATE_KIND: dict[str | None, Capability] = {"schema": "schema", "entity": "data_source"}

_NEXT_ACTIONS = {
    "attempts_exhausted": "Redirect the run with what it lacks, or continue with more attempts.",
    "retry_forbidden": "The gate allows no second try. Look at what was done, then continue or stop.",
    "files_changed": "Restore the files, then continue; or stop.",
    "stop_condition": "Stop; or remove what met the condition, then continue.",
    "effect_unknown": "Find out whether the call took effect, and resolve it.",
    "money_limit": "Continue with more dollars, or stop.",
    "budget_exhausted": "Raise the budget, then continue; or stop.",
    "refusal": "Redirect the run, or stop.",
}


def status_for(reason: str, detail: str | None) -> Status:
    if reason == "model_unavailable" or (reason == "model_rejected" and _NOT_THE_REQUEST.match(detail or "")):
        return "unscored"
    return "needs_review" if REASONS[reason] == "failed" else REASONS[reason]


def failure_write(state: State, terms: Terms, run: str, reason: str, detail: str | None) -> Json:
    fields, found = state.fields, state.progress.setback
    number = found.number if found and found.what == "recheck" and found.number else fields.step
    step = terms.steps[number - 1]
    named = step.capability if reason in _BY_GATES else None
    failure = Failure(
        run=run,
        agent=state.setup.agent,
        contract=terms.name,
        reason=reason,
        request=clip(state.setup.request, _CHARACTERS),
        step=number,
        goal=clip(step.goal, _CHARACTERS),
        attempts=fields.attempt - 1,
        expected_effect=clip(step.after or terms.expected_effect or step.goal, _CHARACTERS),
        observed_effect=_tail((found.output if found else "") or detail or reason),
        missing_capability=named or _guess(state, reason),
        proposed_by=f"contract:{terms.approved_by}" if named else "harness",
        next_action=_NEXT_ACTIONS.get(reason, "Remove the cause, then continue; or stop."),
    )
    entity = failure_entity(run, fields.escalations + 1)
    return {"entity": entity, "kind": "failed", "fields": failure.model_dump()}


def _guess(state: State, reason: str) -> Capability:
    if reason not in _BY_GATES:
        return "tool" if reason in _TOOL_FAULTS else "policy"  # a limit, a refusal or a rule of the contract
    errors = [
        block["content"]
        for message in state.messages
        if isinstance(message["content"], list)
        for block in message["content"]
        if block["type"] == "tool_result" and block.get("is_error")
    ]
    if errors and _DENIED.search(errors[-1]):
        return "permission"
    found = state.progress.setback
    return _BY_GATE_KIND.get(found.kind if found else None, "tool")


def _tail(text: str) -> str:
    """A command usually ends with its verdict."""
    return text if len(text) <= _CHARACTERS else f"[Cut.]\n{text[-_CHARACTERS:]}"
