import asyncio
import signal
import sys
import threading
from contextlib import asynccontextmanager, suppress

import pytest

from substrate import Unavailable, connect
from substrate.model import admission
from substrate.model.records import Writer
from substrate.model.writes import Write
from substrate.storage.commit.append import Append
from substrate.storage.postgres import database as backend
from tests.support.postgres import sql
from tests.support.receivers import Receiver
from tests.support.serving import serving
from tests.support.waiting import PATIENCE_SECONDS, take, until

WAITING = "SELECT 1 FROM pg_locks WHERE locktype = 'advisory' AND NOT granted"
FREEZES = """
import os, signal, sys
from substrate.storage.postgres import database as postgres
postgres.FROZEN_SECONDS = float(sys.argv[2])
with postgres.PostgresDatabase(sys.argv[1], "test").write() as sql:
    sql.run("INSERT INTO cursors VALUES ('operator', 'frozen', 0, 0)")
    print("holding", flush=True)
    os.kill(os.getpid(), signal.SIGSTOP)
"""


def append(store, entity, then):
    """Write, and call `then` once the row is inserted but not committed."""

    def after_insert(batch, write):
        flush = batch.flush
        batch.flush = lambda: (flush(), then())

    drafts = admission.draft([Write(entity=entity)], store.limits)
    request = Append(Writer(id="local", tier="local"), drafts, guard=after_insert)
    return asyncio.create_task(store.engine.append(request))


async def test_a_stalled_writer_and_a_rollback_make_no_reader_skip_or_wait(postgres):
    stalled, go_on = threading.Event(), threading.Event()

    def fail():
        raise Unavailable("Rolled back.")

    async with connect(postgres) as a, connect(postgres) as b, connect(postgres) as c, connect(postgres) as reader:
        seen = asyncio.create_task(take(reader.follow(after=0), 2))
        first = append(a, "n/a", lambda: (stalled.set(), go_on.wait(PATIENCE_SECONDS)))
        await until(stalled.is_set)
        third = append(c, "n/c", fail)
        await until(lambda: len(sql(postgres, WAITING)) == 1)
        second = asyncio.create_task(b.observe("n/b"))
        await until(lambda: len(sql(postgres, WAITING)) == 2)
        assert (await reader.events()).next == 0
        go_on.set()

        await asyncio.gather(first, second)
        with pytest.raises(Unavailable, match="Rolled back"):
            await third
        assert [(each.position, each.entity) for each in await seen] == [(1, "n/a"), (2, "n/b")]


@pytest.mark.parametrize("by", ["notification", "polling"])
async def test_either_a_notification_or_polling_alone_wakes_another_node(postgres, monkeypatch, by):
    if by == "polling":
        monkeypatch.setattr(backend, "CHANNEL", "nobody_listens")
    monkeypatch.setattr(backend.PostgresDatabase, "poll_seconds", 0.1 if by == "polling" else 3600)
    async with connect(postgres) as writer, connect(postgres) as reader:
        for position in range(1, 4):
            waiting = asyncio.create_task(reader.events(after=position - 1, wait=30))
            await until(lambda: sql(postgres, "SELECT 1 FROM pg_stat_activity WHERE query LIKE 'LISTEN%'"))
            await writer.observe("n/1")
            assert (await asyncio.wait_for(waiting, 20)).next == position


@pytest.mark.parametrize("ended_by", ["postgresql", "the next writer"])
async def test_a_frozen_node_loses_the_write_lock_and_commits_nothing(postgres, processes, monkeypatch, ended_by):
    async with connect(postgres) as store:
        frozen = processes.spawn(sys.executable, "-c", FREEZES, postgres, 1 if ended_by == "postgresql" else 3600)
        await until(lambda: frozen.stdout)
        monkeypatch.setattr(backend, "FROZEN_SECONDS", 3600 if ended_by == "postgresql" else 1)
        assert (await store.observe("n/1")).position == 1
        frozen.popen.send_signal(signal.SIGCONT)

        assert (await frozen.wait()).code == 1
        assert await store.cursor("frozen") is None


@asynccontextmanager
async def cutting(url, port, armed):
    """The same database, through a relay that drops the reply to a COMMIT while `armed` is set."""

    async def relay(from_client, to_client):
        from_server, to_server = await asyncio.open_connection("127.0.0.1", port)
        committing = False

        async def upstream():
            nonlocal committing
            while data := await from_client.read(2**16):
                committing = armed.is_set() and b"COMMIT;" in data
                to_server.write(data)
            to_server.close()

        sending = asyncio.create_task(upstream())
        with suppress(ConnectionError, asyncio.CancelledError):
            while (data := await from_server.read(2**16)) and not committing:
                to_client.write(data)
        sending.cancel()
        to_server.close()
        to_client.close()

    async with await asyncio.start_server(relay, "127.0.0.1", 0) as listener:
        yield url.replace(f":{port}/", f":{listener.sockets[0].getsockname()[1]}/")


async def test_a_commit_whose_reply_is_lost_is_said_to_be_in_doubt_and_is_not_repeated(postgres, postgres_server):
    armed = asyncio.Event()
    async with cutting(postgres, postgres_server.port, armed) as url, connect(url) as store:
        armed.set()
        with pytest.raises(Unavailable, match="may or may not be saved") as doubt:
            await store.observe("n/1", idempotency_key="k")
        armed.clear()

        assert "Nothing was written" not in str(doubt.value)
        assert (await store.observe("n/1", idempotency_key="k")).replayed
        assert (await store.info()).position == 1


async def test_a_node_recovers_by_itself_when_postgresql_crashes(postgres, postgres_server):
    async with (
        serving(postgres) as node,
        connect(node.url, token=node.token) as client,
        connect(postgres) as direct,
        connect(postgres) as idle,
        Receiver() as receiver,
    ):
        await receiver.subscribe(client)
        streamed = asyncio.create_task(take(client.follow(after=0), 3))
        await idle.observe("n/1")
        await receiver.saw(1)

        await asyncio.to_thread(postgres_server.crash)
        try:
            with pytest.raises(Unavailable, match="Nothing was written"):
                await direct.observe("n/lost")
        finally:
            await asyncio.to_thread(postgres_server.start)
        await idle.observe("n/2")  # on a connection that died unnoticed
        await client.observe("n/3")

        assert [each.entity for each in await streamed] == ["n/1", "n/2", "n/3"]
        assert set(await receiver.saw(3)) == {1, 2, 3}
