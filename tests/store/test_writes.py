import asyncio
import json
import math

import pytest

from substrate import (
    EntityDeleted,
    ExpectationFailed,
    FieldPinned,
    Gone,
    IdempotencyConflict,
    Invalid,
    NotFound,
    TooLarge,
    connect,
)


async def event_types(store, entity):
    return [event.type.rpartition(".")[2] for event in (await store.events(entity=entity)).items]


async def test_fields_merge_key_by_key_and_the_body_stays_in_the_history(store):
    first = await store.observe("Task/42", fields={"status": "new", "owner": "a", "size": 1}, body={"note": "long"})
    second = await store.observe(
        "task/42", fields={"status": "open", "size": 1}, unset=["owner", "never"], kind="triaged"
    )

    snapshot = await store.get("task/42")
    assert (snapshot.version, snapshot.fields) == (2, {"status": "open", "size": 1})
    assert snapshot.provenance == {"status": second.id, "size": second.id}
    assert (second.position, second.changed, second.replayed) == (2, ["status", "owner"], False)
    assert first.id == f"{(await store.info()).origin}-1"
    history = (await store.history("task/42")).items
    assert [(each.kind, each.body) for each in history] == [(None, {"note": "long"}), ("triaged", None)]


async def test_returning_to_an_earlier_value_is_a_new_observation(store):
    for status in ("open", "done", "open"):
        await store.observe("task/1", fields={"status": status})

    assert (await store.get("task/1")).fields == {"status": "open"}
    assert await event_types(store, "task/1") == ["created", "updated", "updated"]


async def test_deleting_restoring_and_deleting_again_leaves_it_deleted(store):
    await store.observe("task/1", fields={"a": 1})
    await store.delete("task/1")
    await store.restore("task/1")
    assert (await store.get("task/1")).fields == {"a": 1}
    await store.delete("task/1")

    with pytest.raises(Gone):
        await store.get("task/1")
    with pytest.raises(EntityDeleted):
        await store.observe("task/1", fields={"a": 2})
    assert await event_types(store, "task/1") == ["created", "deleted", "restored", "deleted"]
    assert (await store.list("task")).items == []
    assert (await store.get("task/1", version=4)).deleted


async def test_two_reports_with_one_title_are_two_entities(store):
    await store.write_all([{"entity": f"bug/{number}", "fields": {"title": "Crash"}} for number in (1, 2)])

    assert [each.entity for each in (await store.list("bug")).items] == ["bug/1", "bug/2"]


async def test_a_correction_holds_against_an_importer_until_it_is_unpinned(store):
    await store.observe("person/1", fields={"name": "wrong", "phone": "0"})
    await store.correct("person/1", fields={"name": "right"}, unset=["phone"])

    imported = await store.observe("person/1", fields={"name": "wrong", "phone": "0", "age": 3})
    assert (imported.shadowed, imported.changed) == (["name", "phone"], ["age"])
    snapshot = await store.get("person/1")
    assert (snapshot.fields, snapshot.pinned) == ({"name": "right", "age": 3}, ["name", "phone"])
    with pytest.raises(FieldPinned):
        await store.observe("person/1", fields={"name": "x"}, expect={"version": 3})

    assert (await store.unpin("person/1", ["name", "phone"])).changed == []
    snapshot = await store.get("person/1")
    assert (snapshot.fields, snapshot.pinned) == ({"name": "right", "age": 3}, [])
    assert (await store.observe("person/1", fields={"name": "new"})).changed == ["name"]


async def test_of_many_claims_exactly_one_wins(store):
    await store.observe("task/1", fields={"status": "open"})
    claims = [store.observe("task/1", fields={"owner": n}, expect={"fields": {"owner": None}}) for n in range(20)]
    outcomes = await asyncio.gather(*claims, return_exceptions=True)

    (winner,) = [n for n, outcome in enumerate(outcomes) if not isinstance(outcome, ExpectationFailed)]
    assert (await store.get("task/1")).fields["owner"] == winner
    assert (await store.info()).position == 2


async def test_an_expectation_tells_true_from_one_and_names_the_version(store):
    await store.observe("task/1", fields={"n": 1, "map": {"a": 1, "b": 2}}, expect={"version": 0})
    await store.observe("task/1", expect={"fields": {"n": 1.0, "map": {"b": 2, "a": 1}}})

    with pytest.raises(ExpectationFailed):
        await store.observe("task/1", expect={"fields": {"n": True}})
    with pytest.raises(ExpectationFailed) as refusal:
        await store.observe("task/1", expect={"version": 0})
    assert refusal.value.details == {"entity": "task/1", "expected": 0, "actual": 2}


