"""What search sees of a text: its terms, without case or optional marks. Queries and snapshots take the same path.

In a script with spaces, a term is a word. In one without, nothing shows where a word ends, so each character is a term,
and so is each pair of neighbours. A query's pairs must then follow one another.
"""

import re
import unicodedata
from collections.abc import Iterator
from functools import cache
from itertools import chain, pairwise
from typing import Any, NamedTuple

from substrate.errors import Invalid

MAX_QUERY_CHARACTERS = 1000
PREFIX_LETTERS = 3  # A term this long also matches those that begin with it.
_MAX_QUERY_WORDS = 32
_WORD_CHARACTERS = 64

_UNSPACED = (
    "\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff"  # Thai, Lao, Tibetan, Myanmar and Khmer
    "\u1950-\u19df\u1a20-\u1aaf\u1b00-\u1b7f\ua980-\ua9ff\uaa60-\uaadf"  # the Tai scripts, Balinese and Javanese
    "\u3005-\u31ff\u3400-\ua4cf\uf900-\ufaff\U00020000-\U0003ffff"  # kana, Bopomofo, Han and Yi
    "\u1100-\u11ff\uac00-\ud7ff"  # Hangul has spaces, but joins particles to its words.
)
_ACCENTS = "\u0300-\u036f\u1ab0-\u1aff\u1dc0-\u1dff\u20d0-\u20ff\ufe20-\ufe2f"
# On a Cyrillic letter, an accent may make another letter.
_PLAIN_ACCENTS = re.compile(f"(?<![\u0400-\u052f])[{_ACCENTS}]+")
_OPTIONAL = re.compile(
    f"[{_ACCENTS}"
    "\u0591-\u05bd\u05bf\u05c1\u05c2\u05c4\u05c5\u05c7"  # Hebrew points
    "\u0610-\u061a\u0640\u064b-\u065f\u0670\u06d6-\u06ed\u08d3-\u08ff\u0730-\u074a"  # Arabic and Syriac vowels
    "\u00ad\u180b-\u180d\u200d\u2060\ufe00-\ufe0f\U000e0100-\U000e01ef"  # invisible hints on how to draw a word
    "\u0f0b]"  # the dot between Tibetan syllables
    f"|(?<=[\u0900-\u0dff{_UNSPACED}])[\u200b\u200c]"  # Elsewhere, these invisible characters divide words.
)
_SAME_LETTERS = str.maketrans(
    {"ø": "o", "ł": "l", "đ": "d", "\u0131": "i", "æ": "ae", "œ": "oe"}
    | dict.fromkeys("\u0450\u0451", "\u0435")  # Cyrillic ie, with a grave or with the dots that are often left out
    | {"\u045d": "\u0438"}  # Cyrillic i with a grave
    | dict.fromkeys("\u0622\u0623\u0625\u0671", "\u0627")  # the forms of alef
    | {"\u06cc": "\u064a", "\u06a9": "\u0643"}  # yeh and kaf, from a Persian keyboard and an Arabic one
)
_ASCII_WORD = re.compile("[a-z0-9]+")


class Wanted(NamedTuple):
    """A query. An index finds the documents that have its `terms`, but cannot tell whether they have its `phrases`."""

    terms: list[str]
    phrases: list[str]

    def is_in(self, document: str) -> bool:
        spaced = f" {document} "
        has_terms = all((f" {term}" if is_prefix(term) else f" {term} ") in spaced for term in self.terms)
        return has_terms and all(f" {phrase} " in spaced for phrase in self.phrases)


def is_prefix(term: str) -> bool:
    return len(term) >= PREFIX_LETTERS


def document(entity: str, fields: dict[str, Any]) -> str:
    """The terms of the entity's id and of its values. Field names are left out, since every entity would match."""
    text = " ".join([entity.partition("/")[2], *_texts(fields)])
    if text.isascii():  # This is the same, only quicker.
        return " ".join([word[:_WORD_CHARACTERS] for word in _ASCII_WORD.findall(text.lower())])
    return " ".join(chain.from_iterable(run + _pairs(run) for run in _runs(text)))


def wanted(query: str) -> Wanted:
    """Punctuation and operators mean nothing, so any text is a valid query."""
    if not isinstance(query, str) or len(query) > MAX_QUERY_CHARACTERS:
        raise Invalid(f"A query must be text of at most {MAX_QUERY_CHARACTERS:,} characters. Shorten it.")
    runs = list({tuple(run): run for run in _runs(query)}.values())[:_MAX_QUERY_WORDS]
    words = [run[0] for run in runs if len(run) == 1]
    phrases = [_pairs(run) for run in runs if len(run) > 1]
    terms = list(dict.fromkeys(chain(words, *phrases)))[:_MAX_QUERY_WORDS]
    return Wanted(terms, [" ".join(pairs) for pairs in phrases])


def _runs(text: str) -> Iterator[list[str]]:
    """Each word alone, and each stretch of unspaced text as its characters and numbers."""
    run_pattern, part_pattern = _patterns()
    for unspaced, word in run_pattern.findall(_folded(text)):
        yield [part[:_WORD_CHARACTERS] for part in (part_pattern.findall(unspaced) if unspaced else [word])]


def _pairs(run: list[str]) -> list[str]:
    return [first + second for first, second in pairwise(run)]


def _folded(text: str) -> str:
    apart = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", text).casefold())
    composed = unicodedata.normalize("NFC", _PLAIN_ACCENTS.sub("", apart))
    return _OPTIONAL.sub("", composed).translate(_SAME_LETTERS)


@cache
def _patterns() -> tuple[re.Pattern[str], re.Pattern[str]]:
    """Made on first use, since `re` has no class for marks, and listing them takes a while."""
    marks = "".join(each for each in map(chr, range(0x300, 0x1F000)) if unicodedata.category(each)[0] == "M")
    letter = rf"[^\W_{_UNSPACED}]"
    character = rf"(?=\w)[{_UNSPACED}](?:\u17d2\w|[{marks}])*+"  # U+17D2 puts a Khmer letter below the one before.
    part = rf"{character}|\d++(?!{letter})"
    return re.compile(rf"((?:{part})++)|({letter}(?:{letter}++|[{marks}])*+)"), re.compile(part)


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
    elif value is not None and not isinstance(value, bool):
        yield str(value)
