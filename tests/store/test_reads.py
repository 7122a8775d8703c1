import asyncio
import random
from datetime import timedelta

import pytest

from substrate import CursorAhead, EntityDeleted, ExpectationFailed, Invalid, NotFound, connect_sync
from tests.support.waiting import take


async def everything(read, **options):
    items, page = [], await read(**options)
    while page.next is not None:
        items += page.items
        page = await read(after=page.next, **options)
    return items + page.items


async def bodies(store, entity, limit=100):
    return [each.body for each in await everything(store.history, entity=entity, limit=limit) if each.body]


async def test_any_past_snapshot_can_be_read(store):
    receipts = await store.write_all([{"entity": "n/1", "fields": {"n": n, f"m{n % 3}": n}} for n in range(1, 201)])

    for version in (3, 63, 64, 65, 128, 199, 200):
        past = await store.get("n/1", version=version)
        assert past.fields == {"n": version, **{f"m{n % 3}": n for n in range(version - 2, version + 1)}}
        assert past == await store.get("n/1", observation=receipts[version - 1].id)
    now = await store.get("n/1")
    assert await store.get("n/1", at=now.updated_at) == now
    other = await store.observe("n/2")
    for point in ({"version": 201}, {"at": now.updated_at - timedelta(milliseconds=1)}, {"observation": other.id}):
        with pytest.raises(NotFound):
            await store.get("n/1", **point)


async def test_a_fork_shares_the_past_and_not_the_future(store):
    first = await store.observe("run/a", fields={"x": 1, "y": 1}, body="A")
    await store.observe("run/a", fields={"x": 2}, body="B")
    forked = await store.fork("run/b", "run/a", version=1, fields={"z": 1}, unset=["y"])
    await store.observe("run/b", body="C")
    await store.fork("run/c", "run/b")
    await store.observe("run/c", body="D")
    await store.fork("run/d", "run/c", observation=first.id)

    assert forked.version == 2
    assert (await store.get("run/b")).fields == {"x": 1, "z": 1}
    for limit in (1, 2, 100):
        found = [await bodies(store, f"run/{name}", limit) for name in "abcd"]
        assert found == [["A", "B"], ["A", "C"], ["A", "C", "D"], ["A"]]
    assert [each.version for each in (await store.history("run/c")).items] == [1, 2, 3, 4, 5]
    assert (await store.get("run/c", version=1)).fields == {"x": 1, "y": 1}
    assert (await store.verify()).ok


async def test_a_fork_needs_a_new_name_and_a_live_source_of_its_type(store):
    await store.write_all([{"entity": "run/a"}, {"entity": "run/b"}, {"entity": "run/b", "op": "delete"}])

    for name, source, error in [
        ("run/a", "run/a", ExpectationFailed),
        ("run/c", "run/none", NotFound),
        ("run/c", "run/b", EntityDeleted),
        ("task/c", "run/a", Invalid),
    ]:
        with pytest.raises(error):
            await store.fork(name, source)


async def test_pages_of_large_bodies_end_early_and_lose_nothing(store):
    for number in range(4):
        await store.observe("big/1", body=str(number) * 2**22)

    assert len((await store.history("big/1")).items) == 2
    assert [body[0] for body in await bodies(store, "big/1")] == list("0123")


async def test_listing_filters_orders_and_pages(store):
    values = {"a": 3, "b": 2**70, "c": 1.5, "d": "text", "e": True, "f": None, "g": 3, "x/h": {"n": "text"}}
    await store.write_all([{"entity": f"t/{name}", "fields": {"n": value}} for name, value in values.items()])
    await store.write_all([{"entity": "t0/a"}, {"entity": "s/a"}, {"entity": "t/c"}])

    async def names(**options):
        return " ".join(each.entity[2:] for each in await everything(store.list, type="t", limit=3, **options))

    assert await names() == "a b c d e f g x/h"
    assert await names(where={"n": 3}) == "a g"
    assert await names(where={"n": "text"}) == "d"
    assert await names(where={"n": {"$gt": 1, "$lt": 2**70}}) == "a c g"
    assert await names(where={"n": {"$in": [True, "text"]}}) == "d e"
    assert await names(where={"n": {"$in": []}}) == ""
    assert await names(where={"n": None, "absent": None}) == "f"
    assert await names(where={"n": {"$ne": 3, "$nin": [None, True]}}) == "b c d x/h"
    assert await names(order="n") == "f e c a g b d x/h"
    assert await names(order="-n") == "x/h d b g a c e f"
    assert await names(order="-$updated") == "c x/h g f e d b a"
    assert await names(prefix="x/") == "x/h"
    assert await names(prefix="a") == "a"
    assert len(await everything(store.list, limit=4)) == 10


async def test_listing_scans_past_many_that_do_not_match(store):
    await store.write_all([{"entity": f"t/{n:03}", "fields": {"n": n}} for n in range(600)])

    for order in (None, "$updated", "n"):
        found = await everything(store.list, type="t", where={"n": {"$in": [0, 127, 128, 599]}}, order=order, limit=3)
        assert [each.fields["n"] for each in found] == [0, 127, 128, 599]


@pytest.mark.parametrize(
    "options",
    [{"where": {"n": {"$near": 1}}}, {"where": {"n": {"$in": 1}}}, {"after": "junk"}, {"limit": 0}, {"limit": 1001}],
)
async def test_a_bad_listing_is_refused(store, options):
    with pytest.raises(Invalid):
        await store.list("t", **options)


