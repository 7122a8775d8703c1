"""Grants: lists of patterns. A pattern is a type, an id prefix, one entity, or `*` for every ordinary type."""

from bisect import bisect_right
from collections.abc import Callable, Iterable
from functools import cached_property
from operator import itemgetter
from typing import NamedTuple

from substrate.errors import Invalid
from substrate.model import names

EVERYTHING = "*"
MAX_PATTERNS = 1000

Range = tuple[str, str]
"""The entities whose names are at least the first text, and less than the second. Names compare by code point."""

ORDINARY: Range = ("a", "{")  # every entity whose type does not start with _


def pattern(text: str) -> str:
    """The pattern as it is stored."""
    if text == EVERYTHING:
        return text
    kind, slash, rest = text.partition("/")
    try:
        if not slash or rest == "*":
            stored = names.type_name(kind)
        elif rest.endswith("*"):
            stored = names.entity_name(f"{text[:-1]}x")[:-1] + "*"
        else:
            stored = names.entity_name(text)
    except Invalid:
        raise Invalid(
            f"{text!r:.80} is not a pattern. Give a type (task), an id prefix (ticket/acme/*), one entity, or *."
        ) from None
    if stored.startswith("_"):
        raise Invalid(f"Types that start with _ are for the operator alone. Leave {text!r:.80} out.")
    return stored


class Grant:
    """Stored patterns, ready to be matched."""

    def __init__(self, patterns: Iterable[str] = ()) -> None:
        self._patterns = frozenset(patterns)
        self.everything = EVERYTHING in self._patterns
        self.types = frozenset(map(names.type_of, self._patterns - {EVERYTHING}))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Grant) and (other is self or self._patterns == other._patterns)

    def __hash__(self) -> int:
        return hash(self._patterns)

    def covers(self, entity: str) -> bool:
        if entity.startswith("_"):
            return False
        type = names.type_of(entity)
        if self.covers_all(type):
            return True
        ranges = self._ranges.get(type, ())
        following = bisect_right(ranges, entity, key=itemgetter(0))
        return following > 0 and entity < ranges[following - 1][1]

    def touches(self, type: str) -> bool:
        """Whether it covers any entity of this type."""
        return type in self.types or (self.everything and not type.startswith("_"))

    def covers_all(self, type: str) -> bool:
        return type in self._patterns or (self.everything and not type.startswith("_"))

    def ranges(self, type: str) -> list[Range]:
        """Exactly the names of this type that it covers, in order and without overlap."""
        return [beginning_with(f"{type}/")] if self.covers_all(type) else list(self._ranges.get(type, ()))

    def all_ranges(self) -> list[Range]:
        """Like `ranges`, for every type."""
        return [ORDINARY] if self.everything else sorted(names for type in self.types for names in self.ranges(type))

    def beginnings(self, type: str) -> list[str]:
        """Every name of this type that it covers begins with one of these."""
        if self.covers_all(type):
            return [f"{type}/"]
        return [each.removesuffix("*") for each in self._patterns if each.startswith(f"{type}/")]

    @cached_property
    def _ranges(self) -> dict[str, list[Range]]:
        """What the prefixes and the single entities cover, by type."""
        partial = (each for each in self._patterns if "/" in each)
        by_type: dict[str, list[Range]] = {}
        for low, high in sorted(beginning_with(each[:-1]) if each.endswith("*") else only(each) for each in partial):
            joined = by_type.setdefault(names.type_of(low), [])
            if joined and low <= joined[-1][1]:
                joined[-1] = joined[-1][0], max(joined[-1][1], high)
            else:
                joined.append((low, high))
        return by_type


class Reach(NamedTuple):
    """What a caller may read. The `grant` narrows a query in SQL, and calling this then decides for each entity.

    The two differ only for threads, which also take being among their participants.
    """

    grant: Grant
    sees: Callable[[str], bool]
    participant: str | None = None  # if set, every thread that the caller may read lists this id

    def __call__(self, entity: str) -> bool:
        return self.sees(entity)


def only(entity: str) -> Range:
    return entity, f"{entity}\x01"  # No name holds a control character.


def beginning_with(prefix: str) -> Range:
    stem = prefix.rstrip("\U0010ffff")  # The last code point has no successor.
    following = ord(stem[-1]) + 1
    return prefix, stem[:-1] + chr(0xE000 if following == 0xD800 else following)  # Surrogates cannot be stored.
