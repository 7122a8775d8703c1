"""Moving a store from its SQLite file to another database. At no moment can both be written.

The file is sealed just before the copy is committed. If that commit fails, the seal is lifted. If nobody can tell how
it ended, the seal stays, and the same move, run again, finishes the job.
"""

from contextlib import suppress

from substrate.errors import Conflict, NotFound, SubstrateError, Unavailable
from substrate.model.records import Record
from substrate.storage.database import Database, Sql
from substrate.storage.maintenance import copying
from substrate.storage.sqlite import seal
from substrate.storage.sqlite.database import SqliteDatabase
from substrate.storage.tables import log, origins


class Moved(Record):
    """The store, as it now stands in the other database."""

    to: str
    origin: str
    position: int
    observations: int


def move(source: SqliteDatabase, target: Database, to: str) -> Moved:
    """`to` is the target's address without its password: it is saved in the file, and shown."""
    with source.read() as old:
        _check_movable(old, to)
    sealed = False
    try:
        with target.write() as new, source.write(sealed_too=True) as old:
            resuming = _check_movable(old, to)
            if not copying.holds_store(new):
                copying.copy(old, new)
            elif not resuming:
                raise Conflict(f"{to} holds a store, and a move never overwrites one. Name a new database.")
            elif not _arrived(old, new):
                raise Conflict(
                    f"Since this move was cut short, another store was made in {to}, and a move never overwrites one. "
                    "Stop what uses it, rename or drop that database, create it anew, and run the same command again."
                )
            count = copying.verified(new, "Nothing was moved, since the store does not verify.").observations
            moved = Moved(
                to=to, origin=origins.every(old)[-1].origin, position=log.last_position(old), observations=count
            )
            if not resuming:
                seal.add(old, to)
            sealed = True
    except SubstrateError as error:
        if not sealed:
            raise
        _settle(source, target, error)
    with suppress(Unavailable), source.write(sealed_too=True) as old:  # the move has happened either way
        seal.finish(old)
    return moved


def _check_movable(old: Sql, to: str) -> bool:
    """Refuse a file that cannot be moved. Returns whether this finishes a move that was cut short."""
    if not origins.every(old):
        raise NotFound("This file holds no store, so there is nothing to move. Name one with --store.")
    moved = seal.find(old)
    if moved and moved != (to, 0):
        raise Conflict(seal.where_it_went("This store", *moved))
    return moved is not None


def _arrived(old: Sql, new: Sql) -> bool:
    return origins.every(new) == origins.every(old) and log.last_position(new) >= log.last_position(old)


def _settle(source: SqliteDatabase, target: Database, error: SubstrateError) -> None:
    """Find out how a commit that reported failure ended. Returns if the copy arrived, and otherwise raises."""
    try:
        # Taking the write lock waits for a commit that is still under way.
        with target.write() as new, source.write(sealed_too=True) as old:
            if _arrived(old, new):
                return
            seal.remove(old)
    except Unavailable:
        raise Unavailable(
            f"The move was cut short at its last step, so the file takes no writes for now. Run the same command "
            f"again to finish it. {error}"
        ) from error
    raise Unavailable(f"Nothing was moved, and the file is still the store. {error}") from error
