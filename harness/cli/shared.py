"""What the commands that execute a run share: options, live progress, the closing report and the exit status."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Iterator

import click

from harness.cli.advice import next_step
from harness.providers.prices import dollars
from harness.record.state import Entry
from harness.record.status import Run
from harness.runs import Runs
from substrate.cli import kit

_EXIT_STATUSES = {"succeeded": 0, "waiting": 3, "needs_review": 3}
_LINE = 100
# For each kind, a label and the members worth showing.
_NOTICES = {
    "checkpoint": ("  waits", ["goal"]),
    "checkpoint_closed": ("  answer", ["status", "reason"]),
    "user_message": ("user", ["text"]),
    "started": ("contract", ["request"]),
    "instructed": ("told", ["text"]),
    "compaction": ("compacted", ["text"]),
}

agents_option = click.option(
    "--agents", metavar="FILE|MODULE", help="Where the agents are defined. [env: SUBSTRATE_AGENTS]"
)
contracts_option = click.option(
    "--contracts", metavar="DIR", help="Where the run's contract is, if it has one. [env: SUBSTRATE_CONTRACTS]"
)
expect_version_option = click.option(
    "--expect-version",
    type=click.IntRange(min=1),
    metavar="N",
    help="Decide only if the run is still at this version. Makes the command safe to repeat.",
)
quiet_option = click.option("--quiet", "-q", is_flag=True, help="Show no progress.")


def show_progress(entry: Entry, *, named: bool = False) -> None:
    """One line for each thing recorded, on standard error. `named` starts each with the run's id."""
    for line in _progress(entry):
        kit.note(f"{kit.plain(entry.run)}  {line}" if named else line)


def _progress(entry: Entry) -> Iterator[str]:
    body = entry.body
    if entry.kind == "model_turn":
        label = f"turn {entry.fields['turns']}"
        for block in body["content"]:
            if block["type"] == "text":
                yield _line(label, block["text"])
            elif block["type"] == "tool_use":
                yield _line(label, f"{block['name']} {kit.to_json(block['input'])}")
    elif entry.kind == "tool_result":
        yield _line("  error" if body.get("is_error") else "  result", f"{body['tool']}: {body['content']}")
    elif entry.kind == "tool_timeout":
        yield _line("  timeout", body["tool"])
    elif entry.kind == "model_failure":
        yield _line("  model", body["error"])
    elif entry.kind == "checked":
        last = "" if body["result"] == "passed" else " ".join(body["output"].splitlines()[-2:])
        yield _line("  check", f"{body['what']} {body['number'] or ''} {body['result']}. {last}")
    elif entry.kind in _NOTICES:
        label, keys = _NOTICES[entry.kind]
        known = {**entry.fields, **(body if isinstance(body, dict) else {})}
        yield _line(label, ": ".join(kit.show(known[key]) for key in keys if known.get(key) is not None))


@contextlib.asynccontextmanager
async def draining_on_signal(runs: Runs) -> AsyncIterator[None]:
    """The first SIGINT or SIGTERM lets the current step finish."""

    async def drain_when_asked() -> None:
        await stop.wait()
        runs.drain()
        kit.note("Stopping after the current step. Press Ctrl-C again to stop at once.")

    stop = kit.stop_event()
    watcher = asyncio.create_task(drain_when_asked())
    try:
        yield
    finally:
        watcher.cancel()


async def execute(runs: Runs, work: Awaitable[Run], *, as_json: bool) -> int:
    """Await a run and report it."""
    async with draining_on_signal(runs):
        run = await work
    if run.output and not as_json:
        kit.say(run.output)
    report(run, as_json=as_json)
    return _EXIT_STATUSES.get(run.status, 1)


def report(run: Run, *, as_json: bool, print_id: bool = False) -> None:
    """The snapshot, or else where the run stands and what to type next, on standard error."""
    if as_json:
        kit.print_json(run)
        return
    if print_id:
        kit.say(run.id)
    get = run.fields.get
    reason = "" if run.reason in (None, "completed") else f" ({run.reason})"
    used = f"Turns: {get('turns')}. Tokens: {get('tokens')}. Cost: {dollars(get('microdollars'))}."
    for line in filter(None, [f"Run {run.id}: {run.status}{reason}. {used}", get("detail"), next_step(run)]):
        kit.note(kit.plain(line, lines=bool(get("contract"))))


def _line(label: str, text: str) -> str:
    brief = " ".join(text[: _LINE * 4].split())
    return f"{label:<10}{kit.plain(brief if len(brief) <= _LINE else brief[: _LINE - 1] + '…')}"
