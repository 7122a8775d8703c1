"""What search sees of a text: its words, without case or accents. Queries and snapshots take the same path."""

import re
import unicodedata
from collections.abc import Iterator
from typing import Any

from substrate.errors import Invalid

MAX_QUERY_CHARACTERS = 1000
_MAX_QUERY_WORDS = 32
_WORD_CHARACTERS = 64
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"  # scripts without spaces: each character is a word
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W_{_UNSPACED}]+")
_STROKED = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "\u0131": "i", "æ": "ae", "œ": "oe"})


def words(text: str) -> list[str]:
    if not text.isascii():
        parts = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", text).casefold())
        text = "".join(part for part in parts if not unicodedata.combining(part)).translate(_STROKED)
    return [word[:_WORD_CHARACTERS] for word in _WORD.findall(text.lower())]


def document(entity: str, fields: dict[str, Any]) -> str:
    """The words of the entity's id and of its values. Field names are left out, since every entity would match."""
    return " ".join(words(" ".join([entity.partition("/")[2], *_texts(fields)])))


def query_words(query: str) -> list[str]:
    """Punctuation and operators mean nothing, so any text is a valid query."""
    if not isinstance(query, str) or len(query) > MAX_QUERY_CHARACTERS:
        raise Invalid(f"A query must be text of at most {MAX_QUERY_CHARACTERS:,} characters. Shorten it.")
    return list(dict.fromkeys(words(query)))[:_MAX_QUERY_WORDS]


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
    elif value is not None and not isinstance(value, bool):
        yield str(value)
