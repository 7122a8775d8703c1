"""Copying a whole store between databases of either kind, in pages that are bounded in rows and in bytes.

The tables come from the schema, so one that is added later is copied too. A copy is checked before it is committed.
"""

import asyncio
import os
import sqlite3
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path
from typing import NoReturn

from substrate.errors import Conflict, Unavailable
from substrate.model.limits import MAX_PAGE, PAGE_BYTES, StoreLimits
from substrate.model.records import Verification
from substrate.storage.database import Row, Sql, WouldWait, marks
from substrate.storage.engine import Engine
from substrate.storage.maintenance import verification
from substrate.storage.sqlite import schema as sqlite_schema
from substrate.storage.sqlite.schema import Table

_REBUILT = "search_"  # each database has its own kind of text index, and the next search derives it again
_SUMS = 2**256


def tables(version: int | None = None) -> list[Table]:
    """The tables that a copy holds, in a format that is by default the current one."""
    copied = [table for table in sqlite_schema.tables(version) if not table.name.startswith(_REBUILT)]
    assert all(table.keys != ["rowid"] for table in copied), "A table needs a primary key to be copied by."
    return copied


def copy(source: Sql, target: Sql) -> str:
    """Copy every row into an empty database and read it back. Returns the fingerprint that both now have."""
    total = 0
    for table in tables():
        for rows in _pages(source, table):
            target.insert(table.name, table.columns, rows)
            total += _sum(table, rows)
    if (written := fingerprint(target)) != f"{total % _SUMS:064x}":
        raise Unavailable("The copy does not read back as it was written, so it was dropped. Check the disk.")
    return written


def fingerprint(sql: Sql, version: int | None = None) -> str:
    """A checksum of every row, whatever their order. It finds accidents; the log's chain is what finds tampering.

    Backups hold it, so for a released format it must always come out the same.
    """
    return f"{sum(_sum(table, rows) for table in tables(version) for rows in _pages(sql, table)) % _SUMS:064x}"


def verified(sql: Sql, refusal: str) -> Verification:
    """`verify`, inside a transaction that is still open."""

    async def verify() -> Verification:
        engine = Engine(_Within(sql), StoreLimits(), asyncio.get_running_loop())
        try:
            return await verification.verify(engine, None)
        finally:
            await engine.close()

    if not (result := asyncio.run(verify())).ok:
        raise Conflict(f"{refusal} {result.problem}")
    return result


def holds_store(sql: Sql) -> bool:
    """An origin alone counts: a process that has the store open would go on writing under it."""
    return any(sql.one(f"SELECT 1 FROM {table.name} LIMIT 1") for table in tables())


@contextmanager
def new_file(path: str, taken: str) -> Iterator[str]:
    """A private draft that gets the name `path` once the block has ended well. `taken` is the refusal if it exists."""
    target = Path(os.path.abspath(os.path.expanduser(path)))
    if os.path.lexists(target):
        raise Conflict(taken)
    try:
        with tempfile.TemporaryDirectory(prefix=".substrate-draft-", dir=target.parent) as folder:
            draft = os.path.join(folder, "draft")
            os.close(os.open(draft, os.O_CREAT | os.O_WRONLY, 0o600))
            yield draft
            _sync(draft)
            _publish(draft, target)
        _sync(target.parent)
    except FileExistsError:
        raise Conflict(taken) from None
    except (OSError, sqlite3.Error) as error:
        cause = getattr(error, "strerror", None) or error
        raise Unavailable(f"{path} cannot be written: {cause}. Check its folder, and the disk's space.") from error


def _publish(draft: str, target: Path) -> None:
    try:
        os.link(draft, target)  # unlike a rename, it never replaces
    except OSError:
        if os.path.lexists(target):
            raise FileExistsError from None
        # No hard links here. Claiming the name first could leave an empty file, which would open as a new store.
        os.rename(draft, target)


def _sync(path: str | Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _pages(sql: Sql, table: Table) -> Iterator[list[Row]]:
    keys, places = ", ".join(table.keys), marks(len(table.keys))
    size = " + ".join(["0", *(f"coalesce(length({column}), 0)" for column in table.sized)])
    rest, after = f"FROM {table.name} ORDER BY {keys} LIMIT ?", list[object]()
    while sizes := sql.all(f"SELECT {size} {rest}", *after, MAX_PAGE):
        count = used = 0
        while count < len(sizes) and used < PAGE_BYTES:
            count, used = count + 1, used + sizes[count][0]
        rows = sql.all(f"SELECT {', '.join(table.columns)} {rest}", *after, count)
        yield rows
        rest = f"FROM {table.name} WHERE ({keys}) > ({places}) ORDER BY {keys} LIMIT ?"
        after = [rows[-1][table.columns.index(key)] for key in table.keys]


def _sum(table: Table, rows: list[Row]) -> int:
    total = 0
    for row in rows:
        digest = sha256(table.name.encode())
        for value in row:
            data = value if isinstance(value, bytes) else repr(value).encode()
            digest.update(len(data).to_bytes(8))
            digest.update(data)
        total += int.from_bytes(digest.digest())
    return total


class _Within:
    """One open transaction, seen as a database that can only be read."""

    is_quick = False
    poll_seconds = 1.0

    def __init__(self, sql: Sql) -> None:
        self._sql, self._turn = sql, threading.Lock()

    @contextmanager
    def read(self, *, at_once: bool = False) -> Iterator[Sql]:
        if at_once:
            raise WouldWait
        with self._turn:
            yield self._sql

    def write(self, *, at_once: bool = False) -> NoReturn:
        raise Conflict("The copy has no origin, so it is not a whole store.")

    def watch(self, wake: Callable[[], None]) -> None:
        """Nobody else appends to it."""

    def try_lock(self, name: str) -> None:
        return None

    def scrub(self) -> None:
        """Left to the first process that opens the copy."""

    def close(self) -> None:
        """The transaction's owner ends it."""
