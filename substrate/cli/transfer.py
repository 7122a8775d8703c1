"""The commands that move data between files and the store."""

import asyncio
import sys
from collections.abc import AsyncIterable, AsyncIterator, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, cast

import click

from substrate.cli import kit, values
from substrate.errors import Invalid, SubstrateError
from substrate.model import names
from substrate.model.records import Snapshot
from substrate.store import Store
from substrate.transfer import exporting, importing, sql_tables, staging
from substrate.transfer.exporting import Exported
from substrate.transfer.report import Findings, Progress, Report
from substrate.transfer.rows import Options

_READ = click.Choice(["json", "jsonl", "csv", "mcp-memory"], case_sensitive=False)
_WRITTEN = click.Choice(["json", "jsonl", "csv", "sqlite"], case_sensitive=False)


@click.command(
    "import",
    epilog=kit.examples(
        "substrate import tasks.jsonl",
        "substrate import customers.csv --type customer --id 'Customer No' --text zip",
        "gunzip -c tasks.json.gz | substrate import - --dry-run",
        "substrate import memory.jsonl --format mcp-memory",
    ),
)
@click.argument("file")
@click.option("--type", metavar="TYPE", help="The type of every row, if there is no entity column.")
@click.option("--id", "id_column", metavar="COLUMN", help="With --type: the column of ids. Default: id.")
@click.option("--format", type=_READ, help="Default: by the file's name, or else its content.")
@click.option("--encoding", metavar="NAME", help="Default: Unicode, or else Windows-1252.")
@click.option("--decimal", type=click.Choice([".", ","]), help="CSV: the decimal sign, where numbers leave it open.")
@click.option("--text", "text_columns", multiple=True, metavar="COLUMN", help="CSV: keep this column as text.")
@click.option("--unset-blank", is_flag=True, help="CSV: a blank cell removes the field. Default: leaves it.")
@click.option("--dry-run", is_flag=True, help="Check the file and count the changes, but write nothing.")
@kit.json_option
@kit.store_options
def import_(file: str, type: str | None, as_json: bool, **given: Any) -> None:
    """Set entities' fields from JSON, JSON Lines or CSV.

    FILE is a path, or - for standard input. The whole file is checked before anything is written. Only what differs
    from the store is written, so it is safe to run again.
    """
    options, report = Options(type=None if type is None else names.type_name(type), **given), Report()
    if options.id_column and not options.type:
        raise click.UsageError("--id needs --type: an entity's name is type/id.")
    if options.id_column and options.format == "mcp-memory":
        raise click.UsageError("With --format mcp-memory, the names are the ids. Leave --id out.")
    try:
        with _progress() as progress, staging.stage(file, options, report, progress) as staged:
            asyncio.run(_load(staged, options, report, progress))
    except (SubstrateError, KeyboardInterrupt):
        if not as_json:
            _print(report.refused)
            if report.written and not options.dry_run:
                kit.note(f"Stopped with at least {report.written:,} rows written. Run it again to finish.")
        raise
    if as_json:
        kit.print_json(report)
    else:
        for findings in (report.notes, report.shadowed, report.refused):
            _print(findings)
        kit.say(_summary(report, options))
    if report.refused.count:
        click.get_current_context().exit(1)


