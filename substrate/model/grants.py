"""Grants: lists of patterns. A pattern is a type, an id prefix, one entity, or `*` for every ordinary type."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from substrate.errors import Invalid
from substrate.model import names

EVERYTHING = "*"
MAX_PATTERNS = 1000

Range = tuple[str, str]
"""The entities whose names are at least the first text, and less than the second. Names compare by code point."""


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
        self._prefixes = tuple(each[:-1] for each in self._patterns if each.endswith("*"))
        self.everything = EVERYTHING in self._patterns
        self.types = frozenset(map(names.type_of, self._patterns - {EVERYTHING}))

    def covers(self, entity: str) -> bool:
        return not entity.startswith("_") and (
            entity.startswith(self._prefixes) or names.type_of(entity) in self._patterns or entity in self._patterns
        )

    def touches(self, type: str) -> bool:
        """Whether it covers any entity of this type."""
        return type in self.types or (self.everything and not type.startswith("_"))

    def covers_all(self, type: str) -> bool:
        return type in self._patterns or (self.everything and not type.startswith("_"))

    def ranges(self, type: str) -> list[Range]:
        """Exactly the names of this type that it covers, in order and without overlap."""
        if self.covers_all(type):
            return [beginning_with(f"{type}/")]
        own = [each for each in self._patterns if each.startswith(f"{type}/")]
        joined: list[Range] = []
        for low, high in sorted(beginning_with(it[:-1]) if it.endswith("*") else (it, f"{it}\x01") for it in own):
            if joined and low <= joined[-1][1]:
                joined[-1] = joined[-1][0], max(joined[-1][1], high)
            else:
                joined.append((low, high))
        return joined


class Reach(NamedTuple):
    """What a caller may read. The `grant` narrows a query in SQL, and calling this then decides for each entity.

    The two differ only for threads, which also take being among their participants.
    """

    grant: Grant
    sees: Callable[[str], bool]

    def __call__(self, entity: str) -> bool:
        return self.sees(entity)


def beginning_with(prefix: str) -> Range:
    stem = prefix.rstrip("\U0010ffff")  # The last code point has no successor.
    following = ord(stem[-1]) + 1
    return prefix, stem[:-1] + chr(0xE000 if following == 0xD800 else following)  # Surrogates cannot be stored.
