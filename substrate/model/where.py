"""The language of `where`. It is evaluated here, not in SQL, so every database gives the same answer."""

import operator
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from substrate.errors import Invalid
from substrate.model import jsontext, times
from substrate.model.limits import MAX_PAGE

UPDATED = "$updated"
OR = "$or"
MAX_CONDITIONS = 50
MAX_NESTING = 5
MISSING: Any = object()
"""What `find` gives for a field that is not there, which only `$exists` tells from null."""

NOTHING, BOOLEAN, NUMBER, TEXT, CONTAINER = range(5)
_KINDS = {type(None): NOTHING, object: NOTHING, bool: BOOLEAN, int: NUMBER, float: NUMBER, str: TEXT}

_ORDERINGS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}
_OPERATORS = ("$eq", "$ne", *_ORDERINGS, "$in", "$nin", "$contains", "$exists")
_INSTEAD = {
    OR: '$or takes a list of objects, such as {"$or": [{"status": "new"}, {"size": {"$gt": 3}}]}.',
    UPDATED: '$updated is compared with a time and its zone, such as {"$updated": {"$gt": "2026-12-25T10:00:00Z"}}.',
    "$and": "Put the conditions in one object: all of them must hold.",
    **dict.fromkeys(["$not", "$nor"], "Negate with $ne, $nin or $exists: false."),
    **dict.fromkeys(["$regex", "$like", "$text"], "Search for words, or give a range of text with $gte and $lt."),
    **dict.fromkeys(["$id", "$entity"], "Narrow the ids with prefix. A list is by name unless it is ordered."),
    "$ref": 'Match a reference as {"owner": {"$eq": {"$ref": "person/7"}}}.',
}


def kind_of(value: Any) -> int:
    """The kinds are numbered in the order in which they sort."""
    return _KINDS.get(type(value), CONTAINER)


def find(fields: Mapping[str, Any], name: str) -> Any:
    """The top-level field of this name, or else what its dots lead to through objects, or else `MISSING`."""
    value = fields.get(name, MISSING)
    if value is MISSING and "." in name:
        value = fields
        for step in name.split("."):
            if not isinstance(value, dict):
                return MISSING
            value = value.get(step, MISSING)
    return value


def canonical(value: Any) -> Any:
    """The one spelling of all the values that `where` takes as equal: keys are sorted, and 1.0 is 1."""
    if isinstance(value, dict):
        return {key: canonical(value[key]) for key in sorted(value)}
    if isinstance(value, list | tuple):
        return [canonical(item) for item in value]
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return None if value is MISSING else value


def unknown_name(name: str) -> Invalid:
    """The refusal of a `$` name that is neither the language's nor a field's."""
    if name in (OR, UPDATED):
        return Invalid(f"{name} is not understood in this form. {_INSTEAD[name]}")
    remedy = _INSTEAD.get(name, f"Name a field, a path such as meta.area, or {UPDATED}. In where there is {OR} too.")
    return Invalid(f"{name!r:.80} is not understood here, and names no field that you can read. {remedy}")


class Condition(NamedTuple):
    """A test of one field or path."""

    field: str
    operator: str
    operand: Any
    holds: Callable[[Any], bool]


