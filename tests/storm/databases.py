"""PostgreSQL under the storm: a server for each side, and the faults that fit it."""

import asyncio
import shutil
import sqlite3
from contextlib import closing, contextmanager

from tests.storm.evidence import COLUMNS
from tests.support.postgres import Cluster, sql

_CUT = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'substrate'"


@contextmanager
def server(folder, side):
    """A server with one empty database, whose URL is `.store`. Its log outlives it, in `folder`."""
    with Cluster() as cluster:
        cluster.store = cluster.create()
        try:
            yield cluster
        finally:
            shutil.copy(cluster.folder / "log", folder / ".logs" / f"postgres-{side}")


def copy_out(cluster, path):
    """Copy the rows that the checker reads into a SQLite file, which outlives the server."""
    with closing(sqlite3.connect(path)) as file, file:
        for table, columns in COLUMNS.items():
            file.execute(f"CREATE TABLE {table} ({columns})")
            marks = ", ".join("?" for _ in columns.split(","))
            file.executemany(
                f"INSERT INTO {table} VALUES ({marks})", sql(cluster.store, f"SELECT {columns} FROM {table}")
            )


async def crash(stage, target, seconds):
    """The server stops without a checkpoint, and recovers from its write-ahead log."""
    cluster, felt = await _aim(stage, target, "The store")
    await asyncio.to_thread(cluster.crash)
    await stage.until(felt)
    await asyncio.sleep(seconds / 2)
    await asyncio.to_thread(cluster.start)
    return True


async def cut(stage, target, seconds):
    """Every connection is ended, again and again, until that catches a writer in the middle of a transaction."""
    cluster, felt = await _aim(stage, target, "The store")
    await _cut_until(stage, cluster, _CUT, felt)
    return True


async def doubt(stage, target, seconds):
    """Commits wait for a standby that does not exist, and are cut there: saved, but never confirmed."""
    cluster, felt = await _aim(stage, target, "may or may not be saved")
    await _configure(cluster, "SET synchronous_standby_names = 'absent'")
    await _cut_until(stage, cluster, f"{_CUT} AND wait_event = 'SyncRep'", felt)
    await _configure(cluster, "RESET synchronous_standby_names")
    return True


async def refuse(stage, target, seconds):
    """The server turns read-only, as a managed one does when its disk is full."""
    cluster, felt = await _aim(stage, target, "read-only")
    await _configure(cluster, "SET default_transaction_read_only = on")
    await stage.until(felt)
    await asyncio.sleep(seconds / 2)
    await _configure(cluster, "RESET default_transaction_read_only")
    return True


async def _aim(stage, target, words):
    """The server, and a test of whether one of its writers has been refused in these words since."""
    side = target.removeprefix("database-")
    await stage.at_work(f"server-{side}")
    await stage.at_work(f"writer-{side}")
    before = stage.refusals(f"writer-{side}*", words)
    return stage.clusters[side], lambda: stage.refusals(f"writer-{side}*", words) > before


async def _cut_until(stage, cluster, statement, felt):
    async def cut_and_felt():
        await asyncio.to_thread(sql, cluster.store, statement)
        return felt()

    await stage.until(cut_and_felt)


async def _configure(cluster, change):
    for statement in (f"ALTER SYSTEM {change}", "SELECT pg_reload_conf()"):
        await asyncio.to_thread(sql, cluster.store, statement)


FAULTS = {"crash": crash, "cut": cut, "doubt": doubt, "refuse": refuse}
