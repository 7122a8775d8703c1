"""What a write may read and keep under the write lock, whatever the store already holds."""

import tracemalloc

import pytest

from substrate import IdempotencyConflict, StoreLimits, TooLarge, connect
from substrate.model import states
from substrate.storage.commit import forks, keys


async def test_used_keys_do_not_bring_all_their_bodies_into_memory(local, monkeypatch):
    monkeypatch.setattr(keys, "PAGE_BYTES", 2**20)
    writes = [{"entity": f"note/{n}", "idempotency_key": f"k{n}"} for n in range(30)]
    for write in writes:
        await local.write(write | {"body": "a" * 2**20})
    tracemalloc.start()
    try:
        with pytest.raises(IdempotencyConflict):
            await local.write_all(writes)
        assert tracemalloc.get_traced_memory()[1] < 10 * 2**20
    finally:
        tracemalloc.stop()


async def test_keys_that_are_not_read_ahead_are_still_known_until_their_entity_is_erased(local, monkeypatch):
    monkeypatch.setattr(keys, "PAGE_BYTES", 1)
    writes = [{"entity": f"note/{n}", "increment": {"n": 1}, "body": n, "idempotency_key": f"k{n}"} for n in range(3)]
    await local.write_all(writes)
    assert [(each.replayed, each.fields) for each in await local.write_all(writes)] == [(True, {"n": 1})] * 3
    erase = {"entity": "note/2", "op": "erase", "scrub": False}
    receipts = await local.write_all([writes[0], erase, writes[2] | {"entity": "note/3"}])
    assert [each.replayed for each in receipts] == [True, False, False]


async def test_resent_updates_cannot_ask_for_more_results_than_new_ones(tmp_path):
    async with connect(tmp_path / "store.db", limits=StoreLimits(request_bytes=50_000)) as store:
        await store.observe("note/1", {"lines": ["a" * 20_000]})
        write = {"entity": "note/1", "append": {"lines": ["b"]}, "idempotency_key": "k"}
        await store.write(write)
        with pytest.raises(TooLarge, match="Split the array"):
            await store.write_all([write] * 3)


async def test_an_erase_that_is_resent_with_its_scrub_gets_one(local):
    await local.observe("note/1", {"text": "private"})
    await local.erase("note/1", scrub=False, idempotency_key="k")
    assert (await local.erase("note/1", idempotency_key="k")).replayed
    assert (await local.scrub()).entities == 0


async def test_a_cascade_finds_forks_past_the_first_page_and_refuses_too_many(tmp_path, monkeypatch):
    monkeypatch.setattr(forks, "_PAGE", 2)
    async with connect(tmp_path / "store.db", limits=StoreLimits(array_writes=5)) as store:
        await store.observe("note/0", {"text": "private"})
        for n in range(1, 7):
            await store.fork(f"note/{n}", f"note/{n // 2}")
        with pytest.raises(TooLarge, match="more than 5 forks"):
            await store.erase("note/0", cascade=True)
        await store.erase("note/6", scrub=False)
        await store.erase("note/0", cascade=True, scrub=False)
        assert (await store.list("note")).items == []


async def test_a_large_state_that_is_written_again_and_again_is_not_decoded_each_time(local, monkeypatch):
    await local.observe("task/1", unset=[f"name{n}" for n in range(6000)])
    await local.observe("task/1", {"n": 1})
    with monkeypatch.context() as patch:
        patch.delattr(states, "unpack")
        for n in range(2, 8):
            await local.observe("task/1", {"n": n})
    assert (await local.verify()).ok
