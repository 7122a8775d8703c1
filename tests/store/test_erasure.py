import random
import sqlite3
import struct
from contextlib import closing
from pathlib import Path

import pytest

from substrate import Conflict, EntityErased, Gone, Unavailable, connect
from substrate.storage.sqlite import database as sqlite
from tests.support.waiting import take

SECRET = "zebrafinch"


def files_holding(database, *needles):
    paths = Path(database).parent.glob(f"{Path(database).name}*")
    return [path.name for path in paths if any(needle in path.read_bytes() for needle in needles)]


async def test_what_was_erased_cannot_be_read_and_the_log_still_verifies(store):
    await store.observe("person/7", {"name": SECRET, "boss": {"$ref": "person/1"}}, body=SECRET, idempotency_key="k")
    await store.link("person/7", SECRET, "person/1")
    await store.write_all([{"entity": "person/7", "fields": {"n": n}} for n in range(70)])
    head, follower = (await store.verify()).head, store.follow(after=72)
    await store.observe("person/1")
    await take(follower, 1)
    await store.erase("person/7", body="Asked for by letter.")

    assert (await take(follower, 1))[0].type == "substrate.entity.erased"
    await follower.aclose()
    history = await store.history("person/7")
    assert [each.erased for each in history.items] == [True] * 72 + [False]
    for read in (history, await store.events(wait=1), await store.timeline(), await store.links("person/1")):
        assert SECRET not in read.model_dump_json()
    for point in ({}, {"version": 1}):
        with pytest.raises(Gone):
            await store.get("person/7", **point)
    for write in (store.observe("person/7"), store.restore("person/7"), store.fork("person/8", "person/7", version=1)):
        with pytest.raises(EntityErased):
            await write
    await store.erase("person/7")
    assert (await store.verify(head)).ok
    assert (await store.rebuild()).repaired == 0


async def test_forks_hold_up_an_erasure_unless_it_cascades(store):
    await store.observe("run/a", {"name": SECRET})
    for fork, source in (("b", "a"), ("c", "b"), ("d", "a")):
        await store.fork(f"run/{fork}", f"run/{source}")
    await store.erase("run/d")
    assert (await store.get("run/a")).fields == {"name": SECRET}
    assert SECRET not in (await store.history("run/d")).model_dump_json()

    with pytest.raises(Conflict, match="forks"):
        await store.erase("run/a")
    with pytest.raises(EntityErased):
        await store.write_all([{"entity": "run/a", "op": "erase", "cascade": True}, {"entity": "run/c"}])
    assert len((await store.search(SECRET)).items) == 3

    await store.erase("run/a", cascade=True)
    assert [each.entity for each in (await store.events(after=5)).items] == ["run/c", "run/b", "run/a"]
    assert (await store.search(SECRET)).items == []
    assert (await store.verify()).ok


async def test_no_byte_is_left_in_the_sqlite_files(tmp_path):
    chance, database, vector = random.Random(1), tmp_path / "s.db", [0.123456, -0.654321, 0.5]
    async with connect(database) as store:
        for number in range(20):
            writes = [
                {"entity": f"n/{chance.randrange(99)}", "fields": {"a": "x" * chance.randrange(900)}} for _ in range(20)
            ]
            fields = {SECRET: f"{SECRET} " * chance.randrange(1, 900), "to": {"$ref": f"n/{SECRET}"}}
            secret = {"entity": "n/50x", "fields": fields, "body": SECRET, "stated_name": SECRET}
            await store.write_all([*writes, *[secret] * 4, {**secret, "idempotency_key": f"{SECRET}{number}"}])
            await store.search(SECRET)
        await store.save_embeddings("m", [{"entity": "n/50x", "version": 1, "vector": vector}])
        needles = SECRET[2:].encode(), struct.pack("<3f", *vector)
        assert all(files_holding(database, needle) for needle in needles)

        await store.erase("n/50x")
        await store.save_embeddings("m", [{"entity": "n/50x", "version": 1, "vector": vector}])
        assert files_holding(database, *needles) == []


async def test_a_scrub_that_was_held_up_is_reported_and_finished_later(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite, "SCRUB_WAIT_SECONDS", 0.01)
    database = tmp_path / "s.db"
    async with connect(database) as store:
        await store.observe("person/7", body=SECRET)
        with closing(sqlite3.connect(database, isolation_level=None)) as reader:
            reader.executescript("BEGIN; SELECT * FROM log;")
            with pytest.raises(Unavailable, match=r"erasure is saved.*erased bytes"):
                await store.erase("person/7")
        async with connect(database) as next_process:
            await next_process.observe("other/1")
        assert files_holding(database, SECRET.encode()) == []


async def test_a_payload_cannot_be_removed_by_only_claiming_an_erasure(local):
    await local.observe("person/7", body=SECRET)
    await local.engine.write(lambda sql: sql.run("UPDATE log SET salt = NULL, change = NULL, body = NULL"))
    await local.engine.write(lambda sql: sql.run("INSERT INTO erasures VALUES ('person/7', 1, 1)"))

    assert (await local.verify()).damaged_position == 1
