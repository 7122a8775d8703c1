"""`merge`, `increment`, `append` and `expect.where`: changing shared state without reading it first."""

import asyncio
import sqlite3
from contextlib import closing

import pytest

from substrate import (
    Conflict,
    EntityDeleted,
    EntityErased,
    ExpectationFailed,
    FieldPinned,
    IdempotencyConflict,
    Invalid,
    TooLarge,
    connect,
)
from substrate.model.limits import StoreLimits
from substrate.storage.commit import allowance


async def fields_of(store, entity="task/1"):
    return (await store.get(entity)).fields


async def test_writers_who_each_change_their_own_part_lose_nothing(store):
    await store.observe("task/1", {"checks": {"qa": "open", "legal": "open"}})
    names = ["qa", "legal", *"abcdefgh"]
    receipts = await asyncio.gather(
        *(
            store.observe("task/1", merge={"checks": {name: "passed"}}, increment={"n": 1}, append={"seen": [name]})
            for name in names
        )
    )
    fields = await fields_of(store)
    assert fields["checks"] == dict.fromkeys(names, "passed")
    assert (fields["n"], sorted(fields["seen"])) == (10, sorted(names))
    assert sorted(receipt.fields["n"] for receipt in receipts) == list(range(1, 11))


async def test_the_results_are_recorded_as_ordinary_fields(store):
    plain = await store.observe("task/1", {"n": 1, "old": 1, "raw": {"$inc": 1}})
    receipt = await store.observe("task/1", {"a": 1}, merge={"old": None}, increment={"n": 0.5}, append={"l": [[1]]})
    assert (plain.fields, receipt.fields) == (None, {"n": 1.5, "l": [[1]]})
    observation = (await store.history("task/1")).items[1]
    assert (observation.fields, observation.unset) == ({"a": 1, "n": 1.5, "l": [[1]]}, ["old"])
    assert (await store.events()).items[-1].fields == observation.fields
    assert await fields_of(store) == {**observation.fields, "raw": {"$inc": 1}}
    assert (await store.get("task/1", version=1)).fields["n"] == 1
    assert (await store.verify()).ok


async def test_merge_gives_the_results_that_rfc_7396_lists(local):
    examples = [
        ({"a": "b"}, {"a": "c"}, {"a": "c"}),
        ({"a": "b"}, {"b": "c"}, {"a": "b", "b": "c"}),
        ({"a": "b", "b": "c"}, {"a": None}, {"b": "c"}),
        ({"a": ["b"]}, {"a": "c"}, {"a": "c"}),
        ({"a": "c"}, {"a": ["b"]}, {"a": ["b"]}),
        ({"a": {"b": "c"}}, {"a": {"b": "d", "c": None}}, {"a": {"b": "d"}}),
        ({"a": [{"b": "c"}]}, {"a": [1]}, {"a": [1]}),
        ({"e": None}, {"a": 1}, {"e": None, "a": 1}),
        ({}, {"a": {"bb": {"ccc": None}}}, {"a": {"bb": {}}}),
        ({"a": {"b": [1, 2]}}, {"a": {"b": {"a": "b", "c": None}}}, {"a": {"b": {"a": "b"}}}),
    ]
    for number, (before, patch, after) in enumerate(examples):
        await local.observe(f"task/{number}", before)
        await local.observe(f"task/{number}", merge=patch)
        assert await fields_of(local, f"task/{number}") == after


async def test_a_value_of_another_kind_is_a_conflict_that_names_the_field(store):
    held = {"text": "secret", "flag": True, "nothing": None, "list": [], "object": {}, "number": 1}
    await store.observe("task/1", held)
    for update, operand, fits in [("merge", {"a": 1}, "object"), ("increment", 1, "number"), ("append", [1], "list")]:
        for name in held.keys() - {fits}:
            with pytest.raises(Conflict, match=f"'{name}' of task/1 is .* but {update} needs") as refused:
                await store.observe("task/1", {"other": 1}, **{update: {name: operand}})
            assert refused.value.details["field"] == name
            assert "secret" not in str(refused.value)
    assert await fields_of(store) == held


async def test_whole_numbers_stay_exact_and_no_sum_leaves_json(store):
    await store.observe("task/1", {"big": 2**70, "float": 1.7e308, "huge": 2**12_999})
    assert (await store.observe("task/1", increment={"big": 1})).fields == {"big": 2**70 + 1}
    for increment in ({"float": 1.7e308}, {"huge": 0.5}, {"huge": 2**12_999}):
        with pytest.raises(Conflict, match="too large a number"):
            await store.observe("task/1", increment=increment)