async def test_an_event_is_a_cloudevent_without_the_body(store):
    await store.observe("task/42", fields={"status": "new", "owner": "a"})
    receipt = await store.observe("task/42", fields={"status": "open"}, unset=["owner"], kind="triaged", body="secret")
    await store.observe("task/42", fields={"large": "x" * 20_000})

    _, event, large = (each.model_dump(mode="json") for each in (await store.events()).items)
    assert event.pop("time").endswith("Z") and set(event["data"].pop("writer")) == {"id", "tier"}
    assert event == {
        "specversion": "1.0",
        "id": receipt.id,
        "source": f"urn:substrate:{(await store.info()).origin}",
        "type": "substrate.entity.updated",
        "subject": "task/42",
        "data": {
            "position": 2,
            "entity": "task/42",
            "entity_type": "task",
            "entity_id": "42",
            "version": 2,
            "op": "observe",
            "kind": "triaged",
            "changed": ["status", "owner"],
            "fields": {"status": "open"},
            "caused_by": None,
        },
    }
    assert large["data"]["truncated"] and "fields" not in large["data"]


async def test_an_event_page_moves_past_what_is_out_of_scope(store):
    await store.write_all([{"entity": f"{kind}/1"} for kind in "abcabcc"])

    first = await store.events(types=["a", "b"], limit=3)
    rest = await store.events(types=["a", "b"], limit=3, after=first.next)
    assert ([each.position for each in first.items], first.next) == ([1, 2, 4], 4)
    assert ([each.position for each in rest.items], rest.next) == ([5], 7)
    with pytest.raises(CursorAhead):
        await store.events(after=8)


async def test_a_slow_follower_sees_every_position_during_live_writes(store):
    batch = [{"entity": "n/1"}] * 500
    await store.write_all(batch)
    slow, quick = store.follow(after=0), store.follow(after=0)
    seen = await take(slow, 10)

    reading = asyncio.create_task(take(quick, 3000))
    for _ in range(5):
        await store.write_all(batch)
    assert [each.position for each in await reading] == list(range(1, 3001))
    assert [each.position for each in seen + await take(slow, 2990)] == list(range(1, 3001))
    await slow.aclose()
    await quick.aclose()


async def test_a_wait_ends_with_a_write_from_another_connection(store, database):
    def write():
        with connect_sync(database) as other:
            other.observe("other/1")
            other.observe("wanted/1")

    page, _ = await asyncio.gather(store.events(types=["wanted"], wait=60), asyncio.to_thread(write))
    assert [each.entity for each in page.items] == ["wanted/1"]
    assert (await store.events(after=2, wait=0.05)).items == []


async def test_cursors_are_saved_outside_the_log(store):
    await store.write_all([{"entity": "n/1"}] * 3)
    assert await store.cursor("a/b c") is None
    await store.save_cursor("a/b c", 1)

    assert await store.cursor("a/b c") == 1
    assert [(each.name, each.lag) for each in (await store.cursors()).items] == [("a/b c", 2)]
    assert (await store.info()).position == 3
    with pytest.raises(CursorAhead):
        await store.save_cursor("a/b c", 4)

    await store.save_cursor("kept", 2)
    for _ in range(2):
        await store.delete_cursor("a/b c")
        assert [each.name for each in (await store.cursors()).items] == ["kept"]


async def test_types_that_are_not_a_list_are_refused(store):
    for types in 5, (name for name in ["task"]):
        with pytest.raises(Invalid, match="Give a list"):
            await store.events(types=types)


async def test_records_that_skip_validation_have_every_member_in_order(local):
    receipt = await local.observe("t/1", {"a": 1})
    (event,), (observation,) = (await local.events()).items, (await local.history("t/1")).items

    for record in (receipt, event, event.data, observation, await local.get("t/1")):
        assert list(vars(record)) == list(type(record).model_fields)
        assert type(record).model_validate_json(record.model_dump_json()) == record


async def test_changing_what_was_read_or_written_changes_nothing_stored(local):
    value = {"list": [1]}
    for _ in range(2):
        await local.observe("t/1", value)
    value["list"].append(2)
    (await local.get("t/1")).fields["list"].append(3)
    await local.observe("t/1", {"other": 1})

    assert (await local.get("t/1")).fields == {"list": [1], "other": 1}


async def test_contents_say_what_the_history_says_through_forks_large_bodies_and_erasure(store):
    bodies = [None, 0, "", {"n": 1}, "x" * 9000, *["y" * 3 * 2**20] * 4, False]
    for number, body in enumerate(bodies):
        await store.observe("doc/a", {"n": number}, kind=f'kind "{number}"' if number else None, body=body)
    await store.fork("doc/b", "doc/a", version=5, fields={"own": True})
    await store.fork("doc/c", "doc/b")
    await store.erase("doc/c")

    for entity, limit in ("doc/a", 1000), ("doc/b", 2), ("doc/c", 100):
        history = await everything(store.history, entity=entity, limit=limit)
        said = [(each.version, each.entity, None, each.kind, each.fields, each.body) for each in history]
        assert await everything(store.contents, entity=entity, limit=limit) == said
    assert (await store.contents("doc/a")).next == 8  # the page is full
    assert [each.body for each in await everything(store.contents, entity="doc/a")] == bodies
    with pytest.raises(NotFound):
        await store.contents("doc/none")


async def test_an_entitys_events_start_exactly_after_any_position(local):
    chance = random.Random(0)
    await local.write_all([{"entity": chance.choice(["n/a", "n/b"])} for _ in range(100)])
    await local.fork("n/fork", "n/a")
    await local.write_all([{"entity": chance.choice(["n/a", "n/b", "n/fork", "n/fork"])} for _ in range(100)])
    events = (await local.events(limit=1000)).items

    for entity in "n/a", "n/fork", "n/none":
        for after in range(len(events) + 1):
            wanted = [each.position for each in events[after:] if each.entity == entity][:2]
            assert [each.position for each in (await local.events(after=after, entity=entity, limit=2)).items] == wanted
