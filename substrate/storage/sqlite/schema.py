"""The SQLite schema, as migrations. The format version is how many have been applied; a released one never changes."""

import sqlite3

from substrate.errors import Incompatible
from substrate.storage.database import Row, Sql, too_new

APPLICATION_ID = 0x53554253  # "SUBS"
BACKUP_ID = 0x5355424B  # "SUBK"

_FORMAT_1 = [
    # The truth. Its columns are the members of model.entries.Entry.
    """CREATE TABLE log (
        position INTEGER PRIMARY KEY, version INTEGER NOT NULL, entity TEXT NOT NULL, type TEXT NOT NULL,
        forked_from TEXT, target TEXT, target_type TEXT,
        recorded_at INTEGER NOT NULL, observed_at INTEGER NOT NULL, foreign_id TEXT,
        key_owner TEXT, idempotency_key TEXT, changed BLOB NOT NULL, chain BLOB NOT NULL,
        seal BLOB, header BLOB NOT NULL, salt BLOB, change BLOB, proof BLOB, body BLOB
    ) STRICT""",
    "CREATE UNIQUE INDEX log_by_version ON log (entity, version)",
    "CREATE INDEX log_by_type ON log (type, position)",
    "CREATE INDEX log_by_target ON log (target, position) WHERE target IS NOT NULL",
    "CREATE INDEX log_by_target_type ON log (target_type, position) WHERE target_type IS NOT NULL",
    "CREATE INDEX log_by_source ON log (forked_from) WHERE forked_from IS NOT NULL",
    "CREATE INDEX log_by_time ON log (type, observed_at, position)",
    "CREATE UNIQUE INDEX log_by_foreign_id ON log (foreign_id) WHERE foreign_id IS NOT NULL",
    "CREATE UNIQUE INDEX log_by_key ON log (key_owner, idempotency_key) WHERE idempotency_key IS NOT NULL",
    """CREATE TRIGGER log_keeps_rows BEFORE DELETE ON log
        BEGIN SELECT RAISE(ABORT, 'the log is append-only'); END""",
    """CREATE TRIGGER log_keeps_headers BEFORE UPDATE OF position, header, chain ON log
        BEGIN SELECT RAISE(ABORT, 'the log is append-only'); END""",
    # This instance's keys. The row with the highest first_position is the current one.
    """CREATE TABLE origins (
        first_position INTEGER PRIMARY KEY, origin TEXT NOT NULL, public_key BLOB NOT NULL, private_key BLOB NOT NULL
    ) STRICT""",
    # Derived from the log.
    """CREATE TABLE snapshots (
        entity TEXT PRIMARY KEY, type TEXT NOT NULL, position INTEGER NOT NULL, deleted INTEGER NOT NULL,
        fields BLOB NOT NULL, state BLOB NOT NULL
    ) STRICT""",
    "CREATE INDEX snapshots_by_update ON snapshots (type, position)",
    """CREATE TABLE past_snapshots (
        entity TEXT NOT NULL, version INTEGER NOT NULL, fields BLOB NOT NULL, state BLOB NOT NULL,
        PRIMARY KEY (entity, version)
    ) STRICT""",
    """CREATE TABLE links (
        source TEXT NOT NULL, target TEXT NOT NULL, relation TEXT NOT NULL, automatic INTEGER NOT NULL,
        present INTEGER NOT NULL, register BLOB, PRIMARY KEY (source, target, relation, automatic)
    ) STRICT, WITHOUT ROWID""",
    "CREATE INDEX links_by_target ON links (target, source, relation, automatic)",
    "CREATE TABLE erasures (entity TEXT PRIMARY KEY, position INTEGER NOT NULL, scrubbed INTEGER NOT NULL) STRICT",
    "CREATE INDEX erasures_to_scrub ON erasures (scrubbed) WHERE scrubbed = 0",
    "CREATE TABLE search_documents (id INTEGER PRIMARY KEY, entity TEXT NOT NULL UNIQUE, type TEXT NOT NULL) STRICT",
    "CREATE VIRTUAL TABLE search_words USING fts5 (words, tokenize = 'ascii')",
    "CREATE TABLE search_progress (position INTEGER PRIMARY KEY) STRICT",
    # Outside the log.
    """CREATE TABLE embeddings (
        entity TEXT PRIMARY KEY, type TEXT NOT NULL, model TEXT NOT NULL, version INTEGER NOT NULL, vector BLOB NOT NULL
    ) STRICT""",
    """CREATE TABLE cursors (
        owner TEXT NOT NULL, name TEXT NOT NULL, position INTEGER NOT NULL, updated_at INTEGER NOT NULL,
        PRIMARY KEY (owner, name)
    ) STRICT, WITHOUT ROWID""",
    "CREATE TABLE nonces (nonce BLOB PRIMARY KEY, expires_at INTEGER NOT NULL) STRICT, WITHOUT ROWID",
    "CREATE INDEX nonces_by_expiry ON nonces (expires_at)",
    """CREATE TABLE credentials (
        digest BLOB PRIMARY KEY, kind TEXT NOT NULL, subject TEXT NOT NULL, expires_at INTEGER
    ) STRICT, WITHOUT ROWID""",
    "CREATE INDEX credentials_by_subject ON credentials (subject)",
    """CREATE TABLE subscriptions (
        id TEXT PRIMARY KEY, owner TEXT NOT NULL, url TEXT NOT NULL, secret TEXT NOT NULL, types TEXT NOT NULL,
        entity TEXT, max_batch INTEGER NOT NULL, cursor INTEGER NOT NULL, previous INTEGER NOT NULL,
        epoch INTEGER NOT NULL, attempts INTEGER NOT NULL, failed INTEGER NOT NULL, created_at INTEGER NOT NULL
    ) STRICT""",
    """CREATE TABLE deliveries (
        subscription TEXT NOT NULL, attempt INTEGER NOT NULL, first_position INTEGER NOT NULL,
        last_position INTEGER NOT NULL, events INTEGER NOT NULL, ok INTEGER NOT NULL, status INTEGER, error TEXT,
        duration_ms INTEGER NOT NULL, attempted_at INTEGER NOT NULL, PRIMARY KEY (subscription, attempt)
    ) STRICT, WITHOUT ROWID""",
]

