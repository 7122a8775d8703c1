"""`run audit`, `run review` and `run failures`. They need neither the agents nor a key."""

import json
import shlex
import sys

import click

from harness import reports
from harness.cli.shared import expect_version_option, report
from harness.providers.model import Json
from harness.record.contract import CAPABILITIES, Decision
from harness.reports.costs import cost_text
from harness.reports.failures import read_failure
from harness.runs import Runs
from harness.text import one_line
from substrate import Store
from substrate.cli import kit

_CAPABILITY = click.Choice(CAPABILITIES)
_LABEL = 13
_SHOWN_LINES = 20


@click.command(
    epilog=kit.examples(
        "substrate run audit dec > dec.md", "diff <(substrate run audit nov) <(substrate run audit dec)"
    )
)
@click.argument("id")
@kit.json_option
@kit.with_store()
async def audit(store: Store, id: str, as_json: bool) -> None:
    """Print what a run was asked, did and cost, and what was checked and decided, as Markdown."""
    found = await reports.audit(store, id)
    text = json.dumps(found, indent=2) + "\n" if as_json else reports.audit_markdown(found)
    sys.stdout.buffer.write(text.encode())  # the same bytes in every locale
    sys.stdout.buffer.flush()


@click.command(
    epilog=kit.examples(
        "substrate run review",
        "substrate run review dec --continue --attempts 2",
        'substrate run review dec --redirect "The data is in data/2026."',
        "substrate run review dec --stop",
    )
)
@click.argument("id", required=False)
@click.option("--continue", "go_on", is_flag=True, help="Let the run try again.")
@click.option("--redirect", metavar="TEXT", help="Let it try again, and tell the model TEXT.")
@click.option("--stop", is_flag=True, help="End the run.")
@click.option("--attempts", type=click.IntRange(min=1), metavar="N", help="Add N attempts to the step.")
@click.option("--dollars", "money", type=float, metavar="D", help="Add D dollars to the run's limit.")
@click.option("--note", metavar="TEXT", help="Recorded with --continue or --stop.")
@expect_version_option
@kit.json_option
@kit.with_store()
async def review(
    store: Store,
    id: str | None,
    go_on: bool,
    redirect: str | None,
    stop: bool,
    attempts: int | None,
    money: float | None,
    note: str | None,
    expect_version: int | None,
    as_json: bool,
) -> None:
    """Show the runs that need a person, or record a decision about one. Executes nothing."""
    given: dict[Decision, bool] = {"continue": go_on, "redirect": redirect is not None, "stop": stop}
    chosen = [decision for decision, is_given in given.items() if is_given]
    if len(chosen) > 1:
        raise click.UsageError("Give only one of --continue, --redirect TEXT and --stop.")
    if (attempts or money is not None) and (stop or not chosen):
        raise click.UsageError("--attempts and --dollars go with --continue or --redirect TEXT.")
    if note is not None and not (go_on or stop):
        raise click.UsageError("--note goes with --continue or --stop.")
    if expect_version and not chosen:
        raise click.UsageError("--expect-version goes with --continue, --redirect TEXT or --stop.")
    if id is None:
        if chosen:
            raise click.UsageError("Name the run to decide about. `substrate run review` lists them.")
        await _print_batch(store, as_json)
    elif chosen:
        text = note if redirect is None else redirect
        runs = Runs(store)
        run = await runs.review(
            id, chosen[0], text=text, attempts=attempts, dollars=money, expect_version=expect_version
        )
        report(await runs.stop(id) if stop else run, as_json=as_json)  # stopping needs no worker
    else:
        (kit.print_json if as_json else _print_item)(await reports.review_item(store, id))


@click.command(
    epilog=kit.examples(
        "substrate run failures --capability tool",
        'substrate run failures failure/dec/1 --propose permission --note "The folder is read-only."',
    )
)
@click.argument("failure", required=False)
@click.option("--capability", type=_CAPABILITY, help="Only failures thought to lack this.")
@click.option("--propose", type=_CAPABILITY, help="Replace FAILURE's hypothesis of what was missing.")
@click.option("--note", metavar="TEXT", help="Recorded with --propose.")
@kit.limit_option
@kit.json_option
@kit.with_store()
async def failures(
    store: Store,
    failure: str | None,
    capability: str | None,
    propose: str | None,
    note: str | None,
    limit: int | None,
    as_json: bool,
) -> None:
    """List failures by missing capability, show one, or replace its hypothesis."""
    if (propose and failure is None) or (note is not None and not propose):
        raise click.UsageError("To replace a hypothesis: FAILURE --propose CAPABILITY [--note TEXT].")
    if failure is None:
        found = [each async for each in kit.paged(reports.list_failures, store, capability=capability, limit=limit)]
        _print_failures(found, as_json)
        return
    if capability or limit:
        raise click.UsageError("--capability and --limit narrow the list. To replace a hypothesis, use --propose.")
    if propose:
        await reports.propose_capability(store, failure, propose, note=note)
    one = await read_failure(store, failure)
    if as_json:
        kit.print_json(one)
    else:
        kit.print_pairs({name.replace("_", " "): value for name, value in {"failure": failure, **one}.items()})


async def _print_batch(store: Store, as_json: bool) -> None:
    if as_json:
        await kit.print_all(reports.review_batch(store), [], list, as_json=True)
        return
    count = 0
    async for item in reports.review_batch(store):
        _print_item(item)
        kit.say()
        count += 1
    kit.note(f"Runs that need a person: {count}." if count else "No run needs a person.")
    if (await store.list("run", where={"status": "failed"}, limit=1)).items:
        kit.note("That leaves out failed runs, some of which can go on: `substrate run list --status failed`.")


def _print_item(item: Json) -> None:
    reason = f" ({item['reason']})" if item["reason"] else ""
    kit.say(kit.plain(f"Run {item['run']}: {item['status']}{reason}"))
    rows = {
        **{name: [one_line(item[name] or "")] for name in ("agent", "contract", "request", "step", "detail")},
        "cost": [cost_text(item)],
        **{name: item[name] or ["Nothing."] for name in ("tried", "failed", "verified", "uncertain")},
        "failure": [item["failure"]],
        "next move": [item["next_move"], *(f"$ {shlex.join(command)}" for command in item["commands"])],
    }
    for label, texts in rows.items():
        for number, text in enumerate(filter(None, texts)):
            first, *rest = text.replace("\r\n", "\n").split("\n")
            if len(rest) > _SHOWN_LINES:
                rest = [f"[{len(rest) - _SHOWN_LINES:,} more lines are in the audit.]", *rest[-_SHOWN_LINES:]]
            kit.say(f"  {'' if number else label}".ljust(_LABEL) + first)
            for line in rest:  # the bar keeps stored text from passing for a line of the report
                kit.say(f"{' ' * _LABEL}| {line}".rstrip())


def _print_failures(found: list[Json], as_json: bool) -> None:
    counts = reports.count_by_capability(found)
    if as_json:
        kit.print_json({"counts": counts, "failures": found})
        return
    columns = ("failure", "missing_capability", "proposed_by", "step", "decision")
    kit.print_table(
        ["failure", "capability", "proposed by", "step", "decision", "observed"],
        [[*map(each.get, columns), one_line(str(each.get("observed_effect", "")), 120)] for each in found],
        empty="No failures match.",
    )
    if found:
        kit.say()
        kit.print_table(["capability", "failures"], list(counts.items()))
