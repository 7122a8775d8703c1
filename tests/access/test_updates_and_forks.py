"""Who may use `merge`, `increment`, `append` and `expect.where`, and whose forks an erasure reaches."""

import pytest

from substrate import Forbidden, Gone, HasForks, Invalid, connect
from substrate.model.writes import Write

READING = [{"merge": {"m": {"a": 1}}}, {"increment": {"n": 1}}, {"append": {"l": [1]}}, {"expect": {"where": {"n": 1}}}]


async def test_each_needs_read_whatever_the_entity_holds(cast):
    await cast.operator.observe("task/1", {"n": 1, "m": "text"})
    blind = await cast.principal("blind", write=["task"])
    for entity in ("task/1", "task/absent"):
        for write in READING:
            with pytest.raises(Forbidden, match=f"may not read {entity}"):
                await blind.write({"entity": entity, **write})


async def test_guests_update_only_what_they_may_read_and_only_their_fields(cast):
    guest = await cast.holding()
    await cast.operator.set_policy("bug", guests="submit")
    for write in READING:
        with pytest.raises(Forbidden, match="may not read bug"):
            await guest.write({"entity": "bug", **write})
    await cast.operator.set_policy("bug", guests="own", guest_fields=["votes"])
    first = await guest.observe("bug", increment={"votes": 1}, idempotency_key="k" * 32)
    again = await guest.observe("bug", increment={"votes": 1}, idempotency_key="k" * 32)
    assert (again.entity, again.fields, again.replayed) == (first.entity, {"votes": 1}, True)
    owner = await cast.holding(first.guest_token)
    assert (await owner.observe(first.entity, increment={"votes": 1})).fields == {"votes": 2}
    for write in [*READING[:3], {"merge": {"status": None}}]:
        with pytest.raises(Forbidden, match="may not write the field"):
            await owner.write({"entity": first.entity, **write})


def test_a_plain_write_encodes_as_in_the_release_so_a_guests_resend_is_known_after_an_upgrade():
    assert Write.of({"entity": "bug/new", "expect": {}}).model_dump_json() == (
        '{"entity":"bug/new","op":"observe","kind":null,"fields":{},"unset":[],"body":null,'
        '"expect":{"version":null,"fields":{}},"idempotency_key":null,"observed_at":null,"caused_by":null,'
        '"from":null,"link":null,"cascade":false,"stated_name":null}'
    )


async def test_participants_stay_a_list_of_ids_that_only_participants_change(cast):
    ana = await cast.principal("ana", read=["thread"], write=["thread"])
    ben = await cast.principal("ben", read=["thread"], write=["thread"])
    await ana.observe("thread/1", append={"participants": ["ana"]})
    for write in [{"append": {"participants": ["ben"]}}, {"merge": {"participants": ["ben"]}}, *READING]:
        with pytest.raises(Forbidden, match="Only its participants"):
            await ben.write({"entity": "thread/1", **write})
    for update, operand in [("append", [7]), ("increment", 1), ("merge", None), ("merge", {"a": 1}), ("merge", "ana")]:
        with pytest.raises(Invalid, match="participants is a list"):
            await ana.write({"entity": "thread/1", update: {"participants": operand}})
    await ana.observe("thread/1", append={"participants": ["ben"]})
    assert (await ben.get("thread/1")).fields == {"participants": ["ana", "ben"]}


@pytest.fixture
async def tenants(cast):
    owner = await cast.principal("owner", read=["doc/a/*"], write=["doc/a/*"], admin=["doc/a/*"])
    other = await cast.principal("other", read=["doc/a/shared", "doc/b/*"], write=["doc/b/*"], admin=["doc/b/*"])
    await owner.observe("doc/a/shared", {"text": "draft"}, body="notes")
    await owner.observe("doc/a/shared", {"text": "final"})
    await other.fork("doc/b/copy", "doc/a/shared")
    return owner, other


@pytest.mark.parametrize("cascade", [False, True])
async def test_another_tenants_fork_does_not_hold_up_an_erasure_and_keeps_only_its_copy(
    cast, tenants, tmp_path, cascade
):
    owner, other = tenants
    async with connect(tmp_path / "early.db") as early, connect(tmp_path / "late.db") as late:
        await early.accept((await cast.operator.replicas()).items)
        await owner.erase("doc/a/shared", cascade=cascade)
        await other.observe("doc/b/copy", {"mine": True})
        for peer in (early, late):
            await peer.accept((await cast.operator.replicas()).items)
        for store in (cast.operator, early, late):
            assert (await store.get("doc/b/copy")).fields == {"text": "final", "mine": True}
            history = (await store.history("doc/b/copy")).items
            assert [(each.erased, each.fields, each.body) for each in history[:2]] == [(True, {}, None)] * 2
            with pytest.raises(Gone):
                await store.get("doc/b/copy", version=1)
            assert (await store.verify()).ok


async def test_the_owners_own_forks_still_take_a_cascade(tenants):
    owner, other = tenants
    await owner.fork("doc/a/own", "doc/a/shared")
    with pytest.raises(HasForks):
        await owner.erase("doc/a/shared")
    await owner.erase("doc/a/shared", cascade=True)
    assert (await owner.list("doc")).items == []
    assert [each.entity for each in (await other.list("doc")).items] == ["doc/b/copy"]


async def test_no_number_of_other_tenants_forks_holds_up_an_erasure(tenants):
    owner, other = tenants
    source = {"entity": "doc/a/shared"}
    await other.write_all([{"entity": f"doc/b/{n}", "op": "fork", "from": source} for n in range(1000)])
    await owner.erase("doc/a/shared")


async def test_the_operator_reaches_every_copy_by_erasing_again_even_past_an_erased_fork(cast, tenants):
    owner, other = tenants
    await cast.operator.fork("doc/c/copy", "doc/b/copy")
    await other.erase("doc/b/copy")
    await owner.erase("doc/a/shared")
    await cast.operator.erase("doc/a/shared", cascade=True)
    assert (await cast.operator.list("doc")).items == []
