import asyncio
import gzip
import re
import sqlite3
import sys
from contextlib import closing

import pytest

from substrate import Incompatible, Unavailable, connect
from substrate.storage.sqlite import schema
from substrate.storage.sqlite.database import SqliteDatabase
from tests.release.make_format_1 import STORED

OPENS = """
import sys
from substrate import connect_sync

with connect_sync(sys.argv[1]) as store:
    store.observe("t/1", {"text": "words"})
    store.search("words")
    store.verify()
    print(store.info().origin, "sqlite_utils" in sys.modules)
"""
FORMATS = range(1, len(schema.MIGRATIONS) + 1)

pytestmark = pytest.mark.sqlite_only


@pytest.fixture
def released(tmp_path):
    """A store that the first release wrote."""
    path = tmp_path / "released.db"
    path.write_bytes(gzip.decompress(STORED.read_bytes()))
    return path


def structure(path):
    """What SQLite enforces in a file, however its statements were spelled."""
    queries = [
        "SELECT * FROM pragma_user_version, pragma_application_id, pragma_page_size, pragma_journal_mode",
        "SELECT * FROM pragma_table_list",
        "SELECT t.name, c.* FROM pragma_table_list t, pragma_table_xinfo(t.name) c",
        "SELECT t.name, i.name, i.[unique], i.origin, c.* "
        "FROM pragma_table_list t, pragma_index_list(t.name) i, pragma_index_xinfo(i.name) c",
    ]
    with closing(sqlite3.connect(path)) as raw:
        found = {row for query in queries for row in raw.execute(query)}
        texts = raw.execute("SELECT sql FROM sqlite_schema WHERE sql NOTNULL").fetchall()
    # No pragma describes a trigger, a partial index's condition or a virtual table's options.
    return found | {" ".join(text.split()) for (text,) in texts if re.search("TRIGGER|WHERE|VIRTUAL", text)}


def changes_that_the_log_allows(path):
    changes = ["DELETE FROM log", "UPDATE log SET position = -position"]
    changes += [f"UPDATE log SET {column} = x'00'" for column in ("header", "chain")]
    allowed = []
    with closing(sqlite3.connect(path)) as raw:
        for change in changes:
            try:
                raw.execute(change)
                allowed.append(change)
            except sqlite3.IntegrityError as refusal:
                assert "append-only" in str(refusal)
            raw.rollback()
    return allowed


@pytest.mark.parametrize("format", FORMATS)
def test_a_new_store_has_the_structure_of_a_released_one_in_the_same_format(database, released, monkeypatch, format):
    monkeypatch.setattr(schema, "MIGRATIONS", schema.MIGRATIONS[:format])
    with closing(SqliteDatabase(database)), closing(SqliteDatabase(str(released))):
        assert structure(database) == structure(released)


@pytest.mark.parametrize("format", FORMATS)
def test_no_migration_has_changed_since_a_store_of_its_format_was_kept(database, tmp_path, monkeypatch, format):
    kept = STORED.parent.with_name(f"format_{format}") / STORED.name
    (tmp_path / "kept.db").write_bytes(gzip.decompress(kept.read_bytes()))
    monkeypatch.setattr(schema, "MIGRATIONS", schema.MIGRATIONS[:format])
    SqliteDatabase(database).close()
    assert structure(database) == structure(tmp_path / "kept.db"), f"See tests/release/make_format_{format}.py."


@pytest.mark.parametrize("format", FORMATS)
def test_the_logs_triggers_survive_every_migration(released, monkeypatch, format):
    monkeypatch.setattr(schema, "MIGRATIONS", schema.MIGRATIONS[:format])
    SqliteDatabase(str(released)).close()
    assert changes_that_the_log_allows(released) == []


async def test_an_old_sqlite_is_refused_by_its_version_and_no_file_is_made(database, tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 36, 0))
    monkeypatch.setattr(sqlite3, "sqlite_version", "3.36.0")
    with pytest.raises(Incompatible, match=r"SQLite 3\.36\.0.* needs 3\.37 or later"):
        await connect(database).__aenter__()
    assert list(tmp_path.iterdir()) == []


async def test_a_migration_that_loses_a_trigger_would_be_noticed(released, monkeypatch):
    monkeypatch.setattr(
        schema, "MIGRATIONS", [*schema.MIGRATIONS, lambda db: db.execute("DROP TRIGGER log_keeps_rows")]
    )
    async with connect(released):
        assert changes_that_the_log_allows(released) == ["DELETE FROM log"]


async def test_a_migration_happens_whole_or_not_at_all_and_matches_a_fresh_store(database, tmp_path, monkeypatch):
    def later(db):
        db.create_table("later", {"a": int}, pk="a", strict=True)
        db.table("log").add_column("later", str).create_index(["later"])

    async with connect(database) as store:
        await store.observe("t/1", fields={"a": 1})
    migrations = schema.MIGRATIONS
    before = structure(database)

    monkeypatch.setattr(schema, "MIGRATIONS", [*migrations, later, lambda db: db.execute("not sql")])
    with pytest.raises(Unavailable):
        await connect(database).__aenter__()
    assert structure(database) == before

    monkeypatch.setattr(schema, "MIGRATIONS", [*migrations, later])
    async with connect(database) as store, connect(tmp_path / "fresh.db"):
        assert (await store.get("t/1")).fields == {"a": 1}
    assert structure(database) == structure(tmp_path / "fresh.db") != before
    assert changes_that_the_log_allows(database) == []


async def test_processes_that_start_together_make_one_store_and_only_its_maker_loads_sqlite_utils(database, processes):
    starters = [processes.spawn(sys.executable, "-c", OPENS, database) for _ in range(3)]
    await asyncio.gather(*(starter.wait() for starter in starters))
    assert [(starter.code, starter.stderr) for starter in starters] == [(0, "")] * 3
    origins, loaded = zip(*(starter.stdout.split() for starter in starters), strict=True)
    assert len(set(origins)) == 1 and sorted(loaded) == ["False", "False", "True"]


async def test_opening_an_up_to_date_store_does_not_load_sqlite_utils(released, processes):
    async with connect(released):  # This brings it up to date.
        pass
    opener = await processes.spawn(sys.executable, "-c", OPENS, str(released)).wait()
    assert (opener.code, opener.stdout.split()[1:]) == (0, ["False"])