MIGRATIONS = [_FORMAT_1]


def stored_format(connection: sqlite3.Connection, path: str) -> int:
    """The file's format version, 0 if it is empty. Refuses what this version must not touch."""
    application, version, tables = connection.execute(
        "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema) "
        "FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if application == BACKUP_ID:
        raise Incompatible(
            f"{path} is a backup, and was left untouched. Make a store from it with `substrate restore FILE`."
        )
    if application != APPLICATION_ID and (application or version or tables):
        raise not_a_store(path)
    refuse_newer(version, path)
    return int(version)


def refuse_newer(version: int, path: str) -> None:
    if version > len(MIGRATIONS):
        raise too_new(path, version, len(MIGRATIONS))


def not_a_store(path: str) -> Incompatible:
    return Incompatible(f"{path} is not a Substrate store. It was left untouched. Name a store, or a new file.")


def seal(sql: Sql) -> Row | None:
    """Where the store was moved to, and whether that finished. Only a move makes this table."""
    if sql.one("SELECT 1 FROM sqlite_schema WHERE name = 'moved'"):
        return sql.one("SELECT address, finished FROM moved")
    return None


def where_it_went(store: str, address: str, finished: int) -> str:
    if finished:
        return f"{store} was moved to {address}. Use that address as the store."
    return f"{store} was being moved to {address}. Run the same `substrate move` again to finish."


def migrate(connection: sqlite3.Connection, path: str) -> None:
    """Bring the schema up to date, inside the caller's transaction: all of it happens or none."""
    for statements in MIGRATIONS[stored_format(connection, path) :]:
        for statement in statements:
            connection.execute(statement)
    connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")
    connection.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")
