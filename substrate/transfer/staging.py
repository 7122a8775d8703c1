"""A whole file, checked and held in a temporary database, so that one bad line keeps all from being written."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TextIO

from substrate.errors import Invalid, SubstrateError, Unavailable
from substrate.model import jsontext
from substrate.transfer import csv_rows, decoding, json_rows, memory_rows, rows
from substrate.transfer.report import Progress, Report
from substrate.transfer.rows import Options, Row

_BATCH_ROWS = 250
_BATCH_BYTES = 2**20
_SUFFIXES = {".csv": "csv", ".tsv": "csv", ".json": "json", ".jsonl": "jsonl", ".ndjson": "jsonl"}


def format_of(path: str) -> str | None:
    return _SUFFIXES.get(os.path.splitext(path)[1].lower())


class Staged:
    """Rows in the file's order. Rows about one entity are joined, or they would undo each other at every import."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database, self.count = database, 0
        database.execute("CREATE TABLE rows (entity TEXT UNIQUE, row BLOB)")

    def add(self, row: Row, report: Report) -> None:
        entity = None if "idempotency_key" in row.write else row.write["entity"]
        if found := self._database.execute("SELECT row FROM rows WHERE entity = ?", [entity]).fetchone():
            first = _decode(found[0])
            joined = rows.checked(_join(first, row))
            self._database.execute("UPDATE rows SET row = ? WHERE entity = ?", [jsontext.encode(joined), entity])
            report.notes.add(row.line, f"{entity} is also on line {first.line}. They agree, and count as one row.")
        else:
            self._database.execute("INSERT INTO rows VALUES (?, ?)", [entity, jsontext.encode(row)])
            self.count += 1

    def batches(self) -> Iterator[list[Row]]:
        batch, size = list[Row](), 0
        for (encoded,) in self._database.execute("SELECT row FROM rows ORDER BY rowid"):
            if batch and (len(batch) == _BATCH_ROWS or size + len(encoded) > _BATCH_BYTES):
                yield batch
                batch, size = [], 0
            batch.append(_decode(encoded))
            size += len(encoded)
        if batch:
            yield batch


@contextmanager
def stage(path: str, options: Options, report: Report, progress: Progress) -> Iterator[Staged]:
    """Read and check the file, or raise `Invalid` with its bad `rows`."""
    with closing(sqlite3.connect("")) as database:  # on disk, and gone however the process ends
        staged = Staged(database)
        with decoding.open_text(path, options.encoding, report) as file:
            size = os.fstat(file.fileno()).st_size
            progress("Checking", 0, size)
            for number, row in enumerate(_read(file, options.format or format_of(path), options, report)):
                try:
                    staged.add(rows.checked(row), report)
                except SubstrateError as error:
                    report.refused.add(row.line, error)
                except sqlite3.OperationalError as error:
                    raise Unavailable(f"The rows cannot be held for checking: {error}. Make room in TMPDIR.") from None
                if number % _BATCH_ROWS == 0:
                    progress("Checking", file.buffer.tell(), size)
        if count := report.refused.count:
            problem = f"The file has {count:,} bad {'row' if count == 1 else 'rows'}. Nothing was written."
            raise Invalid(problem, rows=report.refused.first, count=count)
        report.rows = staged.count
        yield staged


def _read(file: TextIO, format: str | None, options: Options, report: Report) -> Iterator[Row]:
    start = next(filter(None, map(str.lstrip, iter(lambda: file.read(2**16), ""))), "")
    file.seek(0)
    if not start:
        report.notes.add(1, "The file is empty.")
        return iter(())
    is_csv = format == "csv" if format else not start.startswith(("[", "{", "//", "```json"))
    if not is_csv and (options.text_columns or options.decimal or options.unset_blank):
        raise Invalid("--text, --decimal and --unset-blank are for CSV, and this is JSON. Leave them out.")
    if format == "mcp-memory":
        return memory_rows.read(file, options, report)
    return (csv_rows.read if is_csv else json_rows.read)(file, options, report)


def _decode(encoded: bytes) -> Row:
    return Row(*jsontext.decode(encoded))


def _join(first: Row, second: Row) -> Row:
    ours, theirs = first.write.get("fields", {}), second.write.get("fields", {})
    for name in ours.keys() & theirs.keys():
        if not jsontext.same(ours[name], theirs[name]):
            raise Invalid(
                f"{first.write['entity']} is also on line {first.line}, with another {name!r:.80}. Keep one row."
            )
    unset = [*first.write.get("unset", ()), *second.write.get("unset", ())]
    write = {**first.write, "fields": {**ours, **theirs}, "unset": list(dict.fromkeys(unset))}
    return Row(first.line, write, [name for name in first.blank if name not in theirs], first.pinned or second.pinned)
