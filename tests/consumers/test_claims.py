import asyncio

import pytest

from consumers import Claim, ClaimLost
from substrate import ExpectationFailed, Invalid
from tests.support.waiting import until


async def take(store, **options):
    return await Claim.take(store, await store.get("task/1"), **options)


@pytest.fixture(autouse=True)
async def task(store):
    await store.observe("task/1", {"status": "open"})


async def test_of_many_takers_one_wins(store):
    seen = await store.get("task/1")
    claims = await asyncio.gather(*(Claim.take(store, seen, holder=f"w{n}") for n in range(8)))
    [winner] = filter(None, claims)
    assert (await store.get("task/1")).fields["claim_holder"] == winner.holder
    assert await take(store) is None


async def test_a_holder_that_was_replaced_can_write_nothing_even_under_the_same_name(store):
    old = await take(store, holder="w", seconds=0.01)
    new = await until(lambda: take(store, holder="w"))
    assert new.token > old.token
    with pytest.raises(ExpectationFailed):
        await store.observe("task/1", {"status": "done"}, expect=old.expect)
    for late in (old.renew, old.release):
        with pytest.raises(ClaimLost):
            await late()
    await store.observe("task/1", {"status": "done"}, expect=new.expect)


async def test_a_release_frees_the_work_and_ends_the_fence(store):
    first = await take(store)
    await first.release({"status": "later"})
    with pytest.raises(ExpectationFailed):
        await store.observe("task/1", {"status": "done"}, expect=first.expect)
    await store.observe("task/1", {"claim_token": 0, "claim_holder": "x", "claim_expires_at": ["nonsense"]})
    assert (await take(store)).token > first.token
    assert (await store.get("task/1")).fields["status"] == "later"


async def test_work_is_renewed_while_it_lasts_and_cancelled_when_the_claim_is_lost(store):
    claim = await take(store, seconds=0.1)

    async def renewed_twice():
        return [each.kind for each in (await store.history("task/1")).items].count("claim_renewed") >= 2

    assert await claim.keep_during(until(renewed_twice)) is True
    await store.delete("task/1")
    forever = asyncio.get_running_loop().create_future()
    with pytest.raises(ClaimLost):
        await claim.keep_during(asyncio.wait_for(forever, 60))
    assert forever.cancelled()


async def test_bad_options_are_refused_before_any_write(store):
    for options in ({"seconds": 0}, {"seconds": float("nan")}, {"seconds": "5"}, {"holder": ""}):
        with pytest.raises(Invalid):
            await take(store, **options)
    assert (await store.get("task/1")).version == 1
