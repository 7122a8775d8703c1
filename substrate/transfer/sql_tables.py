"""Snapshots as a SQLite database for people to query: one plain table for each type, and one column for each field."""

import shutil
import sqlite3
import tempfile
from collections.abc import AsyncIterable, Callable, Iterator
from contextlib import closing
from itertools import count
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from substrate.errors import Unavailable
from substrate.model import jsontext, names
from substrate.model.records import Snapshot

if TYPE_CHECKING:
    import sqlite_utils

MAX_FIELD_COLUMNS = 990  # sqlite-utils inserts rows of up to 999 columns.
_APPLICATION_ID = b"SUBX"
_OWN_COLUMNS: dict[str, type] = {"entity": str, "_version": int, "_updated_at": str}
_OTHER_FIELDS = "_other"
_ROWS_A_STATEMENT = 20


def is_export(start: bytes) -> bool:
    """Whether a SQLite file that begins with these bytes was made here."""
    return start[68:72] == _APPLICATION_ID


async def write(snapshots: AsyncIterable[Snapshot], out: IO[bytes], note: Callable[[str], None]) -> int:
    """Write the snapshots, which come in order of name, and count them."""
    import sqlite_utils  # It is slow to load.

    written = 0
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as waiting:
        path = Path(folder, "export.db")
        try:
            with closing(sqlite3.connect(path)) as connection:
                db = sqlite_utils.Database(connection, execute_plugins=False)
                connection.execute("PRAGMA journal_mode = MEMORY")  # This is a draft. Its copy is what gets synced.
                connection.execute("PRAGMA synchronous = OFF")
                connection.execute(f"PRAGMA application_id = {int.from_bytes(_APPLICATION_ID)}")
                table = None
                async for snapshot in snapshots:
                    if table is None or table.type != names.type_of(snapshot.entity):
                        if table:
                            table.save(db, note)
                        table = _Table(names.type_of(snapshot.entity), waiting)
                    table.add(snapshot)
                    written += 1
                if table:
                    table.save(db, note)
        except sqlite3.OperationalError as error:
            raise Unavailable(f"The tables cannot be made: {error}. Make room in TMPDIR.") from None
        with path.open("rb") as made:
            shutil.copyfileobj(made, out)
    return written


class _Table:
    """The columns depend on every row, so the rows wait on disk."""

    def __init__(self, type: str, waiting: IO[bytes]) -> None:
        self.type = type
        self._waiting = waiting
        self._kinds: dict[str, set[str]] = {}
        self._has_other_fields = False
        waiting.seek(0)
        waiting.truncate()

    def add(self, snapshot: Snapshot) -> None:
        for field, value in snapshot.fields.items():
            if field not in self._kinds and len(self._kinds) == MAX_FIELD_COLUMNS:
                self._has_other_fields = True
            else:
                self._kinds.setdefault(field, set()).add(_kind(_cell(value)))
        own = snapshot.model_dump(mode="json", include={"entity", "version", "updated_at"})
        self._waiting.write(jsontext.encode([own["entity"], own["version"], own["updated_at"], snapshot.fields]))
        self._waiting.write(b"\n")

    def save(self, db: "sqlite_utils.Database", note: Callable[[str], None]) -> None:
        name = self.type
        if name.startswith("sqlite_"):
            name = name.replace("_", "-", 1)  # No type has a hyphen, so this name is free.
            note(f"SQLite keeps the name {self.type} for itself, so that type's table is {name}.")
        columns = dict(_OWN_COLUMNS)
        for field, column in _column_names(list(self._kinds)).items():
            columns[column] = _column_type(self._kinds[field])
            if column != field:
                note(f"In the table {name}, the field {field!r:.80} is the column {column!r:.80}.")
        if self._has_other_fields:
            columns[_OTHER_FIELDS] = str
            note(f"The table {name} has columns for {MAX_FIELD_COLUMNS} fields. The rest are JSON in {_OTHER_FIELDS}.")
        table = db.create_table(name, columns, pk="entity")
        table.insert_all(self._rows(list(columns)), batch_size=_ROWS_A_STATEMENT)

    def _rows(self, columns: list[str]) -> Iterator[list[Any]]:
        yield columns
        self._waiting.seek(0)
        for *row, fields in map(jsontext.decode, self._waiting):
            row += [_cell(fields.pop(field, None)) for field in self._kinds]
            if self._has_other_fields:
                row.append(_cell(fields or None))
            yield row


def _column_names(fields: list[str]) -> dict[str, str]:
    """SQLite ignores the case of ASCII letters in a name, so a field whose name is taken gets a number after it."""
    taken = {name.encode() for name in (*_OWN_COLUMNS, _OTHER_FIELDS, "rowid")}
    columns = {}
    # Names in small letters choose first, so that the order of the rows does not decide.
    for field in sorted(fields, key=lambda field: (field != field.lower(), field)):
        if field and "\0" not in field and field.encode().lower() not in taken:
            columns[field] = field
            taken.add(field.encode().lower())
    for field in sorted(set(fields) - columns.keys()):
        numbered = ("{}_{}".format(field.replace("\0", ""), number) for number in count(2))
        columns[field] = next(name for name in numbered if name.encode().lower() not in taken)
        taken.add(columns[field].encode().lower())
    return {field: columns[field] for field in fields}


def _cell(value: Any) -> str | float | None:
    if isinstance(value, dict | list) or (isinstance(value, int) and not -(2**63) <= value < 2**63):
        return jsontext.encode(value).decode()
    cell: str | float | None = value
    return cell


def _kind(cell: str | float | None) -> str:
    if isinstance(cell, int):
        return "integer" if abs(cell) <= 2**53 else "long"  # A float would round a long one.
    return "null" if cell is None else "text" if isinstance(cell, str) else "float"


def _column_type(kinds: set[str]) -> type:
    """SQLite converts values to their column's type, so a mixed column is a BLOB, in which each keeps its own."""
    for type, held in ((str, {"text"}), (int, {"integer", "long"}), (float, {"integer", "float"})):
        if kinds - {"null"} <= held:
            return type
    return bytes
