"""What a listing and a count should answer, written plainly from the manual and using nothing of the store's."""

import json
from datetime import datetime
from fractions import Fraction
from functools import cmp_to_key
from typing import NamedTuple

ABSENT = "no such field", None


class Entity(NamedTuple):
    name: str
    fields: dict
    position: int
    updated: datetime


def value_at(fields, name):
    if name in fields:
        return fields[name]
    for step in name.split("."):
        if not isinstance(fields, dict) or step not in fields:
            return ABSENT
        fields = fields[step]
    return fields


def or_null(value):
    return None if value is ABSENT else value


def rank(value):
    for place, kinds in enumerate([type(None), bool, int | float, str | datetime]):
        if isinstance(value, kinds):
            return place
    return 4


def equal(a, b):
    if isinstance(a, dict) and isinstance(b, dict):
        return set(a) == set(b) and all(equal(a[key], b[key]) for key in a)
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(map(equal, a, b))
    return rank(a) == rank(b) and a == b


def holds(found, operator, operand):
    value = or_null(found)
    match operator:
        case "$exists":
            return (found is not ABSENT) == operand
        case "$contains":
            return isinstance(value, list) and any(equal(item, operand) for item in value)
        case "$eq" | "$ne":
            return equal(value, operand) == (operator == "$eq")
        case "$in" | "$nin":
            return any(equal(value, each) for each in operand) == (operator == "$in")
    if rank(value) != rank(operand):
        return False
    return {"$gt": value > operand, "$gte": value >= operand, "$lt": value < operand, "$lte": value <= operand}[
        operator
    ]


def matches(entity, where):
    results = []
    for name, test in where.items():
        if name == "$or":
            results.append(any(matches(entity, each) for each in test))
        elif name == "$updated":
            results += [holds(entity.updated, sign, datetime.fromisoformat(time)) for sign, time in test.items()]
        else:
            results += [holds(value_at(entity.fields, name), sign, operand) for sign, operand in test.items()]
    return all(results)


def listed(entities, where, order):
    field = order and order.removeprefix("-")

    def sorted_as(entity):
        value = entity.position if field == "$updated" else field and or_null(value_at(entity.fields, field))
        if rank(value) == 4:
            return 4, json.dumps(value, separators=(",", ":"), ensure_ascii=False)[:200]
        return rank(value), value[:200] if rank(value) == 3 else value

    def compare(a, b):
        if sorted_as(a) != sorted_as(b):
            return -1 if sorted_as(a) < sorted_as(b) else 1
        return -1 if a.name < b.name else 1

    found = [entity for entity in entities if matches(entity, where)]
    return [entity.name for entity in sorted(found, key=cmp_to_key(compare), reverse=field != order)]


def counted(entities, where, group_by, summed):
    """Each group's values, its count and its sums, in no particular order."""
    groups = [] if group_by else [([], [])]
    for entity in (each for each in entities if matches(each, where)):
        values = [or_null(value_at(entity.fields, name)) for name in group_by]
        if not (same := [members for known, members in groups if equal(known, values)]):
            groups.append((values, [entity]))
        else:
            same[0].append(entity)
    return [(values, len(members), {name: _sum(members, name) for name in summed}) for values, members in groups]


def _sum(members, name):
    numbers = [value for entity in members if rank(value := value_at(entity.fields, name)) == 2]
    exact = sum(map(Fraction, numbers))
    if all(isinstance(number, int) for number in numbers) or abs(exact) >= 2**1024 - 2**970:
        return round(exact)
    return float(exact)
