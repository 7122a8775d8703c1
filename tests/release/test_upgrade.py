"""Upgrading stores that the released code has just made, and that it still has open."""

import json
import signal
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from substrate import TooLarge, connect
from substrate.storage import upgrading
from tests.release.make_format_1 import DUMP, STORED
from tests.release.test_formats import unpack
from tests.support.backups import restore
from tests.support.postgres import sql
from tests.support.processes import TOKEN, free_port
from tests.support.tampering import tamper
from tests.support.waiting import until

HOLDING_OPEN, UPGRADING = (Path(__file__).with_name(name) for name in ("holding_open.py", "upgrading.py"))


@pytest.fixture(params=["sqlite", "postgres"])
def address(request, tmp_path):
    return request.getfixturevalue("postgres") if request.param == "postgres" else str(tmp_path / "old.db")


class Old:
    """The released process, and what it wrote down."""

    def __init__(self, process, folder):
        self.process, self.folder = process, folder
        self.facts = json.loads((folder / "facts.json").read_text())

    async def tries_again(self):
        (self.folder / "go").touch()
        await self.process.wait()
        assert self.process.code == 0, self.process.stderr
        return self.process.json()


@pytest.fixture
async def old(released, address):
    process = released.spawn(sys.executable, HOLDING_OPEN, address)
    await until(lambda: (released.folder / "facts.json").exists() or process.code is not None)
    assert process.code is None, process.stderr
    return Old(process, released.folder)


@pytest.fixture
def kept(address):
    """The store that is kept in format_1/."""
    if "://" in address:
        sql(address, DUMP.read_text(encoding="utf-8"))
    else:
        unpack(STORED, address)
    return address


async def assert_whole(store, facts):
    assert (await store.verify(facts["head"])).ok
    replicas = [each.model_dump() for each in (await store.replicas(limit=1000)).items]
    assert replicas[: len(facts["replicas"])] == facts["replicas"]
    for saved in facts["snapshots"]:
        now = (await store.get(saved["entity"])).model_dump(mode="json")
        assert {name: now[name] for name in saved} | {"updated_at": None} == saved | {"updated_at": None}

    async def is_ahead(entity, **point):
        return (await store.get(entity, **point)).updated_at > datetime.now(UTC) + timedelta(days=1)

    assert await is_ahead("task/ahead") and await is_ahead("task/own", version=1)
    for entity in ("task/own", "task/both"):
        assert not await is_ahead(entity) and not await is_ahead(entity, version=64)


async def test_a_released_store_opens_whole_and_the_release_is_then_refused(old, address, monkeypatch):
    monkeypatch.setattr(upgrading, "_ROWS_A_PAGE", 1)
    async with connect(address) as store:
        await assert_whole(store, old.facts)
        await store.observe("wide/1", {"name1": 1, "new": 2})
        await store.observe("wide/1", unset=["name1", "new"])
        with pytest.raises(TooLarge):
            await store.observe("wide/1", unset=[f"more{n}" for n in range(8000)])
        position = (await store.observe("task/long", body="more words " * 1000)).position

        outcomes = await old.tries_again()

        assert (await store.info()).position == position and (await store.verify()).ok
    for attempt in ("write", "open"):
        assert "is in format 2, and this Substrate knows formats up to 1" in outcomes[attempt]
        assert "Upgrade Substrate" in outcomes[attempt]
    assert outcomes["read"].startswith("unavailable"), "It must not take a compressed body for none."


async def test_a_released_backup_is_restored_to_either_database(old, tmp_path, postgres_server, postgres):
    for target in (tmp_path / "new.db", postgres_server.create()):
        await restore(old.folder / "backup", target)
        async with connect(target) as store:
            await assert_whole(store, old.facts)


async def test_a_kill_during_the_upgrade_leaves_the_store_as_it_was(old, address, processes):
    for moment in ("rows", "commit"):
        killed = await processes.spawn(sys.executable, UPGRADING, moment, "verify", "--store", address).wait()
        assert killed.code == -signal.SIGKILL, killed.stderr

    assert await old.tries_again() == {"write": "done", "read": "done", "open": "done", "verify": True}
    async with connect(address) as store:
        await assert_whole(store, old.facts)
        assert (await store.get("task/late")).version == 1


async def test_a_damaged_snapshot_does_not_stop_the_upgrade_and_is_mended_after_it(kept):
    tamper(kept, "UPDATE snapshots SET state = CAST('[1' AS BLOB) WHERE entity = 'task/1'")
    async with connect(kept) as store:
        assert "rebuild" in (await store.verify()).problem
        assert (await store.rebuild()).repaired == 1
        assert (await store.verify()).ok


async def test_a_small_upgrade_says_nothing(kept, caplog):
    async with connect(kept):
        assert not [record for record in caplog.records if record.name == upgrading.__name__]


async def test_a_large_upgrade_shows_its_progress_in_the_terminal(kept, processes):
    done = await processes.spawn(sys.executable, UPGRADING, "never", "get", "task/1", "--json", "--store", kept).wait()
    assert done.code == 0 and done.json()["entity"] == "task/1", done.stderr
    assert done.stderr.startswith("Upgrading the store to format 2.") and " snapshots.\n" in done.stderr


async def test_a_large_upgrade_shows_its_progress_in_the_servers_log(tmp_path, processes):
    options = ["--store", unpack(STORED, tmp_path / "old.db"), "--port", free_port(), "--token", TOKEN]
    server = processes.spawn(sys.executable, UPGRADING, "never", "serve", *options)
    await until(lambda: "Serving" in server.stdout)
    assert any(json.loads(line)["message"].endswith(" snapshots.") for line in server.stderr.splitlines())


async def test_an_upgraded_postgres_has_the_structure_of_a_new_one(postgres, postgres_server):
    queries = [
        "SELECT relname, relkind, relpersistence, reloptions FROM pg_class c WHERE {ours}",
        "SELECT relname, attname, atttypid, attcollation, attnotnull, attstattarget, attstorage, attidentity, "
        "rank() OVER (PARTITION BY relname ORDER BY attnum) FROM pg_attribute JOIN pg_class c ON c.oid = attrelid "
        "WHERE {ours} AND NOT attisdropped",
        "SELECT pg_get_indexdef(c.oid) FROM pg_class c WHERE {ours} AND relkind = 'i'",
        "SELECT pg_get_triggerdef(t.oid) FROM pg_trigger t JOIN pg_class c ON c.oid = tgrelid WHERE {ours}",
        "SELECT version FROM store_format",
    ]
    sql(postgres, DUMP.read_text(encoding="utf-8"))
    async with connect(postgres), connect(new := postgres_server.create()):
        for query in queries:
            query = query.format(ours="c.relnamespace = 'substrate'::regnamespace")
            assert sorted(sql(postgres, query)) == sorted(sql(new, query)) != []
    assert sql(postgres, "SELECT relpersistence FROM pg_class WHERE relname = 'drafts'") == [("u",)]
