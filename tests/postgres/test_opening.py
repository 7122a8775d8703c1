import asyncio
import sqlite3
import sys
import traceback
from contextlib import closing

import pytest

from substrate import Incompatible, Invalid, SubstrateError, connect
from substrate.storage.postgres import schema as postgres_schema
from substrate.storage.sqlite import schema as sqlite_schema
from tests.support.postgres import PASSWORD, sql
from tests.support.waiting import until


async def test_both_schemas_have_the_same_tables_columns_and_indexes(postgres):
    def shared(rows):
        return {row for row in rows if not row[0].startswith(("search_documents", "search_words", "store_format"))}

    with closing(sqlite3.connect(":memory:")) as lite:
        sqlite_schema.migrate(lite, ":memory:")
        columns = lite.execute(
            'SELECT t.name, c.name, c.type, c."notnull" OR c.pk FROM sqlite_schema t, pragma_table_info(t.name) c '
            "WHERE t.type = 'table'"
        ).fetchall()
        indexes = lite.execute(
            "SELECT tbl_name, name FROM sqlite_schema WHERE type = 'index' AND sql NOTNULL"
        ).fetchall()
    async with connect(postgres):
        there = sql(
            postgres,
            "SELECT table_name, column_name, concat(data_type, collation_name), is_nullable = 'NO' "
            "FROM information_schema.columns WHERE table_schema = 'substrate'",
        )
    types = {"bigint": "INTEGER", "bytea": "BLOB", "textC": "TEXT"}
    named = "SELECT tablename, indexname FROM pg_indexes WHERE schemaname = 'substrate' AND indexname !~ '_pkey$'"

    assert shared((table, name, types[type], needed) for table, name, type, needed in there) == shared(columns)
    assert shared(sql(postgres, named)) == shared(indexes)
    assert len(postgres_schema.MIGRATIONS) == len(sqlite_schema.MIGRATIONS)


async def test_many_that_open_an_empty_database_at_once_make_one_store(postgres):
    stores = await asyncio.gather(*(connect(postgres).__aenter__() for _ in range(6)))
    origins = {(await store.info()).origin for store in stores}
    await asyncio.gather(*(store.__aexit__(None, None, None) for store in stores))

    assert len(origins) == 1


async def test_a_newer_format_is_refused_untouched_even_by_a_store_that_is_open(postgres):
    async with connect(postgres) as store:
        sql(postgres, "UPDATE store_format SET version = 99")
        with pytest.raises(Incompatible, match="format 99"):
            await store.observe("task/1")
    with pytest.raises(Incompatible, match="Upgrade"):
        await connect(postgres).__aenter__()

    assert sql(postgres, "SELECT version, (SELECT count(*) FROM log) FROM store_format") == [(99, 0)]


async def test_a_migration_happens_whole_or_not_at_all(postgres, monkeypatch):
    released, step = postgres_schema.MIGRATIONS, "CREATE TABLE later (a TEXT)"
    found = "SELECT version, to_regclass('later') IS NOT NULL FROM store_format"
    async with connect(postgres):
        pass
    monkeypatch.setattr(postgres_schema, "MIGRATIONS", [*released, [step], ["not sql"]])
    with pytest.raises(SubstrateError, match="cannot be opened"):
        await connect(postgres).__aenter__()
    assert sql(postgres, found) == [(len(released), False)]

    monkeypatch.setattr(postgres_schema, "MIGRATIONS", [*released, [step]])
    async with connect(postgres):
        assert sql(postgres, found) == [(len(released) + 1, True)]


async def test_other_peoples_tables_are_left_alone(postgres, postgres_server):
    sql(postgres, "CREATE TABLE public.log AS SELECT 'theirs' AS line")
    async with connect(postgres) as store:
        await store.observe("task/1")
    assert sql(postgres, "SELECT * FROM public.log") == [("theirs",)]

    sql(taken := postgres_server.create(), "CREATE SCHEMA substrate; CREATE TABLE substrate.soil (depth int)")
    ascii_only = postgres_server.create("TEMPLATE template0 ENCODING SQL_ASCII")
    for url, cause in ((taken, "not a Substrate store"), (ascii_only, "UTF8")):
        with pytest.raises(Incompatible, match=cause):
            await connect(url).__aenter__()


async def test_a_role_needs_only_to_own_the_schema(postgres):
    sql(postgres, "CREATE ROLE modest LOGIN PASSWORD 'p@ss/word'; CREATE SCHEMA substrate AUTHORIZATION modest")
    async with connect(postgres.replace(f"tests:{PASSWORD}", "modest:p%40ss%2Fword")) as store:
        await store.observe("task/1", {"title": "Mend it"})
        assert len((await store.search("mend")).items) == 1
        await store.erase("task/1")
        assert (await store.verify()).ok


async def test_commits_are_synchronous_whatever_the_url_asks(postgres):
    async with connect(f"{postgres}?options=-c%20synchronous_commit%3Doff") as store:
        setting = "SELECT current_setting('synchronous_commit')"
        assert await store.engine.read(lambda sql: sql.one(setting)) == ("off",)
        assert await store.engine.write(lambda sql: sql.one(setting)) == ("on",)


@pytest.mark.parametrize("statement", ["DELETE FROM log", "TRUNCATE log", "UPDATE log SET chain = ''"])
async def test_the_log_refuses_changes(postgres, statement):
    async with connect(postgres) as store:
        await store.observe("task/1")
    with pytest.raises(Exception, match="append-only"):
        sql(postgres, statement)


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://tests:hunter2@{place}/postgres",
        "postgres://tests@{place}/postgres?password=hunter2",
        "postgresql://tests:%zzhunter2@{place}/postgres",
        "postgresql://tests:a@hunter2@{place}/postgres",
        "postgresql://tests:hunter2/a@{place}/postgres",
        "postgresql://tests:hunter2@{place}/postgres?no_such=hunter2",
        "postgresql+psycopg://tests:hunter2@{place}/postgres",
    ],
)
async def test_a_refusal_never_shows_the_password(postgres_server, url):
    with pytest.raises(SubstrateError) as refusal:
        await connect(url.format(place=f"127.0.0.1:{postgres_server.port}")).__aenter__()

    assert "hunter2" not in "".join(traceback.format_exception(refusal.value))


async def test_without_the_extra_the_error_says_what_to_install(postgres, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(Invalid, match=r"\[postgres\]"):
        patch.setitem(sys.modules, "psycopg", None)
        await connect(postgres).__aenter__()


async def test_serve_keeps_a_token_of_its_own_and_never_prints_the_password(postgres, processes, tmp_path):
    server = processes.start("serve", "--store", postgres, "--port", 0, "--log-level", "debug")
    await until(lambda: "curl" in server.stdout or server.code is not None)
    url = server.stdout.partition(" at ")[2].partition(". ")[0]
    written = await processes.run("observe", "task/1", "status=open", "--store", url)
    await server.terminate()

    [token] = (tmp_path / ".state/substrate/tokens").iterdir()
    assert (written.code, server.code, token.stat().st_mode & 0o077) == (0, 0, 0)
    assert PASSWORD not in server.stdout + server.stderr + str(list(tmp_path.rglob("*")))
