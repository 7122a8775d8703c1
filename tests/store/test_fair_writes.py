import asyncio
import os
import random
import sqlite3
import threading
from contextlib import asynccontextmanager, closing

import pytest

from substrate.model.records import Writer
from substrate.storage.commit.turns import GROUP_WEIGHT, Turns
from substrate.storage.sqlite import database as sqlite
from tests.support.waiting import PATIENCE_SECONDS, until

LARGE = {
    "bytes": [{"entity": "large/1", "body": "x" * 2**21}],
    "writes": [{"entity": "large/1"}] * 300,
}


@asynccontextmanager
async def writer_held(store):
    """Requests made in the block are all waiting when the writer goes on."""
    entered, go_on = threading.Event(), threading.Event()
    holding = asyncio.create_task(store.engine.write(lambda sql: entered.set() or go_on.wait(PATIENCE_SECONDS)))
    await until(entered.is_set)
    try:
        yield
    finally:
        go_on.set()
    await holding


async def queued(store, name, call):
    waiting = store.engine.writer._jobs.qsize()
    task = asyncio.ensure_future(call(store.acting_as(Writer(id=name, tier="token"))))
    await until(lambda: store.engine.writer._jobs.qsize() > waiting)
    return task


@pytest.mark.parametrize("large", LARGE.values(), ids=LARGE)
async def test_a_small_write_passes_anothers_large_ones_and_shares_no_commit_with_them(local, large):
    commits = []
    async with writer_held(local):
        local.engine.groups.on_commit = lambda count, _: count and commits.append(count)
        noisy = [await queued(local, "noisy", lambda store: store.write_all(large)) for _ in range(3)]
        last = await queued(local, "noisy", lambda store: store.observe("small/1"))
        cursor = await queued(local, "noisy", lambda store: store.save_cursor("mine", 3 * len(large) + 2))
        quiet = await queued(local, "quiet", lambda store: store.observe("small/2"))

    assert (await quiet).position == 1
    assert [(await each)[0].position for each in noisy] == [2 + n * len(large) for n in range(3)]
    assert (await last).position == 3 * len(large) + 2
    await cursor
    assert commits == [1, *[len(large)] * 3, 1]


def test_each_caller_keeps_its_order_and_a_group_is_one_large_request_or_a_few_small_ones():
    chance, turns, added, taken = random.Random(1), Turns(), [], []
    while len(added) < 3000 or turns:
        for _ in range(chance.randrange(8) if len(added) < 3000 else 0):
            caller, weight = chance.choice("abcd"), chance.choice([1, 1, 1, 40, GROUP_WEIGHT, 1000])
            added.append((caller, len(added), weight))
            turns.add(added[-1], caller, weight)
        taken += (group := turns.take())
        weights = [weight for _, _, weight in group]
        assert len(group) <= 1 or (max(weights) <= GROUP_WEIGHT and sum(weights) < 2 * GROUP_WEIGHT)

    assert sorted(taken, key=lambda request: request[0]) == sorted(added)


def test_neither_a_flood_of_small_requests_nor_one_of_large_ones_shuts_another_caller_out():
    turns = Turns()
    for _ in range(4000):
        turns.add("flood", "flood", 1)
    for _ in range(3):
        turns.add("large", "large", 1000)
    turns.add("other large", "other", 1000)
    turns.add("small", "quiet", 1)
    groups = [set(turns.take()) for _ in range(7)]

    assert groups == [{"flood", "small"}, {"large"}, *[{"flood"}] * 4, {"other large"}]


@pytest.fixture
def small_wal(local, monkeypatch):
    """The limits of the write-ahead log at a 64th of their size. Gives how long each checkpoint was ready to wait."""
    database, waits = local.engine.database, []
    monkeypatch.setattr(sqlite, "_WAL_LIMIT_BYTES", 2**19)
    monkeypatch.setattr(sqlite, "_WAL_ALARM_BYTES", 2**22)
    empty = database._empty_wal
    monkeypatch.setattr(database, "_empty_wal", lambda seconds: waits.append(seconds) or empty(seconds))
    return waits


async def write_quarter_megabytes(store, count):
    for _ in range(count):
        await store.observe("large/1", {"text": os.urandom(2**16).hex()})


@pytest.mark.sqlite_only
async def test_writers_wait_for_a_long_reader_only_once_the_log_is_huge(local, database, small_wal):
    await local.observe("small/1")
    with closing(sqlite3.connect(database, isolation_level=None)) as reader:
        reader.executescript("BEGIN; SELECT * FROM log;")
        await write_quarter_megabytes(local, 8)
        assert set(small_wal) == {sqlite._SHORT_READ_SECONDS}
        await write_quarter_megabytes(local, 12)

    assert small_wal.count(sqlite._READER_WAIT_SECONDS) == 1


@pytest.mark.sqlite_only
async def test_a_long_read_empties_the_log_that_it_let_grow(local, database, small_wal):
    await local.observe("small/1")
    with local.engine.database.read() as sql:
        sql.all("SELECT 1 FROM log")
        await write_quarter_megabytes(local, 4)
        assert os.path.getsize(f"{database}-wal") > 2**20

    assert os.path.getsize(f"{database}-wal") == 0