@pytest.mark.parametrize(
    ("write", "told"),
    [
        ({"increment": {"n": True}}, "takes a number"),
        ({"increment": {"n": "1"}}, "takes a number"),
        ({"increment": {"n": float("nan")}}, "increment.n is NaN"),
        ({"append": {"l": "seen"}}, "takes a list"),
        ({"merge": ["a"]}, "merge"),
        ({"merge": {"a": {"b": {1, 2}}}}, "merge.a.b is a set"),
        ({"fields": {"n": 1}, "increment": {"n": 1}}, "both fields and increment"),
        ({"unset": ["l"], "append": {"l": [1]}}, "both unset and append"),
        ({"merge": {"n": 1}, "increment": {"n": 1}}, "both merge and increment"),
        ({"op": "correct", "fields": {"a": 1}, "increment": {"n": 1}}, "Only an observe can increment"),
        ({"scrub": False}, "Only an erase"),
        ({"expect": {"where": {"n": {"$near": 1}}}}, "unknown operator"),
        ({"expect": {"where": {"$not": {"n": 1}}}}, "not understood"),
    ],
)
async def test_a_mistaken_write_is_refused_with_its_cause(local, write, told):
    with pytest.raises(Invalid, match=told):
        await local.write({"entity": "task/1", **write})


async def test_the_writes_of_an_array_see_each_other_and_fail_together(store):
    step = {"entity": "task/1", "increment": {"n": 1}, "append": {"l": [0]}, "merge": {"m": {"a": 1}}}
    assert [receipt.fields["n"] for receipt in await store.write_all([step, step])] == [1, 2]
    before = await fields_of(store)
    limited = {**step, "merge": {"m": {"a": None}}, "expect": {"where": {"n": {"$lt": 3}}}}
    with pytest.raises(ExpectationFailed, match="Write 2 of 2"):
        await store.write_all([limited, limited])
    assert await fields_of(store) == before
    assert (await store.write(step)).fields == {"m": {"a": 1}, "n": 3, "l": [0, 0, 0]}


async def test_expect_where_lets_exactly_as_many_through_as_it_allows(store):
    await store.observe("task/1", {"tries": 0})
    attempts = [
        store.observe("task/1", increment={"tries": 1}, expect={"where": {"tries": {"$lt": 3}}}) for _ in range(8)
    ]
    outcomes = await asyncio.gather(*attempts, return_exceptions=True)
    assert sum(isinstance(each, ExpectationFailed) for each in outcomes) == 5
    assert await fields_of(store) == {"tries": 3}


async def test_expect_where_takes_the_whole_language_on_any_op(store):
    with pytest.raises(ExpectationFailed, match="does not exist"):
        await store.observe("task/1", expect={"where": {"n": {"$lt": 3}}})
    fields = {"meta": {"area": "web"}, "tags": ["ui"], "$own": 1}
    await store.observe("task/1", fields, expect={"where": {"meta": {"$exists": False}}})
    with pytest.raises(ExpectationFailed):
        await store.delete("task/1", expect={"where": {"$updated": {"$lt": "2020-01-01T00:00:00Z"}}})
    holds = {"$or": [{"meta.area": "api"}, {"tags": {"$contains": "ui"}}], "meta.area": "web", "$own": 1}
    await store.delete("task/1", expect={"where": {**holds, "$updated": {"$gt": "2020-01-01T00:00:00Z"}}})


async def test_a_resend_gets_its_first_receipt_after_the_value_has_moved_on(store):
    options = {"idempotency_key": "k", "expect": {"where": {"n": None}}}
    first = await store.observe("task/1", {"s": 1}, increment={"n": 1}, merge={"m": {"a": 1, "b": 2}}, **options)
    await store.observe("task/1", {"n": "text now"})
    again = await store.observe("task/1", {"s": 1}, increment={"n": 1.0}, merge={"m": {"b": 2, "a": 1}}, **options)
    assert again == first.model_copy(update={"replayed": True})
    assert again.fields == {"m": {"a": 1, "b": 2}, "n": 1}


