"""Seeded questions, checked against a plain model. An answer depends on no index, plan, page size or database."""

import random
from collections import Counter
from datetime import UTC, datetime, timedelta
from itertools import pairwise

import pytest

from substrate.model import index_keys
from substrate.model.grants import Grant, Reach
from substrate.model.query import sort_value
from substrate.model.records import Writer
from substrate.model.where import Where
from substrate.paging import every
from substrate.storage import racing
from substrate.storage.commit import groups
from substrate.storage.maintenance import indexing
from substrate.storage.reads import counting, listing, matching
from tests.store import question_model as model

HUGE = 7**4500  # near the longest integer that a store takes, and too long for PostgreSQL to index whole
NUMBERS = [0, -0.0, 1, 1.0, -1, -1.01, 0.1, 2, 2.5, 16, 17, 256, 5e-324, 1e308, -1e308, 10**308]
NUMBERS += [2**53, 2.0**53, 2**53 + 1, -(2**53) - 1, 2**64, HUGE, HUGE + 1, HUGE + 2, -HUGE, -HUGE - 1]
TEXTS = ["", "a", "a\0", "a\0b", "ab", "B", 'q"\\', "é", "\uffff", "\U0001f600", "\U0010ffff"]
TEXTS += ["x" * 199, "x" * 200, "x" * 200 + "a", "x" * 200 + "b", "é" * 150, "\U0001f600" * 300]
CONTAINERS = [[], {}, [1], [1.0], [True], ["a", 2], {"k": 1, "l": 2}, {"l": 2.0, "k": 1}, [[1], None], ["x" * 300]]
VALUES = [None, True, False, *NUMBERS, *TEXTS, *CONTAINERS, ["x" * 301]]
FEW = ["open", "done", 1, 1.0, True, None]
POOLS = {"any": VALUES, "few": FEW, "n": NUMBERS, "m.x": [*FEW, *CONTAINERS]}
NAMES = [f"t/{owner}/{n}" for owner in ("a", "ab", "b", "é", "\U0001f600") for n in range(14)] + ["t_/a/1", "u/a/1"]
GRANTS = [None, ["*"], ["t"], ["t/a/*"], ["t/b/*", "t/\U0001f600/*", "u"], ["t/ab/1*", *NAMES[::5]]]
PREFIXES = [None, None, None, "a", "b/1", "\U0001f600"]


def some_fields(rng):
    fields = {name: rng.choice(pool) for name, pool in POOLS.items() if rng.random() < 0.8}
    if "m.x" in fields and rng.random() < 0.7:
        fields["m"] = {"x": fields.pop("m.x")}
    elif rng.random() < 0.5:
        fields["m"] = rng.choice([{"x": "open"}, "x", [{"x": 1}], {}])
    return fields


def some_where(rng, entities, depth=0):
    where = {}
    for name in rng.choices([*POOLS, *POOLS, "$updated", "$or"], k=rng.choice([0, 1, 1, 1, 2])):
        if name == "$updated":
            time = rng.choice(entities).updated + timedelta(microseconds=rng.choice([0, 0, 1]))
            where[name] = {rng.choice(["$gt", "$gte", "$lt", "$lte", "$eq", "$ne"]): time.isoformat()}
        elif name != "$or":
            where[name] = dict(some_test(rng, POOLS[name]) for _ in range(rng.choice([1, 1, 2])))
        elif rng.random() < 0.5:  # An index serves alternatives that are all about one field.
            field = rng.choice(list(POOLS))
            where[name] = [{field: dict([some_test(rng, POOLS[field])])} for _ in range(2)]
        elif depth < 2:
            where[name] = [some_where(rng, entities, depth + 1) for _ in range(2)]
    return where


def some_test(rng, pool):
    match operator := rng.choice(
        ["$eq", "$eq", "$in", "$in", "$ne", "$nin", "$gt", "$gte", "$lt", "$lte", "$contains", "$exists"]
    ):
        case "$eq" | "$ne":
            return operator, rng.choice(pool)
        case "$in" | "$nin":
            return operator, rng.sample(pool, rng.randrange(5))
        case "$contains":
            return operator, rng.choice([1, True, "a", [1.0], None])
        case "$exists":
            return operator, rng.random() < 0.5
    return operator, rng.choice([value for value in pool if model.rank(value) in (2, 3)])


