"""Backups, and stores made from them. Each is whole and verified or does not exist, and nothing is overwritten.

A backup is a SQLite file with the store's tables, under another application id so that nothing opens it as a store:
two stores with one origin would give two observations one id. A restore takes a new origin for the same reason.
"""

import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from substrate.errors import Conflict, Incompatible, NotFound
from substrate.model import admission, times
from substrate.model.limits import StoreLimits
from substrate.model.records import Record, Writer
from substrate.model.times import Time
from substrate.model.writes import Write
from substrate.storage import copying, log, origins, sqlite_schema
from substrate.storage.append import Append, Batch
from substrate.storage.database import Database, Sql
from substrate.storage.engine import now_ms
from substrate.storage.sqlite import SqliteDatabase, Transaction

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


def back_up(database: Database, path: str) -> Backup:
    taken = f"{path} exists, and a backup never replaces a file. Choose another name."
    with copying.new_file(path, taken) as draft, closing(_connect(draft)) as file:
        file.execute("PRAGMA journal_mode = OFF")  # a draft that fails is thrown away
        file.execute("BEGIN")
        sqlite_schema.migrate(file, path)
        copy, taken_at = Transaction(file), now_ms()
        with database.read() as sql:
            if not origins.every(sql):
                raise NotFound("This database holds no store, so there is nothing to back up. Check its address.")
            fingerprint = copying.copy(sql, copy)
        count = copying.verified(copy, "No backup was made, since the store does not verify.").observations
        file.execute("CREATE TABLE backup (taken_at INTEGER NOT NULL, fingerprint TEXT NOT NULL) STRICT")
        file.execute("INSERT INTO backup VALUES (?, ?)", (taken_at, fingerprint))
        file.execute(f"PRAGMA application_id = {sqlite_schema.BACKUP_ID}")
        file.commit()
        return _describe(copy, count)


def restore_to_file(path: str, store: str, writer: Writer) -> Restored:
    taken = f"{store} exists, and a restore never overwrites a store. Name a new file with --store."
    # SQLite would replay a log that the lost file left behind into the new one.
    if not os.path.lexists(name := os.path.expanduser(store)) and os.path.lexists(f"{name}-wal"):
        raise Conflict(
            f"{store}-wal is left from an earlier store, and may hold its last writes. Nothing was restored. "
            f"Stop what uses it and move it and {store}-shm away, or name a new file with --store."
        )
    with copying.new_file(store, taken) as draft, closing(SqliteDatabase(draft)) as database:
        return restore(path, database, writer)


def restore(path: str, database: Database, writer: Writer) -> Restored:
    """Into an empty database, in one transaction."""
    with _opened(path) as source, database.write() as sql:
        if copying.holds_store(sql):
            raise Conflict("That database holds a store, and a restore never overwrites one. Name a new database.")
        copying.copy(source, sql)
        backup = _describe(source, sql.all("SELECT count(*) FROM log")[0][0])
        origin = origins.begin(sql, _position_now(backup))
        # The log reaches the new position at once, so that no cursor from the lost stretch is past its end.
        write = Write(entity=f"_restore/{origin.origin}", kind="restored", fields=backup.model_dump(mode="json"))
        request = Append(writer, admission.draft([write], StoreLimits(), internal=True))
        batch = Batch(sql, origin, StoreLimits(), now_ms(), [request])
        batch.append(request)
        batch.flush()
        copying.verified(sql, f"Nothing was restored, since {path} does not verify.")
    return Restored(origin=origin.origin, position=origin.first_position, backup=backup)


def _position_now(backup: Backup) -> int:
    """No store makes a million observations a second, so the lost one never came as far as the clock."""
    now = time.time_ns() // 1000
    if now <= max(backup.position, times.to_ms(backup.taken_at) * 1000):
        raise Conflict(
            f"This machine's clock is behind the backup, taken at {times.to_text(backup.taken_at)}, so positions "
            "could be used twice. Nothing was restored. Set the clock, then try again."
        )
    return now


def _describe(sql: Sql, observations: int) -> Backup:
    taken_at = times.from_ms(sql.all("SELECT taken_at FROM backup")[0][0])
    origin, position = origins.every(sql)[-1].origin, log.last_position(sql)
    return Backup(origin=origin, position=position, observations=observations, taken_at=taken_at)


@contextmanager
def _opened(path: str) -> Iterator[Sql]:
    file = Path(path).expanduser().absolute()
    if not file.is_file():
        raise NotFound(f"There is no file {path}. Name one that `substrate backup` made.")
    if not os.access(file, os.R_OK):
        raise Conflict(f"You may not read {path}. Run the restore as the user who owns it.")
    try:
        connection = _connect(f"{file.as_uri()}?immutable=1", uri=True)
    except sqlite3.Error as error:
        raise Incompatible(f"{path} cannot be opened: {error}. {_ANOTHER}") from None
    with closing(connection):
        _check(sql := Transaction(connection), path)
        yield sql


def _check(sql: Sql, path: str) -> None:
    try:
        [(application,)], [(version,)] = sql.all("PRAGMA application_id"), sql.all("PRAGMA user_version")
        if application != sqlite_schema.BACKUP_ID:
            what = "is a store, not a backup" if application == sqlite_schema.APPLICATION_ID else "is not a backup"
            raise Incompatible(f"{path} {what}. Make one with `substrate backup FILE`.")
        sqlite_schema.refuse_newer(version, path)
        if sql.all("SELECT fingerprint FROM backup") != [(copying.fingerprint(sql),)]:
            raise Incompatible(f"{path} is damaged: it does not match its checksum. {_ANOTHER}")
    except (sqlite3.Error, TypeError) as error:
        raise Incompatible(f"{path} is damaged, or is not a backup: {error}. {_ANOTHER}") from None


def _connect(name: str, *, uri: bool = False) -> sqlite3.Connection:
    return sqlite3.connect(name, isolation_level=None, check_same_thread=False, uri=uri)
