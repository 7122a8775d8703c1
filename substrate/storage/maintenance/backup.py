"""Backups, and stores made from them. Each is whole and verified or does not exist, and nothing is overwritten.

A backup is a SQLite file with the store's tables, under another application id so that nothing opens it as a store:
two stores with one origin would give two observations one id. A restore takes a new origin for the same reason.
Its bodies are not compressed, so that any SQLite tool can read them.
A backup in an older format is migrated on a temporary copy, and is itself never written to.
"""

import os
import sqlite3
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from substrate import files
from substrate.errors import Conflict, Incompatible, NotFound, Unavailable
from substrate.model import admission, times
from substrate.model.limits import StoreLimits
from substrate.model.records import Record, Writer
from substrate.model.times import Time
from substrate.model.writes import Write
from substrate.storage.clock import now_ms
from substrate.storage.commit.append import Append, Batch
from substrate.storage.database import Database, Sql
from substrate.storage.maintenance import copying
from substrate.storage.sqlite import schema as sqlite_schema
from substrate.storage.sqlite.database import SqliteDatabase, Transaction
from substrate.storage.tables import log, origins

_ANOTHER = "Nothing was restored. Use another backup."


class Backup(Record):
    """What a backup holds."""

    origin: str
    position: int
    observations: int
    taken_at: Time


class Restored(Record):
    """A new store, and the backup that it was made from."""

    origin: str
    position: int
    backup: Backup


class AlreadyRestored(Conflict):
    """The store in the way was made from this very backup, perhaps by a command that was then cut short."""

    def __init__(self, path: str, restored: Restored) -> None:
        super().__init__(
            f"That store was already restored from {path}, and a restore never overwrites one. "
            "Use it as it is, or name a new one with --store."
        )
        self.restored = restored


def back_up(database: Database, path: str) -> Backup:
    taken = f"{path} exists, and a backup never replaces a file. Choose another name."
    with _new_file(path, taken) as draft, closing(_connect(draft)) as file:
        file.execute("PRAGMA journal_mode = OFF")  # a draft that fails is thrown away
        file.execute("BEGIN")
        sqlite_schema.migrate(file, path)
        copy, taken_at = Transaction(file), now_ms()
        with database.read() as sql:
            if not origins.every(sql):
                raise NotFound("This database holds no store, so there is nothing to back up. Check its address.")
            fingerprint = copying.copy(sql, copy, plain=True)
        copying.verified(copy, "No backup was made, since the store does not verify.")
        file.execute("CREATE TABLE backup (taken_at INTEGER NOT NULL, fingerprint TEXT NOT NULL) STRICT")
        file.execute("INSERT INTO backup VALUES (?, ?)", (taken_at, fingerprint))
        file.execute(f"PRAGMA application_id = {sqlite_schema.BACKUP_ID}")
        file.commit()
        return _describe(copy)


def restore_to_file(path: str, store: str, writer: Writer) -> Restored:
    taken = f"{store} exists, and a restore never overwrites a store. Name a new file with --store."
    if os.path.isfile(name := os.path.expanduser(store)):
        with suppress(sqlite3.Error, Incompatible), closing(_untouched(Path(name))) as file:
            if sqlite_schema.stored_format(file, store) == len(sqlite_schema.MIGRATIONS):
                with _opened(path) as source:
                    _refuse_repeat(source, Transaction(file), path)
    elif os.path.lexists(f"{name}-wal"):  # SQLite would replay what the lost file left behind into the new one
        raise Conflict(
            f"{store}-wal is left from an earlier store, and may hold its last writes. Nothing was restored. "
            f"Stop what uses it and move it and {store}-shm away, or name a new file with --store."
        )
    with _new_file(store, taken) as draft, closing(SqliteDatabase(draft)) as database:
        return restore(path, database, writer)


def restore(path: str, database: Database, writer: Writer) -> Restored:
    """Restore a backup into an empty database, in one transaction."""
    with _opened(path) as source, database.write() as sql:
        if copying.holds_store(sql):
            _refuse_repeat(source, sql, path)
            raise Conflict("That database holds a store, and a restore never overwrites one. Name a new database.")
        copying.copy(source, sql)
        backup = _describe(source)
        origin = origins.begin(sql, _position_now(backup))
        # The log reaches the new position at once, so that no cursor from the lost stretch is past its end.
        write = Write(entity=f"_restore/{origin.origin}", kind="restored", fields=backup.model_dump(mode="json"))
        request = Append(writer, admission.draft([write], StoreLimits(), internal=True))
        batch = Batch(sql, origin, StoreLimits(), now_ms(), [request])
        batch.append(request)
        batch.flush()
        copying.verified(sql, f"Nothing was restored, since {path} does not verify.")
    return Restored(origin=origin.origin, position=origin.first_position, backup=backup)