@dataclass(frozen=True)
class Where:
    """All of its parts must hold."""

    conditions: tuple[Condition, ...] = ()
    time_tests: tuple[Callable[[Any], bool], ...] = ()  # of `$updated`, in microseconds
    alternatives: tuple["Where", ...] = ()  # of `$or`

    @classmethod
    def of(cls, where: Mapping[str, Any] | None) -> Self:
        if where is None:
            return cls()
        if not isinstance(where, Mapping):
            raise Invalid('where must be a JSON object, such as {"status": "open"} or {"size": {"$gt": 3}}.')
        jsontext.check(dict(where), "where", 100)
        if (size := _size(where, MAX_NESTING)) > MAX_CONDITIONS:
            raise Invalid(f"where has {size} conditions. Give at most {MAX_CONDITIONS}.")
        return cls._read(where)

    @classmethod
    def _read(cls, where: Mapping[str, Any]) -> Self:
        # A field may be called $or or $updated too, so a test that does not fit the language's is one of that field.
        conditions, time_tests, alternatives = list[Condition](), list[Callable[[Any], bool]](), list[Where]()
        for name, test in where.items():
            if _is_or(name, test):
                alternatives += map(cls._read, test)
                continue
            for comparison, operand in _operators(test).items():
                holds = _test(comparison, operand)
                if name == UPDATED and (of_time := _time_test(comparison, operand)):
                    time_tests.append(of_time)
                else:
                    conditions.append(Condition(name, comparison, operand, holds))
        return cls(tuple(conditions), tuple(time_tests), tuple(alternatives))

    def matches(self, fields: Mapping[str, Any], updated_ms: int) -> bool:
        for name, _, _, holds in self.conditions:
            if not holds(find(fields, name)):
                return False
        if self.time_tests and not all(holds(updated_ms * 1000) for holds in self.time_tests):
            return False
        return not self.alternatives or any(each.matches(fields, updated_ms) for each in self.alternatives)

    @property
    def unknown_names(self) -> tuple[str, ...]:
        """The `$` names that it takes for fields. Raise `unknown_name` for one that `find` finds in no entity."""
        used = (condition.field for part in self._parts() for condition in part.conditions)
        return tuple(dict.fromkeys(name for name in used if name.startswith("$")))

    @property
    def reads_fields(self) -> bool:
        return any(part.conditions for part in self._parts())

    @property
    def reads_time(self) -> bool:
        return any(part.time_tests for part in self._parts())

    def _parts(self) -> Iterator["Where"]:
        yield self
        for each in self.alternatives:
            yield from each._parts()


def _is_or(name: str, test: Any) -> bool:
    return name == OR and isinstance(test, list | tuple) and bool(test) and all(isinstance(it, dict) for it in test)


def _operators(test: Any) -> dict[str, Any]:
    return test if isinstance(test, dict) and any(key.startswith("$") for key in test) else {"$eq": test}


def _size(where: Mapping[str, Any], nesting_left: int) -> int:
    size = 0
    for name, test in where.items():
        if not _is_or(name, test):
            size += len(_operators(test))
        elif not nesting_left:
            raise Invalid(f"where has $or within $or more than {MAX_NESTING} deep. Put the alternatives in one list.")
        else:
            size += sum(max(_size(each, nesting_left - 1), 1) for each in test)
    return size


def _test(name: str, operand: Any) -> Callable[[Any], bool]:
    if name in ("$eq", "$ne", "$in", "$nin"):
        if name in ("$in", "$nin") and not (isinstance(operand, list | tuple) and len(operand) <= MAX_PAGE):
            raise Invalid(f"{name} takes a list of at most {MAX_PAGE:,} values.")
        options = {_identity(option) for option in ([operand] if name in ("$eq", "$ne") else operand)}
        kinds, wanted = {kind for kind, _ in options}, name in ("$eq", "$in")
        return lambda value: (kind_of(value) in kinds and _identity(value) in options) is wanted
    if compare := _ORDERINGS.get(name):
        if (kind := kind_of(operand)) not in (NUMBER, TEXT):
            raise Invalid(f"{name} takes a number or text.")
        return lambda value: kind_of(value) == kind and compare(value, operand)
    if name == "$contains":
        return lambda value: isinstance(value, list) and any(jsontext.same(item, operand) for item in value)
    if name == "$exists":
        if not isinstance(operand, bool):
            raise Invalid("$exists takes true or false.")
        return lambda value: (value is not MISSING) is operand
    remedy = _INSTEAD.get(name) or f"Use one of {', '.join(_OPERATORS)}."
    raise Invalid(f"where has the unknown operator {name!r:.40}. {remedy}")


def _time_test(name: str, operand: Any) -> Callable[[Any], bool] | None:
    """None if this is not a comparison with times."""
    if name in ("$contains", "$exists"):
        return None
    try:
        return _test(name, list(map(_microseconds, operand)) if name in ("$in", "$nin") else _microseconds(operand))
    except Invalid:
        return None


def _microseconds(text: Any) -> int:
    moment = times.moment(text, UPDATED)
    return times.to_ms(moment) * 1000 + moment.microsecond % 1000


def _identity(value: Any) -> tuple[int, Hashable]:
    """The same for two values exactly if they are equal."""
    kind = kind_of(value)
    if kind != CONTAINER:
        return kind, value if kind else None
    if isinstance(value, dict | list | tuple):
        return kind, jsontext.encode(canonical(value))
    return _identity(jsontext.decode(jsontext.encode(value)))  # An operand may be a subclass, such as an enum.
