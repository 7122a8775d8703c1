"""Grants: lists of patterns. A pattern is a type, an id prefix, one entity, or `*` for every ordinary type."""

from collections.abc import Iterable

from substrate.errors import Invalid
from substrate.model import names

EVERYTHING = "*"
MAX_PATTERNS = 1000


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
