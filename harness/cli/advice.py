"""The next command to type for a run, quoted so that a shell reads its id as text."""

import shlex
from collections.abc import Sequence
from datetime import UTC, datetime

from harness.status import LIMIT_REASONS, RESUMABLE_REASONS, Run


def command(verb: str, id: str, options: str = "") -> str:
    words = [options, "--", shlex.quote(id)] if id.startswith("-") else [shlex.quote(id), options]
    return f"`substrate run {verb} {' '.join(filter(None, words))}`"


def carry_on(id: str, run: Run | None) -> str:
    """`run` is None for someone who may not read it."""
    options = "--contracts DIR" if run and run.fields.get("contract") else ""
    worker = f"substrate worker {options}".strip()
    return f"`{worker}` or {command('resume', id, options)} will take it from here."


def abandoned(run: Run) -> bool:
    return run.status == "running" and run.available_at is not None and run.available_at < datetime.now(UTC)


def next_step(run: Run, undecided: Sequence[str] | None = None, doubted: Sequence[str] = ()) -> str | None:
    """None if the run needs nothing from a person. `undecided` is the steps left to approve, if they were read."""
    id = run.id
    if not run.local:
        return "This run was started on another instance of the store. It is executed and steered only there."
    if run.status == "queued" or abandoned(run):
        return carry_on(id, run)
    if undecided:
        step = f"--step {shlex.quote(undecided[0])}"
        return f"Decide with {command('approve', id, step)} or {command('reject', id, step + ' --reason TEXT')}."
    if run.reason == "approval" and undecided is None:
        return f"Read the request with {command('show', id)}, then {command('approve', id)} or {command('reject', id)}."
    if run.reason == "approval":
        return carry_on(id, run)
    if run.status == "waiting":
        return f"Once what it waits for has arrived, {carry_on(id, run)}"
    if run.reason == "effect_unknown":
        which = f"--call {shlex.quote(doubted[0])} " if len(doubted) > 1 else ""
        happened, did_not = command("resolve", id, f"{which}--result TEXT"), command("resolve", id, f"{which}--retry")
        return f"Find out whether the call took effect. If it did: {happened}. If not: {did_not}."
    if run.status == "needs_review":
        return f"Read the evidence with `substrate run review`, then {command('review', id, '--continue')} or stop it."
    if run.status == "unscored":
        return f"Once that is mended, a worker retries it, or {command('resume', id, '--contracts DIR')} does."
    if limit := LIMIT_REASONS.get(run.reason or ""):
        return f"To go on, raise the limit: {command('limits', id, '--' + limit.replace('_', '-') + ' N')}."
    if run.reason == "budget_exhausted":
        budget = shlex.quote(str(run.fields.get("budget")))
        return f"To go on: `substrate observe {budget} limit_microdollars=N`, then {command('resume', id)}."
    if run.reason in RESUMABLE_REASONS:
        return f"Once that is mended, {command('resume', id)} continues it."
    return None
