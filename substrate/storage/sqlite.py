"""A SQLite file as a `Database`: write-ahead logged, synced at every commit, and shared safely between processes.

Every write and checkpoint holds one file lock. That queues writers fairly, so no caller sees "database is locked", and
it avoids the WAL-reset bug of SQLite before 3.51.3, which needs a write and a checkpoint to overlap.
"""

import os
import sqlite3
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import Any

from substrate.errors import SubstrateError, Unavailable
from substrate.storage import filelock, sqlite_schema
from substrate.storage.database import Corrupt, Lock, Row, Sql, chunks, insert_statement
from substrate.storage.sqlite_texts import SqliteTexts

LOCK_SECONDS = 60.0
SCRUB_WAIT_MS = 10_000
_PAGE_BYTES = 8192  # agents' rows run to a few KB, and waste much of a smaller page
_WAL_PAGES = 1000  # checkpoint past this
_WAL_LIMIT_BYTES = 32 * 2**20  # wait for readers past this, so that overlapping ones cannot let it grow for ever
_READER_WAIT_MS = 250
_ROWS_A_STATEMENT = 64


class Transaction:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._execute = connection.execute

    @property
    def texts(self) -> SqliteTexts:
        return SqliteTexts(self)

    def all(self, statement: str, *parameters: Any) -> list[Row]:
        return self._execute(statement, parameters).fetchall()

    def one(self, statement: str, *parameters: Any) -> Row | None:
        rows = self.all(statement, *parameters)
        return rows[0] if rows else None

    def run(self, statement: str, *parameters: Any) -> int:
        return self._execute(statement, parameters).rowcount

    def insert(self, table: str, columns: Sequence[str], rows: Sequence[Row], replace_on: Sequence[str] = ()) -> None:
        # Many rows a statement: each statement gives up the interpreter lock and must win it back.
        for some in chunks(rows, _ROWS_A_STATEMENT):
            statement = insert_statement(table, tuple(columns), len(some), tuple(replace_on))
            self._execute(statement, tuple(chain.from_iterable(some)))

    def contains(self, column: str) -> str:
        return f"instr({column}, ?) > 0"


