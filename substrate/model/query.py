"""`where` and `order` for listings. They are evaluated here, not in SQL, so every database gives the same answer."""

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

from substrate.errors import Invalid
from substrate.model import jsontext, names, paging
from substrate.model.limits import MAX_PAGE

UPDATED = "$updated"
MAX_CONDITIONS = 50
_SORTED_CHARACTERS = 200  # keeps a cursor short enough for a URL
_MAX_NEEDLES = 20

SortKey = tuple[int, Any, str]  # the kind of value, the value, the entity


def _kind(value: Any) -> int:
    """Absent, then booleans, numbers, text, and lists and objects."""
    return {type(None): 0, bool: 1, int: 2, float: 2, str: 3}.get(type(value), 4)


def _ordering(compare: Callable[[Any, Any], bool]) -> Callable[[Any, Any], bool]:
    return lambda value, bound: _kind(value) == _kind(bound) and compare(value, bound)


_OPERATORS: dict[str, Callable[[Any, Any], bool]] = {
    "$eq": jsontext.same,
    "$ne": lambda value, other: not jsontext.same(value, other),
    "$gt": _ordering(operator.gt),
    "$gte": _ordering(operator.ge),
    "$lt": _ordering(operator.lt),
    "$lte": _ordering(operator.le),
    "$in": lambda value, options: any(jsontext.same(value, option) for option in options),
    "$nin": lambda value, options: not any(jsontext.same(value, option) for option in options),
}


class Condition(NamedTuple):
    field: str
    operator: str
    operand: Any

    def needles(self) -> list[bytes]:
        """Bytes of which matching fields must hold one, so that the database can skip the rest. Empty: no help."""
        options = {"$eq": [self.operand], "$in": self.operand}.get(self.operator, [])
        if len(options) > _MAX_NEEDLES or not all(isinstance(option, str | bool) for option in options):
            return []
        return [jsontext.encode({self.field: option})[1:-1] for option in options]


@dataclass(frozen=True)
class Query:
    type: str | None
    prefix: str  # how the entities' names begin
    conditions: tuple[Condition, ...]
    order: str | None
    descending: bool
    after: SortKey | None
    conflicts: bool

    @classmethod
    def of(
        cls, type: str | None, where: Mapping[str, Any] | None, order: str | None, prefix: str | None, conflicts: bool
    ) -> Self:
        if not isinstance(conflicts, bool):
            raise Invalid(f"conflicts is {conflicts!r:.40}. Give True or False.")
        type = None if type is None else names.type_name(type)
        if prefix and not type:
            raise Invalid("A prefix narrows the ids of one type. Give the type too.")
        start = f"{type}/{names.label(prefix, 'prefix') if prefix else ''}" if type else ""
        field = None if order is None else names.label(order, "order").removeprefix("-")
        if field == "":
            raise Invalid(f"order names no field. Give one, such as -priority, or {UPDATED}.")
        return cls(type, start, _conditions(where), field, field != order, None, conflicts)

    def continued(self, cursor: str | None) -> Self:
        """This query from the `next` of an earlier page on."""
        return self if cursor is None else replace(self, after=_read_cursor(cursor, self.order))

    def matches(self, fields: Mapping[str, Any]) -> bool:
        return all(_OPERATORS[each.operator](fields.get(each.field), each.operand) for each in self.conditions)

    def key(self, entity: str, position: int, fields: Mapping[str, Any]) -> SortKey:
        value: Any = None if self.order is None else position if self.order == UPDATED else fields.get(self.order)
        kind = _kind(value)
        if kind == 4:
            value = jsontext.encode(value).decode()
        return kind, value[:_SORTED_CHARACTERS] if kind >= 3 else value or 0, entity

    def is_ahead(self, key: SortKey) -> bool:
        return self.after is None or (key < self.after if self.descending else key > self.after)

    def cursor(self, key: SortKey) -> str:
        return paging.to_cursor(self.order, *key)


def field_names(given: Sequence[str], what: str) -> tuple[str, ...]:
    if not isinstance(given, list | tuple) or len(given) > MAX_CONDITIONS:
        raise Invalid(f"{what} takes a list of at most {MAX_CONDITIONS} fields, such as ['status'].")
    return tuple(dict.fromkeys(names.label(name, what) for name in given))


def _read_cursor(cursor: str, order: str | None) -> SortKey:
    ordered_by, kind, value, entity = paging.from_cursor(cursor, object, int, int if order == UPDATED else object, str)
    if ordered_by != order or kind not in range(5) or not isinstance(value, str if kind >= 3 else int | float):
        raise paging.bad_cursor()
    return kind, value, entity


def _conditions(where: Mapping[str, Any] | None) -> tuple[Condition, ...]:
    if where is None:
        return ()
    if not isinstance(where, Mapping):
        raise Invalid('where must be a JSON object, such as {"status": "open"} or {"size": {"$gt": 3}}.')
    jsontext.check(dict(where), "where", 100)
    conditions = []
    for field, test in where.items():
        has_operators = isinstance(test, dict) and any(key.startswith("$") for key in test)
        for name, operand in (test if has_operators else {"$eq": test}).items():
            conditions.append(_condition(field, name, operand))
    if len(conditions) > MAX_CONDITIONS:
        raise Invalid(f"where has {len(conditions)} conditions. Give at most {MAX_CONDITIONS}.")
    return tuple(conditions)


def _condition(field: str, name: str, operand: Any) -> Condition:
    if name not in _OPERATORS:
        raise Invalid(f"where has the unknown operator {name!r:.40}. Use one of {', '.join(_OPERATORS)}.")
    if name in ("$in", "$nin") and not (isinstance(operand, list | tuple) and len(operand) <= MAX_PAGE):
        raise Invalid(f"{name} takes a list of at most {MAX_PAGE:,} values.")
    if name in ("$gt", "$gte", "$lt", "$lte") and _kind(operand) not in (2, 3):
        raise Invalid(f"{name} takes a number or text.")
    return Condition(field, name, operand)
