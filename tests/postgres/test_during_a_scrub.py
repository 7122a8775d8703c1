import asyncio
from contextlib import asynccontextmanager

import httpx
import pytest

from substrate import connect
from substrate.storage.postgres import scrub
from tests.support.postgres import session, sql
from tests.support.serving import serving
from tests.support.waiting import PATIENCE_SECONDS, until

WAITING = "SELECT query FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'relation'"


@asynccontextmanager
async def scrub_stopped_at(table, store, url, monkeypatch):
    """The rewrite waits for its lock on the table, which closes the table to readers just as holding the lock does."""
    monkeypatch.setattr(scrub, "WAIT_SECONDS", PATIENCE_SECONDS)
    with session(url) as other:
        other.execute(f"BEGIN; LOCK TABLE {table} IN ACCESS SHARE MODE")
        scrubbing = asyncio.create_task(store.scrub())
        await until(lambda: (f"VACUUM FULL {table}",) in sql(url, WAITING))
        yield
    await scrubbing


@pytest.mark.parametrize("table", ["log", "snapshots"])
async def test_health_info_and_reads_of_other_tables_are_answered_during_a_scrub(postgres, monkeypatch, table):
    async with serving(postgres) as server, connect(postgres) as node, httpx.AsyncClient() as client:
        store = server.store
        await store.write_all([{"entity": name} for name in ("a/1", "m/1", "z/1", "n/1")])
        await store.erase("n/1", scrub=False)
        await store.link("m/1", "knows", "a/1")
        await store.save_cursor("mine", 2)

        async with scrub_stopped_at(table, store, postgres, monkeypatch), asyncio.timeout(PATIENCE_SECONDS / 2):
            held = [
                asyncio.create_task(each.history("a/1") if table == "log" else each.get("a/1"))
                for each in (store, node) * 30
            ]
            await until(lambda: sum(query.startswith("LOCK TABLE") for (query,) in sql(postgres, WAITING)) == 2)

            assert (await client.get(f"{server.url}/healthz")).status_code == 200
            assert [(await each.info()).position for each in (store, node)] == [6, 6]
            assert await node.cursor("mine") == 2
            assert not any(read.done() for read in held)
        assert len(await asyncio.gather(*held)) == 60


async def test_an_erase_that_commits_during_a_scrub_stays_pending(postgres, monkeypatch):
    async with connect(postgres) as store, connect(postgres) as node:
        await store.write_all([{"entity": "n/1"}, {"entity": "n/2"}])
        await store.erase("n/1", scrub=False)
        loop, rewrite = asyncio.get_running_loop(), scrub.rewrite

        def then_erase(session):
            rewrite(session)
            asyncio.run_coroutine_threadsafe(node.erase("n/2", scrub=False), loop).result()

        with monkeypatch.context() as patch:
            patch.setattr(scrub, "rewrite", then_erase)
            assert (await store.scrub()).entities == 1
        assert [(await store.scrub()).entities for _ in range(2)] == [1, 0]