class SqliteDatabase:
    is_embedded = True
    poll_seconds = 0.025

    def __init__(self, path: str) -> None:
        self._path = os.path.realpath(os.path.expanduser(path))  # every name for the file must share one lock
        self._readers: list[sqlite3.Connection] = []
        self._writing = threading.Lock()
        self._wal_limit = _WAL_LIMIT_BYTES
        with self._failing_as("cannot be opened", "Check that its folder exists and that you may write there."):
            current = self._peek_format() == len(sqlite_schema.MIGRATIONS)
            self._lock = filelock.FileLock(f"{self._path}-lock")
            try:
                self._writer = self._connect() if current else self._set_up()
            except BaseException:
                self._lock.close()
                raise

    @contextmanager
    def read(self) -> Iterator[Sql]:
        with self._failing_as("cannot be read", "Check the disk, then try again."):
            try:
                connection = self._readers.pop()
            except IndexError:
                connection = self._connect()
                connection.execute("PRAGMA query_only = ON")
            try:
                connection.execute("BEGIN")
                yield Transaction(connection)
            finally:
                connection.rollback()
                self._readers.append(connection)

    @contextmanager
    def write(self, *, sealed_too: bool = False) -> Iterator[Sql]:
        connection = self._writer
        with self._writing, self._exclusive():
            try:
                with self._failing_as(
                    "refused a write", "Nothing was written. Check the disk's space, then try again."
                ):
                    connection.execute("BEGIN IMMEDIATE")
                    # A newer Substrate may have migrated the file since it was opened.
                    sqlite_schema.refuse_newer(connection.execute("PRAGMA user_version").fetchall()[0][0], self._path)
                    sql = Transaction(connection)
                    if not sealed_too and (seal := sqlite_schema.seal(sql)):
                        where = sqlite_schema.where_it_went(f"The store {self._path}", *seal)
                        raise Unavailable(f"Nothing was written. {where}")
                    yield sql
                with self._failing_as(
                    "failed during a commit",
                    "The write may or may not be saved. Check the disk's space, then send it again with the same "
                    "idempotency key, or read the entity first.",
                ):
                    connection.commit()
            finally:
                with suppress(sqlite3.Error):
                    connection.rollback()
            self._bound_wal()

    def watch(self, wake: Callable[[], None]) -> None:
        """SQLite cannot tell, so it is polled often."""

    def try_lock(self, name: str) -> Lock | None:
        with self._failing_as("cannot be locked", "Check that you may write to its folder."):
            return filelock.try_lock(f"{self._path}-{name}")

    def scrub(self) -> None:
        # Even with secure_delete, SQLite leaves stale copies of rows in pages that it has rearranged. Only writing
        # the file anew removes them all.
        execute = self._writer.execute
        remedy = "Free disk space, close other programs that read the file, then erase the entity again."
        with self._writing, self._exclusive(), self._failing_as("may still hold erased bytes", remedy):
            execute("INSERT INTO search_words (search_words) VALUES ('optimize')")
            execute("PRAGMA temp_store = FILE")  # or the whole copy would be held in memory
            try:
                execute("VACUUM")
            finally:
                execute("PRAGMA temp_store = MEMORY")
            if not self._empty_wal(SCRUB_WAIT_MS):
                raise sqlite3.OperationalError("a reader is holding the write-ahead log")
            execute("UPDATE erasures SET scrubbed = 1 WHERE scrubbed = 0")

    def close(self) -> None:
        for connection in (*self._readers, self._writer):
            connection.close()
        self._lock.close()

    def _peek_format(self) -> int:
        """Read-only, so that a file that is refused is not even checkpointed."""
        if not os.path.isfile(self._path):
            return 0
        with closing(sqlite3.connect(f"{Path(self._path).as_uri()}?mode=ro", uri=True, timeout=LOCK_SECONDS)) as peek:
            try:
                return sqlite_schema.stored_format(peek, self._path)
            except sqlite3.DatabaseError as error:
                if error.sqlite_errorcode == sqlite3.SQLITE_NOTADB:
                    raise sqlite_schema.not_a_store(self._path) from None
                return 0  # it needs recovery, and is checked again under the lock

    def _set_up(self) -> sqlite3.Connection:
        with self._exclusive():
            with suppress(FileExistsError):  # private, since it holds the instance's key and webhook secrets
                os.close(os.open(self._path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
            connection = self._connect()
            try:
                sqlite_schema.stored_format(connection, self._path)
                connection.execute(f"PRAGMA page_size = {_PAGE_BYTES}")
                connection.execute("PRAGMA journal_mode = WAL")
                connection.execute("BEGIN IMMEDIATE")
                sqlite_schema.migrate(connection, self._path)
                connection.commit()
            except BaseException:
                connection.close()
                raise
            return connection

    def _connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(
            self._path, isolation_level=None, check_same_thread=False, timeout=LOCK_SECONDS, cached_statements=512
        )
        for setting in (
            "synchronous = FULL",
            "fullfsync = ON",  # without it, macOS syncs only as far as the drive's cache
            "temp_store = MEMORY",
            "secure_delete = OFF",  # it would slow every write, and `scrub` does more
            f"wal_autocheckpoint = {_WAL_PAGES}",
            f"journal_size_limit = {_WAL_LIMIT_BYTES // 2}",
        ):
            connection.execute(f"PRAGMA {setting}")
        return connection

    @contextmanager
    def _exclusive(self) -> Iterator[None]:
        if not self._lock.acquire(LOCK_SECONDS):
            raise Unavailable(
                f"Another process has held the write lock of {self._path} for {LOCK_SECONDS:.0f} s. "
                "Nothing was written. Look for a stopped or stuck process, then try again."
            )
        try:
            yield
        finally:
            self._lock.release()

    def _bound_wal(self) -> None:
        with suppress(sqlite3.Error, OSError):  # the commit has happened, so nothing here may report a failure
            size = os.path.getsize(f"{self._path}-wal")
            if size < _WAL_LIMIT_BYTES:
                self._wal_limit = _WAL_LIMIT_BYTES
            elif size > self._wal_limit:
                # If an outside reader never lets go, wait for it once in a while rather than at every commit.
                self._wal_limit = size + _WAL_LIMIT_BYTES // 4
                self._empty_wal(_READER_WAIT_MS)

    def _empty_wal(self, wait_ms: int) -> bool:
        self._writer.execute(f"PRAGMA busy_timeout = {wait_ms}")
        try:
            return not self._writer.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()[0][0]
        finally:
            self._writer.execute(f"PRAGMA busy_timeout = {int(LOCK_SECONDS * 1000)}")

    @contextmanager
    def _failing_as(self, what: str, remedy: str) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            corrupt = getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_CORRUPT
            failure: type[SubstrateError] = Corrupt if corrupt else Unavailable
            cause = getattr(error, "strerror", None) or error
            raise failure(f"The store {self._path} {what}: {cause}. {remedy}") from error
