"""What the commands that execute a run share: options, live progress, the closing report and the exit status."""

import asyncio
from collections.abc import Awaitable

import click

from harness.runs import Runs
from harness.state import Entry
from harness.status import RESUMABLE_REASONS, Run
from substrate.cli import kit

_EXIT_STATUSES = {"succeeded": 0, "waiting": 3, "needs_review": 3}
_LINE = 100

agents_option = click.option(
    "--agents", metavar="FILE|MODULE", help="Where the agents are defined. [env: SUBSTRATE_AGENTS]"
)
quiet_option = click.option("--quiet", "-q", is_flag=True, help="Show no progress.")


def show_progress(entry: Entry) -> None:
    """One line for each thing recorded, on standard error."""
    body = entry.body
    if entry.kind == "model_turn":
        label = f"turn {entry.fields['turns']}"
        for block in body["content"]:
            if block["type"] == "text":
                _line(label, block["text"])
            elif block["type"] == "tool_use":
                _line(label, f"{block['name']} {kit.to_json(block['input'])}")
    elif entry.kind == "tool_result":
        _line("  error" if body.get("is_error") else "  result", f"{body['tool']}: {body['content']}")
    elif entry.kind == "tool_timeout":
        _line("  timeout", body["tool"])
    elif entry.kind == "model_failure":
        _line("  model", body["error"])


async def execute(runs: Runs, work: Awaitable[Run], *, as_json: bool) -> int:
    """Await a run and report it. The first SIGINT or SIGTERM lets its current step finish."""

    async def drain_when_asked() -> None:
        await stop.wait()
        runs.drain()
        kit.note("Stopping after the current step. Press Ctrl-C again to stop at once.")

    stop = kit.stop_event()
    watcher = asyncio.create_task(drain_when_asked())
    try:
        run = await work
    finally:
        watcher.cancel()
    if as_json:
        kit.print_json(run)
    else:
        if run.output:
            kit.say(run.output)
        kit.note(summary(run))
    return _EXIT_STATUSES.get(run.status, 1)


def summary(run: Run) -> str:
    fields = run.fields
    reason = "" if run.reason in (None, "completed") else f" ({run.reason})"
    parts = [f"Run {run.id}: {run.status}{reason}. Turns: {fields.get('turns')}. Tokens: {fields.get('tokens')}."]
    if fields.get("detail"):
        parts.append(fields["detail"])
    if run.status == "queued":
        parts.append("`substrate worker` or `substrate run resume` will take it from here.")
    elif run.reason in RESUMABLE_REASONS:
        parts.append("Once that is mended, `substrate run resume` continues it.")
    return "\n".join(map(kit.plain, parts))


def _line(label: str, text: str) -> None:
    brief = " ".join(text[: _LINE * 4].split())
    kit.note(f"{label:<10}{kit.plain(brief if len(brief) <= _LINE else brief[: _LINE - 1] + '…')}")
