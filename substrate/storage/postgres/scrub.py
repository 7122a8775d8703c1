"""Removing erased rows from PostgreSQL's tables and indexes, by writing them anew. Its WAL cannot be scrubbed."""

import time

import psycopg

from substrate.storage.postgres.schema import PAYLOADS
from substrate.storage.postgres.session import Session

WAIT_SECONDS = 10.0
# A rewrite keeps every row that an open transaction or a standby could still ask for.
_HELD_BACK = """
    SELECT pg_snapshot_xmin(pg_current_snapshot()) < '{horizon}'::xid8 OR EXISTS (
        SELECT FROM (
            SELECT backend_xmin FROM pg_stat_activity
            WHERE (datname = current_database() OR datname IS NULL) AND pid != pg_backend_pid()
                AND backend_type IS DISTINCT FROM 'autovacuum worker'
            UNION ALL SELECT xmin FROM pg_replication_slots
        ) AS readers (oldest) WHERE age(oldest) > age('{horizon}'::xid8::xid)
    )
"""
_CLOSED_TABLES = """
    SELECT DISTINCT relation::regclass::text FROM pg_locks JOIN pg_class ON oid = relation
    WHERE mode = 'AccessExclusiveLock' AND relkind = 'r' AND relnamespace = current_schema()::regnamespace
        AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
"""
_PAUSE_SECONDS = 0.02


def take_turn(session: Session, *key: int) -> None:
    """Wait for another node's scrub to end. The turn lasts until the session is closed."""
    # A statement that waited for the lock would keep a snapshot open, and so hold that other scrub back.
    while not session.script(f"SELECT pg_try_advisory_lock{key}")[0][0]:
        time.sleep(_PAUSE_SECONDS)


def wait_for_tables(session: Session) -> None:
    """Inside a transaction, wait for the tables that a rewrite has locked or is about to lock."""
    if tables := [table for (table,) in session.script(_CLOSED_TABLES)]:
        session.script(f"LOCK TABLE {', '.join(tables)} IN ACCESS SHARE MODE")
    else:  # The lock has just gone, or it is on something else, such as an index.
        time.sleep(_PAUSE_SECONDS)


def rewrite(session: Session) -> None:
    """Afterwards, no table or index holds what had been erased before the call."""
    session.script(f"SET lock_timeout = {round(WAIT_SECONDS * 1000)}")
    [(horizon,)] = session.script("SELECT pg_snapshot_xmax(pg_current_snapshot())::text")
    deadline = time.monotonic() + WAIT_SECONDS
    while session.script(_HELD_BACK.format(horizon=horizon))[0][0]:
        if time.monotonic() > deadline:
            raise psycopg.OperationalError("an older transaction or a standby is holding on to the rows")
        time.sleep(_PAUSE_SECONDS)
    for table in PAYLOADS:
        file = f"SELECT pg_relation_filenode('{table}')"
        before = session.script(file)
        session.script(f"VACUUM FULL {table}")
        if session.script(file) == before:  # PostgreSQL skips another role's table with only a warning
            raise psycopg.OperationalError(f"this role does not own the table {table}")
