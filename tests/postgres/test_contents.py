import asyncio
import random
import struct

import pytest

from substrate import Receipt, TooLarge, Unavailable, connect
from substrate.storage.postgres import scrub
from tests.support.postgres import session, sql

SECRET = "zebrafinch"


def files_holding(cluster, url, *needles):
    sql(url, "CHECKPOINT")
    [(number,)] = sql(url, "SELECT oid FROM pg_database WHERE datname = current_database()")
    paths = (cluster.data / "base" / str(number)).iterdir()
    return [path.name for path in paths if any(needle in path.read_bytes() for needle in needles)]


async def test_search_finds_the_same_as_on_sqlite_in_the_same_order(postgres, local):
    chance = random.Random(1)
    words = [
        "car",
        "card",
        "carpet",
        "ca",
        "Café",
        "naïve",
        "東京",
        "straße",
        "42",
        "ok",
        *(f"w{n}" for n in range(30)),
    ]
    writes = [
        {"entity": f"{chance.choice('ab')}/n{n}", "fields": {"text": chance.choices(words, k=chance.randrange(1, 12))}}
        for n in range(150)
    ]
    queries = [*words[:12], "car ok", "CAFE 東", "w1 w2 'ca'", "absent", "n14"]

    async def found(store):
        await store.write_all(writes)
        await store.search("car")
        await store.write_all([{**write, "fields": {"more": "carpet"}} for write in writes[:20]])
        await store.delete(writes[0]["entity"])
        pages = [await store.search(query, type=type) for query in queries for type in (None, "a")]
        return [[each.entity for each in page.items] for page in pages]

    async with connect(postgres) as store:
        assert (results := await found(store)) == await found(local)
    assert sum(map(len, results)) > len(writes)


async def test_names_sort_by_code_point_in_a_database_with_another_locale(postgres, postgres_server):
    if sql(postgres, "SELECT current_setting('server_version_num')::int < 150000") == [(True,)]:
        pytest.skip("A database takes an ICU locale from PostgreSQL 15 on.")
    names = ["n/a", "n/B", "n/_", "n/é", "n/a-b", "n/ab", "n/😀"]
    async with connect(postgres_server.create("TEMPLATE template0 LOCALE_PROVIDER icu ICU_LOCALE 'en'")) as store:
        await store.write_all([{"entity": name} for name in names])
        assert [each.entity for each in (await store.list("n")).items] == sorted(names)


async def test_a_link_too_long_for_an_index_is_refused_alone(postgres):
    chance = random.Random(1)
    source, relation, target = ("".join(chr(chance.randrange(0x20000, 0x2A000)) for _ in range(256)) for _ in range(3))
    async with connect(postgres) as store:
        await store.observe(f"n/{source}")
        writes = [store.observe(f"n/{n}") for n in range(20)]
        writes.insert(10, store.link(f"n/{source}", relation, f"n/{target}"))
        results = await asyncio.gather(*writes, return_exceptions=True)

    assert list(map(type, results)) == [Receipt] * 10 + [TooLarge] + [Receipt] * 10


async def test_no_erased_byte_is_left_in_the_databases_tables_indexes_or_statistics(postgres, postgres_server):
    vector = [0.123456, -0.654321, 0.5]
    needles = SECRET.encode(), struct.pack("<3f", *vector)
    async with connect(postgres) as store:
        fields = {SECRET: SECRET, "to": {"$ref": f"n/{SECRET}"}}
        secret = {"entity": "n/1", "fields": fields, "body": SECRET}
        await store.write_all([{"entity": "n/2"}, *({**secret, "idempotency_key": f"{SECRET}{n}"} for n in range(70))])
        await store.link("n/1", SECRET, f"{SECRET}/1")
        await store.search(SECRET)
        await store.save_embeddings("m", [{"entity": "n/1", "version": 1, "vector": vector}])
        sql(postgres, "ANALYZE")
        assert all(files_holding(postgres_server, postgres, needle) for needle in needles)

        await store.erase("n/1")
        assert files_holding(postgres_server, postgres, *needles) == []


async def test_a_scrub_that_an_old_transaction_holds_up_is_reported_and_finished_later(
    postgres, postgres_server, monkeypatch
):
    async with connect(postgres) as store:
        await store.observe("person/7", body=SECRET)
        with session(postgres) as reader, monkeypatch.context() as patch:
            patch.setattr(scrub, "WAIT_SECONDS", 0.1)
            reader.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
            with pytest.raises(Unavailable, match=r"erasure is saved.*erased bytes"):
                await store.erase("person/7")
        async with connect(postgres) as next_process:
            await next_process.observe("other/1")

    assert files_holding(postgres_server, postgres, SECRET.encode()) == []
