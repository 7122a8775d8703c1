"""Writing snapshots or history out, a page at a time. A file is replaced only by a whole one that is on disk."""

import codecs
import csv
import os
import tempfile
from collections import defaultdict
from collections.abc import AsyncIterable, AsyncIterator, Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import IO, Any

from substrate import files
from substrate.errors import Gone, Invalid
from substrate.model import jsontext
from substrate.model.limits import MAX_PAGE
from substrate.model.records import Observation, Snapshot
from substrate.store import Store
from substrate.transfer import cells, sql_tables

_EVENTS_AT_ONCE = 100
_MAX_COLUMNS = 16_384  # a spreadsheet's width

Exported = Snapshot | Observation


async def history(store: Store, type: str | None, erased: Callable[[str], None]) -> AsyncIterator[Observation]:
    """The observations so far in the log's order, so that a fork follows its source. Deleted entities are included."""
    after, end = 0, (await store.info()).position
    while after < end:
        page = await store.events(after=after, types=[type] if type else None, limit=_EVENTS_AT_ONCE)
        if not page.items:
            return
        after = page.next
        events = [event for event in page.items if event.position <= end and not event.entity.startswith("_")]
        versions = defaultdict(list)
        for event in events:
            versions[event.entity].append(event.data.version)
        held: dict[str, Observation] = {}
        for event in events:
            if event.id not in held:
                first, last = event.data.version, max(versions[event.entity])
                try:
                    found = await store.history(event.entity, after=first - 1, limit=min(last - first + 1, MAX_PAGE))
                except Gone:
                    erased(event.entity)
                    continue
                held.update((observation.id, observation) for observation in found.items)
            observation = held.pop(event.id)
            if observation.erased or observation.op == "erase":
                erased(event.entity)
            else:
                yield observation


async def write(records: AsyncIterable[Exported], format: str, out: IO[bytes], encode: Callable[[Any], str]) -> int:
    """Write the records and count them. `encode` makes one line of JSON."""
    if format == "csv":
        return await _write_csv(records, out)
    count = 0
    async for record in records:
        before, after = ("", "\n") if format == "jsonl" else (",\n" if count else "[\n", "")
        out.write(f"{before}{encode(record)}{after}".encode())
        count += 1
    if format == "json":
        out.write(b"\n]\n" if count else b"[]\n")
    return count


async def _write_csv(records: AsyncIterable[Exported], out: IO[bytes]) -> int:
    # The header needs every record's fields, so the records wait on disk.
    has_values: dict[str, bool] = {}
    heading: Callable[[str], str] = cells.spell_heading
    count = 0
    with tempfile.TemporaryFile() as waiting:
        async for record in records:
            if isinstance(record, Snapshot):
                values = record.fields
            else:
                values, heading = record.model_dump(mode="json", exclude={"entity"}), str
                values = {name: value for name, value in values.items() if value is not None}
            for name, value in values.items():
                has_values[name] = has_values.get(name, False) or not isinstance(value, str)
            if len(has_values) >= _MAX_COLUMNS:
                raise Invalid(
                    f"There are more fields than the {_MAX_COLUMNS:,} columns of a sheet. Use --format jsonl."
                )
            waiting.write(jsontext.encode([record.entity, values]) + b"\n")
            count += 1
        waiting.seek(0)
        writer = csv.writer(codecs.getwriter("utf-8")(out))
        writer.writerow(["entity", *map(heading, has_values)])
        for entity, values in map(jsontext.decode, waiting):
            spelled = (
                cells.spell(values[name], among_values=mixed) if name in values else ""
                for name, mixed in has_values.items()
            )
            writer.writerow([cells.spell(entity), *spelled])
    return count


def replacing(path: str) -> AbstractContextManager[IO[bytes]]:
    """A file that takes the place of `path` if the block ends well. A device or pipe is written directly."""
    if os.path.exists(path) and not os.path.isfile(path):
        return open(path, "wb")
    target = Path(os.path.realpath(path))
    if not target.parent.is_dir():
        raise Invalid(f"The folder of {path} does not exist. Create it, or choose another path.")
    if target.exists():
        with target.open("rb") as old:
            start = old.read(100)
        if start.startswith(b"SQLite format 3") and not sql_tables.is_export(start):
            raise Invalid(f"{path} is a database, which an export would destroy. Choose another path.")
    for journal in (f"{target}-wal", f"{target}-journal"):
        if os.path.exists(journal):  # SQLite would apply it to the new file.
            raise Invalid(f"{path} is in use, since {journal} exists. Close what has it open, or choose another path.")
    return files.writing(target)
