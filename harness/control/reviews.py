"""Recording a person's decision about a run in review, and queueing an unscored one. Neither executes anything.

Each expects the run's version, so of two people who decide at once, one is told that it was already decided.
"""

import dataclasses
from typing import get_args

from harness.agents.agent import Limits
from harness.control import returned
from harness.providers.model import Json
from harness.record import entries
from harness.record.contract import RETRIED, REVIEWED, Decision, Reviewed
from harness.record.status import LIMIT_REASONS, Run, read_local_run
from harness.runlog.inbox import message_write
from harness.runlog.journal import read_setup
from harness.runlog.own_history import reassert
from harness.text import one_line
from substrate import Conflict, ExpectationFailed, Invalid, Store

MAX_ATTEMPTS_ADDED = 100
# After these the model's own reply is the last message, and a request cannot end with that.
_NEEDS_A_MESSAGE = ("output_limit", "refusal", "invalid_reply", "unknown_stop_reason", "context_window")
_GO_ON = "Your last reply could not be used. A person has looked at it, and asks you to continue."


async def review(
    store: Store,
    id: str,
    decision: Decision,
    text: str | None,
    attempts: int | None,
    dollars: float | None,
    expect_version: int | None,
) -> None:
    _check_arguments(decision, text, attempts, dollars)
    run = await read_as_seen(store, id, expect_version)
    if run.status != "needs_review":
        raise Conflict(f"The run {id} is {run.status}, and awaits no review. `substrate run review` lists which do.")
    fields: Json = {**entries.QUEUED, "orders": run.fields["orders"] + 1}
    message, added = None, 0
    if decision == "stop":
        fields["stop"] = one_line(text or "") or "Stopped in review."
    else:
        if run.reason == "effect_unknown":
            raise Conflict(
                f"The run {id} has a call that may have taken effect, so it cannot simply go on. "
                "Record what happened with `substrate run resolve`, or stop it."
            )
        if run.reason == "restored" and decision == "continue" and (done := await returned.effects(store, run)):
            raise Conflict(
                f"A peer's copy shows that the run {id} went on after the backup and called {', '.join(done[:10])}. "
                "To continue would do that again. Stop it, or redirect it with what has been done."
            )
        added = _attempts(run, attempts)
        fields |= {"attempts": run.fields["attempts"] + added} if added else {}
        fields["limits"] = _limits(run, (await read_setup(store, run.entity)).limits, dollars)
        message = text if decision == "redirect" else _GO_ON if run.reason in _NEEDS_A_MESSAGE else None
    said = Reviewed(decision=decision, text=text, attempts=added, dollars=dollars)
    mail = [message_write(id, message)] if message else []
    try:
        expect = {"version": await reassert(store, run)}
        await store.write_all([*decision_writes(run, said, fields=fields, expect=expect), *mail])
    except ExpectationFailed:
        raise Conflict(f"The run {id} changed meanwhile, so nothing was recorded. Look at it again.") from None


async def read_as_seen(store: Store, id: str, version: int | None) -> Run:
    """The run, if it is at the version that a person looked at. Its next halt is not theirs to decide."""
    if version is not None and (type(version) is not int or version < 1):
        raise Invalid(f"The version to expect is {version!r:.40}. Give the run's version, a whole number from 1.")
    run = await read_local_run(store, id)
    if version not in (None, run.version):
        raise Conflict(
            f"The run {id} is at version {run.version}, not {version}, so nothing was recorded. "
            "This may be decided already. Look at it again with `substrate run show`."
        )
    return run


def decision_writes(run: Run, said: Reviewed, **more: Json) -> list[Json]:
    """The record of a decision, on the run and on its failure. `more` is added to the run's write."""
    failure = run.fields.get("failure")
    body = {**said.model_dump(), "reason": run.reason, "failure": failure}
    noted = [{"entity": failure, "kind": REVIEWED, "fields": {"decision": said.decision}}] if failure else []
    return [{"entity": run.entity, "kind": REVIEWED, "body": body, **more}, *noted]


async def requeue(store: Store, run: Run) -> bool:
    """False if the run has changed since it was read."""
    fields = {**entries.QUEUED, "retries": run.fields["retries"] + 1}
    try:
        await store.observe(run.entity, fields, kind=RETRIED, expect={"version": await reassert(store, run)})
    except ExpectationFailed:
        return False
    return True


def _check_arguments(decision: str, text: str | None, attempts: int | None, dollars: float | None) -> None:
    if decision not in get_args(Decision):
        raise Invalid(f"The decision is {decision!r:.80}. Choose continue, redirect or stop.")
    if not isinstance(text, str | None) or (decision == "redirect" and not (text and text.strip())):
        raise Invalid("Say, as text, what the agent should do differently.")
    if decision == "stop" and (attempts, dollars) != (None, None):
        raise Invalid("A run that is stopped needs no attempts or dollars. Leave them out, or continue it.")
    if attempts is not None and (type(attempts) is not int or not 1 <= attempts <= MAX_ATTEMPTS_ADDED):
        raise Invalid(f"The attempts to add are {attempts!r:.40}. Give a whole number from 1 to {MAX_ATTEMPTS_ADDED}.")
    if dollars is not None and (type(dollars) not in (int, float) or not 0 < dollars < 1e9):
        raise Invalid(f"The dollars to add are {dollars!r:.40}. Give a number above 0.")


def _attempts(run: Run, given: int | None) -> int:
    if run.fields.get("contract"):
        return given or int(run.fields["attempt"] > run.fields["attempts"])
    if given:
        raise Invalid(f"The run {run.id} has no contract, so it has no attempts to add to. Leave them out.")
    return 0


def _limits(run: Run, first: Json, dollars: float | None) -> Json:
    """The limit that was met grows by what the run began with. Money is only ever added by name."""
    limits, met = dict(run.fields["limits"]), LIMIT_REASONS.get(run.reason or "")
    if dollars is not None:
        if limits["dollars"] is None:
            raise Invalid(f"The run {run.id} has no money limit to add to. Leave the dollars out.")
        limits["dollars"] = round(limits["dollars"] + dollars, 6)
    elif met == "dollars":
        raise Invalid(f"The run {run.id} is out of money. Say how many dollars to add, with --dollars.")
    if met and met != "dollars":
        limits[met] += first[met]
    return dataclasses.asdict(Limits(**limits))
