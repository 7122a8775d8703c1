"""The language of `where`, counts and descriptions, as a caller meets them."""

import enum
import json
from datetime import timedelta

import pytest

from substrate import Invalid
from substrate.paging import every
from substrate.storage.reads import describing


async def put(store, type, *each):
    return await store.write_all([{"entity": f"{type}/{n}", "fields": fields} for n, fields in enumerate(each)])


async def ids(store, where=None, **options):
    return [int(each.entity[2:]) async for each in every(store.list, "t", where=where, **options)]


async def test_paths_alternatives_and_times_find_the_right_rows(store):
    await put(
        store,
        "t",
        {"meta": {"area": "web"}, "tags": ["a", 1]},
        {"meta": {"area": "api"}, "tags": "a", "due": None},
        {"meta.area": "app", "meta": {"area": "web"}},
        {"meta": "web"},
    )
    before = ((await store.get("t/0")).updated_at - timedelta(microseconds=1)).isoformat()

    assert await ids(store, {"meta.area": "web"}) == [0]
    assert await ids(store, {"meta.area": {"$ne": "web"}}) == [1, 2, 3]
    assert await ids(store, order="-meta.area") == [0, 2, 1, 3]
    assert await ids(store, {"$or": [{"meta.area": "app"}, {"tags": {"$contains": "a"}}]}) == [0, 2]
    assert await ids(store, {"due": {"$exists": True}}) == [1]
    assert await ids(store, {"due": None}) == [0, 1, 2, 3]
    assert await ids(store, {"$updated": {"$gt": before}}) == [0, 1, 2, 3]
    assert await ids(store, {"$updated": {"$lte": before}}) == []


def nested(depth):
    return {"$or": [nested(depth - 1)]} if depth else {"a": 1}


async def test_what_cannot_be_answered_is_refused_with_a_remedy(store):
    await put(store, "t", {"a": 1})

    for where, remedy in [
        ({"$and": [{"a": 1}]}, "one object"),
        ({"$not": {"a": 1}}, r"\$ne"),
        ({"a": {"$not": {"$gt": 1}}}, r"\$ne"),
        ({"a": {"$regex": "x"}}, "Search"),
        ({"a": {"$ref": "person/7"}}, r"\$eq"),
        ({"$or": {"a": 1}}, "list of objects"),
        ({"$or": []}, "list of objects"),
        ({"$or": [{"a": 1}, {"$created": 1}]}, "Name a field"),
        ({"$updated": {"$gt": "2026-12-25"}}, "zone"),
        ({"$updated": {"$gt": 5}}, "zone"),
        ({"a": {"$exists": "no"}}, "true or false"),
        ({"$or": [{}] * 51}, "at most 50"),
        (nested(6), "one list"),
    ]:
        for ask in (store.list, store.count):
            with pytest.raises(Invalid, match=remedy):
                await ask("t", where=where)
    for options in ({"group_by": ["$id"]}, {"sum": ["$n"]}, {"sum": ["$updated"]}, {"group_by": "a"}, {"after": "x"}):
        with pytest.raises(Invalid):
            await store.count("t", **options)
    with pytest.raises(Invalid, match="not understood"):
        await store.list("t", order="-$created")


async def test_a_field_whose_name_begins_with_a_dollar_is_still_found(store):
    await put(store, "t", {"$price": 2, "$or": "x", "$updated": 7}, {"$price": 1, "$meta": {"a": 1}})

    assert await ids(store, {"$price": {"$lt": 2}}) == [1]
    assert await ids(store, {"$price": 3}) == []
    assert await ids(store, {"$or": "x", "$updated": 7}) == [0]
    assert await ids(store, {"$meta.a": 1}) == [1]
    assert await ids(store, order="$price") == [1, 0]
    assert (await store.count("t", sum=["$price"])).items[0].sum == {"$price": 3}


async def test_an_enum_matches_its_value_with_or_without_an_index(local):
    status = enum.StrEnum("Status", ["open"])
    await put(local, "t", {"s": "open"}, {"s": "done"})
    assert await ids(local, {"s": status.open}) == [0]
    await local.create_index("t", "s")
    assert await ids(local, {"s": {"$in": [status.open]}}) == [0]


async def test_cursors_of_the_first_release_go_on(local):
    await put(local, "t", {"n": 3}, {"n": 2.5}, {"n": "x"})
    await local.create_index("t", "n")

    assert await ids(local, after="W251bGwsMCwwLCJ0LzAiXQ") == [1, 2]
    assert await ids(local, order="n", after="WyJuIiwyLDIuNSwidC8xIl0") == [0, 2]
    assert await ids(local, order="-$updated", after="WyIkdXBkYXRlZCIsMiwzLCJ0LzIiXQ") == [1, 0]


async def test_a_count_groups_as_where_compares_and_sums_exactly(store):
    values = [(1, 1e100), (1.0, 0.1), (True, 2**60 + 1), (None, "7"), (1, -1e100), ("1", True)]
    await put(store, "t", *({"g": g, "n": n} for g, n in values), {"n": 2}, {"g": "gone"})
    await store.delete("t/7")

    page = await store.count("t", group_by=["g"], sum=["n"])

    assert json.dumps([[each.group["g"], each.count, each.sum["n"]] for each in page.items]) == json.dumps(
        [[None, 2, 2], [True, 1, 2**60 + 1], [1, 3, 0.1], ["1", 1, 0]]
    )
    assert (await store.count("t")).items[0].model_dump() == {"group": {}, "count": 7, "sum": {}}
    assert (await store.count("t", where={"g": 5}, sum=["n"])).items[0].sum == {"n": 0}
    assert (await store.count("t", where={"g": 5}, group_by=["g"])).items == []
    [at_once] = (await store.count("t", group_by=["$updated"])).items
    assert at_once.group == {"$updated": (await store.get("t/0")).model_dump(mode="json")["updated_at"]}
    with pytest.raises(Invalid, match="cursor"):
        await store.count("t", group_by=["n"], after=(await store.count("t", group_by=["g"], limit=1)).next)


async def test_a_description_has_types_fields_and_the_schema(store):
    await put(store, "t", {"a": 1, "b": [1]}, {"a": "x"}, {"a": 2.5}, {"hidden": 1})
    await put(store, "t_", {})
    await put(store, "gone", {})
    await store.write_all([{"entity": name, "op": "delete"} for name in ("t/3", "gone/0")])
    await store.set_policy("t", schema={"type": "object"})

    assert [(each.type, each.count) async for each in every(store.describe, limit=1)] == [("t", 3), ("t_", 1)]
    [one] = (await store.describe("t")).items
    assert (one.count, one.sampled, one.json_schema) == (3, None, {"type": "object"})
    assert {name: (each.kinds, each.count) for name, each in one.fields.items()} == {
        "a": (["number", "string"], 3),
        "b": (["array"], 1),
    }


async def test_a_sampled_description_says_so_and_shows_new_fields(local, monkeypatch):
    monkeypatch.setattr(describing, "SAMPLE", 4)
    await put(local, "t", *[{"old": 1}] * 8, {"new": 1})

    [one] = (await local.describe("t")).items

    assert (one.count, one.sampled, list(one.fields)) == (9, 4, ["old", "new"])