@click.command(
    epilog=kit.examples(
        "substrate export > everything.jsonl",
        "substrate export task --where status=open --output open.csv",
        "substrate export task --history --output tasks.json",
        "substrate export --format sqlite --output tables.db",
    )
)
@click.argument("type", required=False)
@click.option("--type", "named_type", metavar="TYPE", help="The same as the argument TYPE.")
@click.option("--where", multiple=True, metavar="CONDITION", help="KEY=VALUE; also != < <= > >=, or a JSON object.")
@click.option("--history", is_flag=True, help="Every observation, in the log's order, instead of snapshots.")
@click.option("--output", "-o", metavar="FILE", default="-", help="Replaced once whole. Default: standard output.")
@click.option("--format", type=_WRITTEN, help="Default: by the file's name, or else jsonl.")
@kit.json_option
@kit.with_store()
async def export(
    store: Store,
    type: str | None,
    named_type: str | None,
    where: Sequence[str],
    history: bool,
    output: str,
    format: str | None,
    as_json: bool,
) -> None:
    """Write entities out as JSON, JSON Lines, CSV or SQLite tables."""
    if type and named_type:
        raise click.UsageError("Give the type once.")
    if type and staging.format_of(type):
        raise Invalid(f"{type!r:.80} is not a type. To write to that file, put --output before it.")
    if history and where:
        raise click.UsageError("--where selects snapshots, so it does not go with --history.")
    if not format and output.lower().endswith((".xlsx", ".xls", ".tsv")):
        raise click.UsageError("The formats are json, jsonl, csv and sqlite. For a spreadsheet, name the file .csv.")
    by_name = "sqlite" if output.lower().endswith((".db", ".sqlite", ".sqlite3")) else staging.format_of(output)
    chosen = format or by_name or ("json" if as_json else "jsonl")
    if chosen == "sqlite" and history:
        raise click.UsageError("The tables of --format sqlite hold snapshots. For --history, use jsonl or csv.")
    if chosen == "sqlite" and output == "-" and sys.stdout.isatty():
        raise click.UsageError("A database cannot be shown in a terminal. Name a file with --output.")
    type, erased = type or named_type, set[str]()
    records: AsyncIterable[Exported] = (
        exporting.history(store, type, erased.add)
        if history
        else kit.paged(store.list, type, where=values.conditions(where) or None)
    )
    count = await _export(records, chosen, output)
    if erased:
        kit.note(f"Erased entities left out: {len(erased):,}.")
    if output != "-" and as_json:
        kit.print_json({"rows": count, "file": output, "format": chosen})
    elif output != "-":
        kit.say(f"Wrote {_rows(count)} to {kit.plain(output)}.")


async def _load(staged: staging.Staged, options: Options, report: Report, progress: Progress) -> None:
    async with kit.open_store(create=not options.dry_run) as store:
        await importing.load(store, staged, options, report, progress)


async def _export(records: AsyncIterable[Exported], format: str, output: str) -> int:
    async def counted(progress: Progress) -> AsyncIterator[Exported]:
        count = 0
        async for record in records:
            if (count := count + 1) % 100 == 0:
                progress(f"Exported {count:,}", count, None)
            yield record

    with (
        _progress(wanted=output != "-" or not sys.stdout.isatty()) as progress,
        nullcontext(sys.stdout.buffer) if output == "-" else exporting.replacing(output) as out,
    ):
        if format == "sqlite":
            snapshots = cast(AsyncIterator[Snapshot], counted(progress))
            count = await sql_tables.write(snapshots, out, lambda note: kit.note(kit.plain(note)))
        else:
            count = await exporting.write(counted(progress), format, out, kit.to_json)
        out.flush()
    return count


@contextmanager
def _progress(*, wanted: bool = True) -> Iterator[Progress]:
    """A bar on standard error, if that is a terminal."""
    if not (wanted and sys.stderr.isatty()):
        yield lambda stage, done, total: None
        return
    from rich import console, progress  # slow, and a pipe does without it

    with progress.Progress(console=console.Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("Reading", total=None)
        yield lambda stage, done, total: bar.update(task, description=stage, completed=done, total=total)


def _print(findings: Findings) -> None:
    for finding in findings.first:
        kit.note(kit.plain(finding))
    if more := findings.count - len(findings.first):
        kit.note(f"And {more:,} more.")


def _summary(report: Report, options: Options) -> str:
    parts = [f"{report.written:,} {'to write' if options.dry_run else 'written'}", f"{report.unchanged:,} unchanged"]
    if report.refused.count:
        parts.append(f"{report.refused.count:,} refused")
    pins = f" Pinned fields were kept in {_rows(report.shadowed.count)}." if report.shadowed.count else ""
    return f"{_rows(report.rows)}: {', '.join(parts)}.{pins}"


def _rows(count: int) -> str:
    return f"{count:,} {'row' if count == 1 else 'rows'}"