@pytest.mark.parametrize("middle", [{"entity": "a/2"}, {"entity": "a/2", "op": "fork", "from": {"entity": "a/1"}}])
async def test_an_array_commits_whole_or_not_at_all_beside_other_requests(store, middle):
    first = {"entity": "a/1", "fields": {"n": 1}, "idempotency_key": "k"}
    doomed = [first, middle, {"entity": "a/1", "expect": {"version": 7}}]

    before, refusal, after = await asyncio.gather(
        store.observe("b/1"), store.write_all(doomed), store.observe("b/2"), return_exceptions=True
    )
    assert isinstance(refusal, ExpectationFailed) and refusal.details["index"] == 2
    assert {before.position, after.position} == {1, 2}
    assert (await store.list("a")).items == []

    receipts = await store.write_all([first, middle, {"entity": "a/1", "expect": {"version": 1}}])
    assert [(each.position, each.replayed) for each in receipts] == [(3, False), (4, False), (5, False)]
    assert (await store.verify()).ok


async def test_a_key_replays_the_first_receipt_before_expect_is_looked_at(store):
    options = {"expect": {"version": 0}, "idempotency_key": "k", "body": [1]}
    receipts = await asyncio.gather(*(store.observe("t/1", fields={"a": 1, "b": 2}, **options) for _ in range(5)))
    again = await store.observe("t/1", fields={"b": 2, "a": 1}, **options)

    assert [each.replayed for each in receipts].count(False) == 1
    assert again == receipts[0].model_copy(update={"replayed": True})
    for other in ({"fields": {"a": True, "b": 2}}, {"body": [2]}, {"entity": "t/2"}, {"kind": "x"}):
        with pytest.raises(IdempotencyConflict):
            await store.write({"entity": "t/1", "fields": {"a": 1, "b": 2}, **options, **other})
    assert (await store.info()).position == 1


async def test_keys_belong_to_their_writer(database):
    async with connect(database, writer="one") as one, connect(database, writer="two") as two:
        await one.observe("t/1", idempotency_key="k")
        assert not (await two.observe("t/1", idempotency_key="k")).replayed
        assert [(each.writer.id, each.writer.tier) for each in (await one.history("t/1")).items] == [
            ("one", "local"),
            ("two", "local"),
        ]


async def test_values_come_back_as_written(store):
    value = {
        "z": "a\0b",
        "a": 2**64,
        "m": {"y": 1.0, "x": -0.0},
        "é\0": [1e16, 5e-324, -(10**40), None, "😀"],
        "": None,
    }
    await store.observe("odd/a b/é?#%2F", fields=value, body=value)

    (observation,) = (await store.history("odd/a b/é?#%2F")).items
    (event,) = (await store.events()).items
    (listed,) = (await store.list("odd", where={"z": "a\0b", "a": 2**64})).items
    for found in (observation.fields, observation.body, event.fields, listed.fields):
        assert json.dumps(found) == json.dumps(value)
    assert json.dumps((await store.get("odd/a b/é?#%2F")).fields) == json.dumps(value)


def nested(depth):
    return {"a": nested(depth - 1)} if depth else 1


@pytest.mark.parametrize(
    ("write", "error", "named"),
    [
        ({"entity": "task"}, Invalid, "type/id"),
        ({"entity": "9x/1"}, Invalid, "not a type"),
        ({"entity": "t/a/../b"}, Invalid, "segment"),
        ({"entity": "t/a*"}, Invalid, r"\*"),
        ({"entity": "t/a\nb"}, Invalid, "control"),
        ({"entity": "t/" + "x" * 257}, Invalid, "256"),
        ({"entity": "_policy/t"}, Invalid, "store's own"),
        ({"feilds": {}}, Invalid, "feilds"),
        ({"fields": [1]}, Invalid, "fields"),
        ({"fields": {"a": [math.nan]}}, Invalid, r"fields\.a\.0 is NaN"),
        ({"body": math.inf}, Invalid, "Infinity"),
        ({"body": "\ud800"}, Invalid, "surrogate"),
        ({"body": {1: 2}}, Invalid, "not text"),
        ({"body": b"x"}, Invalid, "bytes"),
        ({"body": nested(101)}, TooLarge, "nesting"),
        ({"fields": {"a": 1}, "unset": ["a"]}, Invalid, "both"),
        ({"unset": "owner"}, Invalid, "unset"),
        ({"expect": {"version": "1"}}, Invalid, "expect.version"),
        ({"observed_at": "2026-01-01T10:00:00"}, Invalid, "zone"),
        ({"op": "fork"}, Invalid, "from"),
        ({"op": "delete"}, NotFound, "t/1"),
        ({"fields": {"a": "x" * 2**18}}, TooLarge, "body"),
    ],
)
async def test_a_bad_write_is_refused_by_name_and_leaves_nothing(store, write, error, named):
    with pytest.raises(error, match=named):
        await store.write({"entity": "t/1", **write})

    assert (await store.events()).model_dump() == {"items": [], "next": 0}


async def test_limits_hold_for_arrays_requests_and_growing_snapshots(store):
    await store.observe("t/1", fields={"a": "x" * 200_000}, body=nested(100))

    for writes in (
        [{"entity": "t/1", "fields": {"b": "x" * 100_000}}],
        [{"entity": "t/2"}] * 1001,
        [{"entity": "t/2", "body": "x" * 2**23}] * 2,
    ):
        with pytest.raises(TooLarge):
            await store.write_all(writes)
    assert (await store.history("t/1")).items[0].body == nested(100)
    assert (await store.info()).position == 1