def _refuse_repeat(source: Sql, target: Sql, path: str) -> None:
    if (known := origins.every(target))[:-1] != origins.every(source):
        return
    backup, new = _describe(source), known[-1]
    [(copied,)] = target.all("SELECT coalesce(max(position), 0) FROM log WHERE position < ?", new.first_position)
    if copied == backup.position:
        raise AlreadyRestored(path, Restored(origin=new.origin, position=new.first_position, backup=backup))


def _position_now(backup: Backup) -> int:
    """The first position after a restore: the time in microseconds, which no lost store's log can have reached."""
    now = time.time_ns() // 1000
    if now <= max(backup.position, times.to_ms(backup.taken_at) * 1000):
        raise Conflict(
            f"This machine's clock is behind the backup, taken at {times.to_text(backup.taken_at)}, so positions "
            "could be used twice. Nothing was restored. Set the clock, then try again."
        )
    return now


def _describe(sql: Sql) -> Backup:
    [(observations,)] = sql.all("SELECT count(*) FROM log")
    taken_at = times.from_ms(sql.all("SELECT taken_at FROM backup")[0][0])
    origin, position = origins.every(sql)[-1].origin, log.last_position(sql)
    return Backup(origin=origin, position=position, observations=observations, taken_at=taken_at)


@contextmanager
def _opened(path: str) -> Iterator[Sql]:
    """The backup's tables, checked, in the current format."""
    sqlite_schema.check_library()
    file = Path(path).expanduser()
    if not file.is_file():
        raise NotFound(f"There is no file at {path}. Name one that `substrate backup` made.")
    if not os.access(file, os.R_OK):
        raise Conflict(f"You may not read {path}. Run the restore as the user who owns it.")
    try:
        connection = _untouched(file)
    except sqlite3.Error as error:
        raise Incompatible(f"{path} cannot be opened: {error}. {_ANOTHER}") from None
    with closing(connection):
        if _checked_format(Transaction(connection), path) == len(sqlite_schema.MIGRATIONS):
            yield Transaction(connection)
        else:
            with closing(_connect("")) as copy:  # The file has no name, so even a kill leaves no secrets behind.
                _migrate(connection, copy, path)
                yield Transaction(copy)


def _migrate(backup: sqlite3.Connection, copy: sqlite3.Connection, path: str) -> None:
    try:
        backup.backup(copy)
        copy.execute(f"PRAGMA application_id = {sqlite_schema.APPLICATION_ID}")
        copy.execute("BEGIN")
        sqlite_schema.migrate(copy, path)
        copy.commit()
    except sqlite3.Error as error:
        raise Unavailable(
            f"{path} is in an older format, and a temporary copy of it could not be migrated: {error}. "
            "Nothing was restored. Set TMPDIR to a folder with room for it, then try again."
        ) from error


def _checked_format(sql: Sql, path: str) -> int:
    try:
        [(application,)], [(version,)] = sql.all("PRAGMA application_id"), sql.all("PRAGMA user_version")
        if application != sqlite_schema.BACKUP_ID:
            what = "is a store, not a backup" if application == sqlite_schema.APPLICATION_ID else "is not a backup"
            raise Incompatible(f"{path} {what}. Make one with `substrate backup FILE`.")
        sqlite_schema.refuse_newer(version, path)
        if sql.all("SELECT fingerprint FROM backup") != [(copying.fingerprint(sql, version),)]:
            raise Incompatible(f"{path} is damaged: it does not match its checksum. {_ANOTHER}")
    except (sqlite3.Error, TypeError) as error:
        raise Incompatible(f"{path} is damaged, or is not a backup: {error}. {_ANOTHER}") from None
    return int(version)


@contextmanager
def _new_file(path: str, taken: str) -> Iterator[str]:
    """A private draft that becomes `path` if the block ends without an error. Refuses with `taken` if it exists."""
    target = Path(os.path.abspath(os.path.expanduser(path)))
    if os.path.lexists(target):
        raise Conflict(taken)
    try:
        with tempfile.TemporaryDirectory(prefix=".substrate-draft-", dir=target.parent) as folder:
            draft = os.path.join(folder, "draft")
            os.close(os.open(draft, os.O_CREAT | os.O_WRONLY, 0o600))
            yield draft
            files.publish(Path(draft), target, overwrite=False)
    except FileExistsError:
        raise Conflict(taken) from None
    except (OSError, sqlite3.Error) as error:
        cause = getattr(error, "strerror", None) or error
        raise Unavailable(f"{path} cannot be written: {cause}. Check its folder, and the disk's space.") from error


def _untouched(file: Path) -> sqlite3.Connection:
    """Open a file for reading, without migrating it, locking it or creating other files beside it."""
    return _connect(f"{file.absolute().as_uri()}?immutable=1", uri=True)


def _connect(name: str, *, uri: bool = False) -> sqlite3.Connection:
    return sqlite3.connect(name, isolation_level=None, check_same_thread=False, uri=uri)
