"""What an entity's state remembers: the time of its latest writes, and the names that were unset."""

import pytest

from substrate import StoreLimits, TooLarge, connect
from substrate.storage.commit import groups

YEAR_MS = 365 * 86_400_000


def names(count, prefix="name"):
    return [f"{prefix}{n}" for n in range(count)]


async def write_a_year_ahead(store, entity):
    now = groups.now_ms
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(groups, "now_ms", lambda: now() + YEAR_MS)
        await store.observe(entity, {"ahead": True})


async def last_time(store, entity):
    return (await store.history(entity)).items[-1].recorded_at


async def test_updated_at_comes_back_with_the_next_write_after_a_wrong_clock(store):
    await write_a_year_ahead(store, "task/1")
    ahead = (await store.get("task/1")).updated_at
    await store.observe("task/1", {"n": 1})

    assert (await store.get("task/1")).updated_at == await last_time(store, "task/1") < ahead
    assert (await store.get("task/1", version=1)).updated_at == ahead
    assert (await store.verify()).ok


async def test_peers_agree_on_the_greatest_of_each_origins_latest_write(local, tmp_path):
    async def agreed():
        await local.accept((await peer.replicas()).items)
        await peer.accept((await local.replicas()).items)
        [time] = {(await each.get("task/1")).updated_at for each in (local, peer)}
        return time

    async with connect(tmp_path / "peer.db") as peer:
        await write_a_year_ahead(peer, "task/1")
        await local.observe("task/1", {"n": 1})
        assert await agreed() == (ahead := (await peer.history("task/1")).items[0].recorded_at)
        await local.observe("task/1", {"n": 2})
        assert await agreed() == ahead
        await peer.observe("task/1", {"n": 3})
        assert await agreed() == await last_time(local, "task/1") < ahead
        assert (await local.verify()).ok and (await peer.verify()).ok


@pytest.mark.parametrize("unset", [[str(n) for n in range(50_000)], names(3, "long" * 50_000)], ids=["many", "long"])
async def test_unset_names_are_refused_past_a_bound(local, unset):
    with pytest.raises(TooLarge, match="no room for new ones"):
        for some in (unset[: len(unset) // 2], unset[len(unset) // 2 :]):
            await local.observe("task/1", unset=some)


async def test_names_that_come_and_go_meet_the_bound_and_a_fork_goes_on(local):
    with pytest.raises(TooLarge, match="fork"):
        for round in range(9):
            await local.observe("task/1", dict.fromkeys(names(1000, f"r{round}-"), 1) | {"status": "open"})
            await local.observe("task/1", unset=names(1000, f"r{round}-"))
    await local.observe("task/1", {"r0-0": 1}, unset=["status"])
    await local.fork("task/2", "task/1")
    await local.observe("task/2", dict.fromkeys(names(1000), 1))


async def test_many_fields_that_are_set_do_not_meet_that_bound_and_can_all_be_unset(local):
    await local.observe("task/1", dict.fromkeys(names(8000), 1), unset=["old"])
    await local.observe("task/1", unset=names(8000))
    assert (await local.get("task/1")).fields == {}


async def test_a_peers_names_arrive_past_the_bound_and_the_entity_stays_usable(local, tmp_path):
    async with connect(tmp_path / "peer.db", limits=StoreLimits(snapshot_bytes=2**20)) as peer:
        await peer.observe("task/1", unset=names(8000))
        await local.accept((await peer.replicas()).items)
    await local.observe("task/1", {"status": "open", "name0": 0})
    await local.observe("task/1", unset=["name0"])
    assert (await local.get("task/1")).fields == {"status": "open"}
    with pytest.raises(TooLarge):
        await local.observe("task/1", unset=names(8000, "more"))
