import asyncio
import os
import resource
import sqlite3
import sys
import threading
from contextlib import ExitStack, closing
from pathlib import Path

import httpx
import pytest

from substrate import Incompatible, Unavailable, connect
from substrate.storage.sqlite import database as sqlite
from substrate.storage.sqlite import filelock
from tests.support.waiting import take, until

WRITER = """
import os, sys
from substrate import ExpectationFailed, connect_sync

with connect_sync(sys.argv[1], writer=sys.argv[2]) as store:
    for number in range(100):
        store.observe(f"log/{sys.argv[2]}", body=os.urandom(150_000).hex())  # random, so that it stays large on disk
        try:
            store.observe(f"claim/{number}", expect={"version": 0})
            print(number)
        except ExpectationFailed:
            pass
"""
HOLDERS = ["substrate", "another program"]

pytestmark = pytest.mark.sqlite_only


async def test_processes_share_a_file_while_a_reader_stalls(local, database, processes):
    await local.observe("start/1")
    stalled = local.follow(after=0)
    await take(stalled, 1)
    writers = [processes.spawn(sys.executable, "-c", WRITER, database, name) for name in "abcd"]
    await asyncio.gather(*(writer.wait() for writer in writers))

    assert [(writer.code, writer.stderr) for writer in writers] == [(0, "")] * 4
    assert sorted(int(line) for writer in writers for line in writer.stdout.split()) == list(range(100))
    assert os.path.getsize(f"{database}-wal") < 40 * 2**20 < os.path.getsize(database)
    assert [event.position for event in await take(stalled, 500)] == list(range(2, 502))
    assert (await local.verify()).ok


async def test_a_full_disk_is_a_503_and_writes_work_again_afterwards(database, processes):
    server = await processes.serve(database)
    unlimited = resource.prlimit(server.process.popen.pid, resource.RLIMIT_FSIZE)
    async with httpx.AsyncClient(base_url=server.url, headers=server.headers) as client, connect(database) as store:
        await store.observe("t/1", fields={"n": 1})
        resource.prlimit(server.process.popen.pid, resource.RLIMIT_FSIZE, (2**20, unlimited[1]))
        write = {"entity": "t/1", "fields": {"n": 2}, "body": os.urandom(2**21).hex()}

        assert (await client.post("/v1/observations", json=write)).status_code == 503
        assert ((await store.events()).next, (await store.get("t/1")).fields) == (1, {"n": 1})

        resource.prlimit(server.process.popen.pid, resource.RLIMIT_FSIZE, unlimited)
        assert (await client.post("/v1/observations", json=write)).json()["position"] == 2
        assert (await store.verify()).ok


async def test_waiting_writes_share_a_commit_that_is_synced(local, database):
    commits = []
    local.engine.database._writer.set_trace_callback(lambda sql: sql == "COMMIT" and commits.append(sql))
    with filelock.try_lock(f"{database}-lock"):
        writes = [asyncio.create_task(local.observe(f"t/{n}")) for n in range(100)]
        await local.info()
        assert not any(write.done() for write in writes)
    await asyncio.gather(*writes)

    assert 1 <= len(commits) <= 2
    assert await local.engine.write(lambda sql: sql.one("PRAGMA synchronous")) == (2,)


def lock(database, holder):
    """The file's write lock, held until the result is closed."""
    if holder == "substrate":
        return filelock.try_lock(f"{database}-lock")
    other = sqlite3.connect(database, check_same_thread=False)
    other.execute("BEGIN IMMEDIATE")
    return closing(other)


@pytest.mark.parametrize("holder", HOLDERS)
async def test_the_loop_never_waits_for_a_lock(local, database, holder):
    await local.observe("t/1")
    with lock(database, holder):
        writes = [asyncio.create_task(local.observe("t/1", {"n": n})) for n in (1, 2)]
        assert (await local.get("t/1")).version == 1

    assert [receipt.version for receipt in await asyncio.gather(*writes)] == [2, 3]


@pytest.mark.parametrize("holder", HOLDERS)
async def test_a_saved_write_is_answered_although_the_next_has_to_wait(local, database, holder):
    """Under load, a group's receipts are held until the next group is staged."""
    entered, go_on = threading.Event(), threading.Event()
    first = asyncio.create_task(local.engine.write(lambda sql: entered.set() or go_on.wait(60)))
    await until(entered.is_set)
    second = asyncio.create_task(local.observe("t/1"))
    await until(local.engine.writer._jobs.qsize)
    with ExitStack() as held:
        local.engine.groups.on_commit = lambda *_: first.done() or held.push(lock(database, holder))
        go_on.set()
        assert await first
        local.engine.groups.on_commit = None
        assert not second.done()
    assert (await second).position == 1


async def test_a_look_that_turns_out_long_leaves_the_loop(local):
    await local.write_all([{"entity": "t/1"}] * 1000)

    def read(limit):
        return lambda sql: (len(sql.all("SELECT 1 FROM log LIMIT ?", limit)), threading.current_thread())

    assert await local.engine.peek(read(10)) == (10, threading.current_thread())
    count, thread = await local.engine.peek(read(1000))
    assert count == 1000 and thread is not threading.current_thread()


async def test_a_stuck_writer_elsewhere_is_reported_and_outlived(local, database, monkeypatch):
    with filelock.try_lock(f"{database}-lock"), monkeypatch.context() as patch:
        patch.setattr(sqlite, "LOCK_SECONDS", 0.05)
        with pytest.raises(Unavailable, match="Nothing was written"):
            await local.observe("t/1")

    assert (await local.observe("t/1")).position == 1


async def test_a_database_from_a_newer_version_is_refused_untouched(database):
    async with connect(database) as store:
        with closing(sqlite3.connect(database)) as raw:
            raw.execute("PRAGMA user_version = 99")
        with pytest.raises(Incompatible):
            await store.observe("t/1")
    before = Path(database).read_bytes()

    with pytest.raises(Incompatible, match=r"format 99.*Upgrade"):
        await connect(database).__aenter__()
    assert Path(database).read_bytes() == before


async def test_other_files_are_refused_untouched(tmp_path):
    (tmp_path / "notes.txt").write_text("Not a database. " * 100)
    with closing(sqlite3.connect(tmp_path / "app.db")) as raw:
        raw.execute("CREATE TABLE mine (a)")

    for path in (tmp_path / "notes.txt", tmp_path / "app.db"):
        before = path.read_bytes()
        with pytest.raises(Incompatible, match="not a Substrate store"):
            await connect(path).__aenter__()
        assert path.read_bytes() == before
    with pytest.raises(Unavailable, match="folder"):
        await connect(tmp_path / "missing/store.db").__aenter__()


async def test_a_new_store_is_private_and_has_one_origin_however_many_open_it(database):
    stores = await asyncio.gather(*(connect(database).__aenter__() for _ in range(6)))

    assert len({(await store.info()).origin for store in stores}) == 1
    assert os.stat(database).st_mode & 0o077 == 0
    await asyncio.gather(*(store.__aexit__() for store in stores))