async def change_some(store, clock, rng, entities, deleted, how_many):
    """Make the same changes to the store and to the model's `entities`. One commit may change an entity twice."""
    for _ in range(how_many // 10):
        clock[0] += 1
        writes, results = [], []
        fields_of = {name: entity.fields for name, entity in entities.items()}
        for name in rng.choices(NAMES, k=10):
            if name in deleted:
                deleted.remove(name)
                writes.append({"entity": name, "op": "restore"})
            elif name in fields_of and rng.random() < 0.2:
                deleted.add(name)
                writes.append({"entity": name, "op": "delete"})
            else:
                old, fields_of[name] = fields_of.get(name, {}), some_fields(rng)
                writes.append({"entity": name, "fields": fields_of[name], "unset": list(old.keys() - fields_of[name])})
            results.append((name, fields_of[name]))
        for (name, fields), receipt in zip(results, await store.write_all(writes), strict=True):
            entities[name] = model.Entity(name, fields, receipt.position, datetime.fromtimestamp(clock[0], UTC))


def covers(pattern, name):
    return pattern in ("*", name, name.partition("/")[0]) or (pattern[-1] == "*" and name.startswith(pattern[:-1]))


async def ask_some(store, rng, entities):
    patterns, prefix, where = rng.choice(GRANTS), rng.choice(PREFIXES), some_where(rng, entities)
    if patterns:
        grant = Grant(patterns)
        store = store.acting_as(Writer(id="tenant", tier="token"), lambda sql: Reach(grant, grant.covers))
    readable = [each for each in entities if any(covers(pattern, each.name) for pattern in patterns or "*")]
    of_type = [each for each in readable if each.name.startswith(f"t/{prefix or ''}")]
    order = rng.choice([None, None, *(sign + name for sign in ("", "-") for name in [*POOLS, "$updated"])])
    asked = {"where": where, "prefix": prefix, "limit": rng.choice([2, 7, 25])}
    type = None if prefix is None and rng.random() < 0.1 else "t"

    found = [each.entity async for each in every(store.list, type, order=order, **asked)]
    assert found == model.listed(of_type if type else readable, where, order), (patterns, asked, order)

    group_by, summed = rng.sample(list(POOLS), rng.randrange(3)), rng.sample(["n", "any", "few"], rng.randrange(2))
    asked["limit"] = rng.choice([5, 25])
    counts = [each async for each in every(store.count, "t", group_by=group_by, sum=summed, **asked)]
    expected = model.counted(of_type, where, group_by, summed)
    assert len(counts) == len(expected), (patterns, asked, group_by)
    for values, number, sums in expected:
        [same] = [each for each in counts if model.equal([each.group[name] for name in group_by], values)]
        assert (same.count, same.sum) == (number, sums), (patterns, asked, group_by, values)


@pytest.fixture
def winners(monkeypatch):
    """Steps are tiny, and every plan runs to its end and must agree. Counts the plans by their place in a race."""
    for name, size in {"STEP_ROWS": 5, "STEP_KEYS": 11, "STEP_RANGES": 2}.items():
        monkeypatch.setattr(matching, name, size)
    monkeypatch.setattr(indexing, "STEP_ROWS", 7)
    finished = Counter()

    def each_alone(*plans):
        answers = [racing.race(plan) for plan in plans]
        finished.update(range(len(plans)))
        plain = [[(key, it.count, it.sums) for key, it in a] if a and len(a[0]) == 2 else a for a in answers]
        assert all(each == plain[0] for each in plain)
        return answers[finished[0] % len(answers)]

    monkeypatch.setattr(listing, "race", each_alone)
    monkeypatch.setattr(counting, "race", each_alone)
    return finished


@pytest.mark.parametrize("seed", [1, 2])
async def test_every_plan_gives_the_answer_of_a_plain_model(local, seed, winners, monkeypatch):
    clock = [1_800_000_000]
    monkeypatch.setattr(groups, "now_ms", lambda: clock[0] * 1000)
    rng, entities, deleted = random.Random(seed), {}, set()
    for indexed in ([], ["any", "few"], ["n", "m.x"]):
        await change_some(local, clock, rng, entities, deleted, 60)
        for field in indexed:
            await local.create_index("t", field)
        await change_some(local, clock, rng, entities, deleted, 40)
        for _ in range(60 if indexed else 20):
            await ask_some(local, rng, [each for each in entities.values() if each.name not in deleted])

    assert await indexing.first_wrong(local.engine.read) is None
    assert winners[2] > 10


def test_alternatives_on_one_field_narrow_an_index_to_each_key_once():
    def covered(where):
        spans = index_keys.spans(Where.of(where), "n")
        keys = [(n, index_keys.of_field({"n": n}, "n")) for n in range(10)]
        return spans and [n for low, high in spans for n, key in keys if low <= key < high]

    either = [{"n": {"$gt": 6}}, {"n": {"$in": [8, 3]}}, {"$or": [{"n": 3}, {"n": {"$lt": 2}}]}]
    assert covered({"$or": either}) == [0, 1, 3, 7, 8, 9]
    assert covered({"$or": either, "n": {"$in": [0, 2, 7, 9], "$gt": 0}}) == [7, 9]
    assert covered({"$or": [*either, {"other": 1}]}) is None


def test_index_keys_sort_as_their_values_do():
    rng = random.Random(3)
    numbers = [rng.choice([-1, 1]) * rng.getrandbits(rng.randrange(1, 70)) for _ in range(2000)]
    numbers += [number * 2.0 ** rng.randrange(-80, 10) for number in numbers] + list(map(float, numbers))
    ordered = sorted(sort_value(value) for value in [*VALUES, *numbers])

    for lesser, greater in pairwise(ordered):
        low, high = index_keys.encode(lesser), index_keys.encode(greater)
        assert low == high if lesser == greater else low < high or (low == high and index_keys.is_rounded(low))