async def test_a_key_is_refused_for_another_request_even_one_with_the_same_result(store):
    await store.observe("task/1", increment={"n": 1}, idempotency_key="update")
    await store.observe("task/2", {"n": 1}, idempotency_key="plain")
    for entity, key, other in [
        ("task/1", "update", {"increment": {"n": 2}}),
        ("task/1", "update", {"merge": {"n": 1}}),
        ("task/1", "update", {"fields": {"n": 1}}),
        ("task/1", "update", {"increment": {"n": 1}, "fields": {"a": 1}}),
        ("task/1", "update", {"increment": {"n": 1}, "body": "more"}),
        ("task/2", "update", {"increment": {"n": 1}}),
        ("task/2", "plain", {"increment": {"n": 1}}),
        ("task/2", "plain", {"fields": {"n": 1}, "increment": {"m": 1}}),
    ]:
        with pytest.raises(IdempotencyConflict):
            await store.write({"entity": entity, "idempotency_key": key, **other})


@pytest.mark.sqlite_only
async def test_the_digest_of_a_request_is_salted_and_goes_with_an_erase(local, database):
    def digests():
        with closing(sqlite3.connect(database)) as db:
            return [asked for (asked,) in db.execute("SELECT asked FROM log WHERE asked IS NOT NULL")]

    for key in ("a", "b", None):
        await local.observe("task/1", increment={"salary": 5}, idempotency_key=key)
    assert len(set(digests())) == 2
    await local.erase("task/1")
    assert digests() == []


async def test_a_pinned_deleted_or_erased_target_is_refused(store):
    await store.observe("task/1", {"n": 1})
    await store.correct("task/1", {"n": 5}, unset=["m"])
    for update in ({"increment": {"n": 1}}, {"merge": {"m": {"a": 1}}}, {"merge": {"n": None}}):
        with pytest.raises(FieldPinned):
            await store.observe("task/1", **update)
    assert (await store.observe("task/1", {"n": 9}, increment={"free": 1})).shadowed == ["n"]
    await store.delete("task/1")
    with pytest.raises(EntityDeleted):
        await store.observe("task/1", increment={"free": 1})
    await store.erase("task/1")
    with pytest.raises(EntityErased):
        await store.observe("task/1", increment={"free": 1})


async def test_schemas_and_links_follow_the_result(store):
    await store.set_policy("task", schema={"properties": {"n": {"maximum": 1}}})
    for person in ("person/1", "person/2"):
        await store.observe("task/1", append={"owners": [{"$ref": person}]}, increment={"n": 0.5})
    assert [link.to for link in (await store.links("task/1")).items] == ["person/1", "person/2"]
    with pytest.raises(Invalid, match="maximum"):
        await store.observe("task/1", increment={"n": 0.5})


async def test_limits_hold_for_the_results_and_not_only_for_what_is_sent(database):
    async with connect(database, limits=StoreLimits(snapshot_bytes=1000, request_bytes=5000, depth=3)) as store:
        await store.observe("task/1", append={"l": ["x" * 600]})
        with pytest.raises(TooLarge, match="limit for a snapshot"):
            await store.observe("task/1", append={"l": ["x" * 600]})
        with pytest.raises(TooLarge, match="nesting"):
            await store.observe("task/1", append={"l": [[[1]]]})
        with pytest.raises(TooLarge, match=r"Write 8 of 20: .*Split the array"):
            await store.write_all([{"entity": "task/1", "append": {"l": [1]}}] * 20)
        assert (await store.get("task/1")).version == 1


@pytest.mark.parametrize("checked", [{"entity": "task/1"}, {"entity": "bug/1", "expect": {"where": {"a": None}}}])
async def test_an_array_whose_checks_take_too_long_is_refused(local, monkeypatch, checked):
    await local.set_policy("task", schema={"type": "object"})
    monkeypatch.setattr(allowance, "CHECK_SECONDS", 0)
    with pytest.raises(TooLarge, match="other writers wait"):
        await local.write_all([checked] * 1000)
    await local.write(checked)
    await local.write_all([{"entity": "bug/2"}] * 3)


async def test_an_event_leaves_out_only_its_large_fields_and_names_them(store):
    await store.observe("task/1", {"gone": 1})
    fields = {"log": "x" * 20_000, "status": "done", "first": "y" * 9000, "second": "z" * 8000}
    await store.observe("task/1", fields, unset=["gone"])
    small, large = (await store.events()).items
    assert (small.truncated, small.omitted) == (False, [])
    assert (large.truncated, large.omitted) == (True, ["log", "first"])
    assert large.fields == {"status": "done", "second": "z" * 8000}
    assert large.changed == [*fields, "gone"]
