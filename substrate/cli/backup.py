"""The commands that copy a whole store. They need the database itself, since a copy holds its key and secrets."""

import asyncio
import os
from contextlib import closing
from importlib.metadata import entry_points

import click

from substrate.cli import kit
from substrate.connection import connect
from substrate.errors import Invalid, SubstrateError
from substrate.model import names, times
from substrate.model.records import Writer
from substrate.storage.addresses import is_postgres, open_database, shown
from substrate.storage.maintenance import backup as backups
from substrate.storage.maintenance import moving
from substrate.storage.sqlite.database import SqliteDatabase

# Each is `async def (store) -> str | None`, and returns what the operator should be told, or None if it had nothing
# to do. It runs again if the command is repeated.
_AFTER_RESTORE = "substrate.after_restore"


@click.command(epilog=kit.examples("substrate backup monday.backup"))
@click.argument("file")
@kit.json_option
@kit.store_options
def backup(file: str, as_json: bool) -> None:
    """Write a verified copy of the store to a new FILE.

    The store stays in use meanwhile. The file holds the store's key and webhook secrets, so keep it private.
    """
    if file in ("", "-"):
        raise click.UsageError("Give the name of a new file for the backup.")
    with closing(open_database(_existing())) as database:
        made = backups.back_up(database, file)
    if as_json:
        kit.print_json(made)
    else:
        kit.say(f"Backed up to {kit.plain(file)}, and verified. {_extent(made.observations, made.position)}")


@click.command(
    epilog=kit.examples(
        "substrate restore monday.backup --store restored.db",
        "substrate restore monday.backup --store postgresql://substrate@localhost/restored",
    )
)
@click.argument("file")
@kit.json_option
@kit.store_options
def restore(file: str, as_json: bool) -> None:
    """Make a new store from a backup, in a new file or an empty database.

    It gets a new origin, and its positions jump forward. Whatever happened after the backup is undone, revocations
    and erasures included.
    """
    address, name = _direct(), kit.settings().writer
    writer = Writer(id=names.label(name or "local", "A writer's name"), tier="local")
    try:
        if is_postgres(address):
            with closing(open_database(address)) as database:
                made = backups.restore(file, database, writer)
        else:
            made = backups.restore_to_file(file, address, writer)
    except backups.AlreadyRestored as earlier:
        if not asyncio.run(_tell_packages(address, name)):
            raise
        _report(earlier.restored, "Finished an earlier restore, which was cut short after its copy.", as_json)
    else:
        _report(made, "Restored and verified.", as_json)
        asyncio.run(_tell_packages(address, name))


@click.command(epilog=kit.examples("substrate move --to postgresql://substrate@localhost/substrate"))
@click.option("--to", required=True, metavar="URL", help="An empty PostgreSQL database.")
@kit.json_option
@kit.store_options
def move(to: str, as_json: bool) -> None:
    """Move a SQLite store to PostgreSQL.

    Its origin, ids, positions, cursors, principals and subscriptions stay as they are. Writers wait during the move,
    and the file refuses them afterwards. If the move fails, the file is still the store.
    """
    if not is_postgres(to):
        raise Invalid("--to is not a PostgreSQL URL. Give one such as postgresql://user@host/database.")
    if is_postgres(address := _existing()):
        raise Invalid("Only a SQLite file can be moved. Name it with --store, or use `substrate backup` and `restore`.")
    with closing(SqliteDatabase(address)) as source, closing(open_database(to)) as target:
        moved = moving.move(source, target, shown(to))
    if as_json:
        kit.print_json(moved)
    else:
        kit.say(f"Moved to {kit.plain(moved.to)}, and verified. {_extent(moved.observations, moved.position)}")
    kit.note(f"{kit.plain(address)} now refuses writes. Restart servers and workers with the new address as --store.")


def _report(made: backups.Restored, outcome: str, as_json: bool) -> None:
    if as_json:
        kit.print_json(made)
    else:
        kit.say(f"{outcome} {_extent(made.backup.observations, made.backup.position)}")
        kit.say(f"The new origin is {made.origin}, and positions go on from {made.position}.")
    kit.note(
        f"Everything after {times.to_text(made.backup.taken_at)} is undone, revocations and erasures included. "
        "Revoke those principals and erase those entities again before you serve this store."
    )


async def _tell_packages(address: str, writer: str | None) -> bool:
    """Whether any had something to do."""
    acted = False
    for point in entry_points(group=_AFTER_RESTORE):
        try:
            async with connect(address, writer=writer) as store:
                if said := await point.load()(store):
                    kit.note(kit.plain(said))
                    acted = True
        except (SubstrateError, ImportError) as error:
            raise click.ClickException(f"The store is restored, but its step {point.name!r} failed: {error}") from None
    return acted


def _direct() -> str:
    if "://" in (address := kit.settings().store) and not is_postgres(address):
        raise Invalid("This needs the database itself, not a server. Give --store its file or its PostgreSQL URL.")
    return address


def _existing() -> str:
    if not is_postgres(address := _direct()) and not os.path.exists(os.path.expanduser(address)):
        raise kit.no_store(address)
    return address


def _extent(observations: int, position: int) -> str:
    return f"Observations: {observations:,}, through position {position}."
