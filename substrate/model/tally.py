"""Counting in groups. The result does not depend on the order in which entities are added."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from hashlib import sha256
from typing import Any

from substrate.model import jsontext, paging, times
from substrate.model.query import SORTED_CHARACTERS, check_sort_value, sort_value
from substrate.model.where import NUMBER, TEXT, UPDATED, canonical, find, kind_of

GroupKey = tuple[tuple[int, Any, str], ...]
"""For each field: the kind of value, the value as it sorts, and a digest if that is only its beginning."""

_FRACTION_BITS = 1074  # every float is a whole multiple of 2 ** -1074


@dataclass(slots=True)
class Sum:
    """Exact, and rounded once at the end. Values that are not numbers add nothing."""

    integers: int = 0
    floats: int | None = None  # in units of the smallest float

    def add(self, value: Any) -> None:
        if type(value) is int:
            self.integers += value
        elif kind_of(value) == NUMBER:
            numerator, denominator = value.as_integer_ratio()
            self.floats = (self.floats or 0) + (numerator << _FRACTION_BITS + 1 - denominator.bit_length())

    @property
    def total(self) -> int | float:
        if self.floats is None:
            return self.integers
        exact = self.integers + Fraction(self.floats, 1 << _FRACTION_BITS)
        try:
            return float(exact)
        except OverflowError:  # JSON has no Infinity, but it has long integers.
            return round(exact)


@dataclass(slots=True)
class Group:
    member: str  # Long values are read from it again, so that many groups take little memory.
    sums: list[Sum]
    count: int = 0


class Tally:
    """Keeps only the first `most` groups past `after`, however many there are."""

    def __init__(self, group_by: Sequence[str], summed: Sequence[str], after: GroupKey | None, most: int) -> None:
        self._group_by, self._summed, self._after, self._most = group_by, summed, after, most
        self._groups: dict[GroupKey, Group] = {}
        self._last: GroupKey | None = None  # later groups are known not to be among the first

    def add(self, entity: str, fields: Mapping[str, Any], updated_ms: int) -> None:
        key = tuple([_part(group_value(name, fields, updated_ms)) for name in self._group_by])
        if (group := self._groups.get(key)) is None:
            if (self._after is not None and key <= self._after) or (self._last is not None and key > self._last):
                return
            group = self._groups[key] = Group(entity, [Sum() for _ in self._summed])
        group.count += 1
        for name, running in zip(self._summed, group.sums, strict=True):
            running.add(find(fields, name))
        if len(self._groups) > 2 * self._most:
            self._groups = dict(self.first())
            self._last = max(self._groups)

    def first(self) -> list[tuple[GroupKey, Group]]:
        return [(key, self._groups[key]) for key in sorted(self._groups)[: self._most]]


def group_value(name: str, fields: Mapping[str, Any], updated_ms: int) -> Any:
    return times.to_text(times.from_ms(updated_ms)) if name == UPDATED else canonical(find(fields, name))


def cursor(group_by: Sequence[str], key: GroupKey) -> str:
    return paging.to_cursor(_digest(group_by), *(item for part in key for item in part))


def read_cursor(group_by: Sequence[str], text: str) -> GroupKey:
    grouped_by, *items = paging.from_cursor(text, str, *[int, object, object] * len(group_by))
    key = tuple(zip(items[::3], items[1::3], items[2::3], strict=True))
    if not key or grouped_by != _digest(group_by) or not all(isinstance(digest, str) for _, _, digest in key):
        raise paging.bad_cursor()
    for kind, value, _ in key:
        check_sort_value(kind, value)
    return key


def _part(value: Any) -> tuple[int, Any, str]:
    kind, sorted_as = sort_value(value)
    return kind, sorted_as, _digest(value) if kind >= TEXT and len(sorted_as) == SORTED_CHARACTERS else ""


def _digest(value: Any) -> str:
    return sha256(jsontext.encode(value)).hexdigest()[:32]
