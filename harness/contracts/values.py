"""Checks of the values in a contract. Each refusal names its key, so that a file's reader can add the line."""

import difflib
import inspect
import json
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import PurePath, PurePosixPath
from typing import Any, TypeVar

from substrate import Invalid

T = TypeVar("T")
Key = str | int

MAX_TEXT_CHARACTERS = 200_000
MAX_ITEMS = 200
_MAX_EXACT = 2**53 - 1
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")


def as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, sort_keys=True)


def refuse(problem: str, *keys: Key) -> Invalid:
    """`problem` continues a sentence that begins with the key. Positions in lists count from 1."""
    name = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in keys).lstrip(".")
    return Invalid(f"{name or 'The value'} {problem}", key=list(keys), problem=problem)


@contextmanager
def under(*keys: Key) -> Iterator[None]:
    try:
        yield
    except Invalid as error:
        problem = error.details.get("problem", f"is not valid. {error}")
        raise refuse(problem, *keys, *error.details.get("key", ())) from None


def normalise(target: object, *, optional: bool = False, **checks: Callable[[Any], Any]) -> None:
    """Replace attributes of a frozen object with their checked forms."""
    for key, check in checks.items():
        if (value := getattr(target, key)) is not None or not optional:
            with under(key):
                object.__setattr__(target, key, check(value))


def known_keys(table: Mapping[Any, Any], known: Collection[str]) -> None:
    for key in table:
        if key not in known:
            near = difflib.get_close_matches(str(key).lower(), known, 1)
            remedy = f"Did you mean {near[0]}?" if near else f"The keys here are: {', '.join(known)}."
            raise refuse(f"is not a known key. {remedy}", str(key))


def build(kind: Callable[..., T], table: Mapping[str, Any]) -> T:
    """A dataclass from a table of its fields."""
    known_keys(table, list(inspect.signature(kind).parameters))
    return kind(**table)


def wrong(value: Any, wanted: str) -> Invalid:
    found = "missing" if value is None else f"{value!r:.80}"
    return refuse(f"is {found}. Give {wanted}.")


def text(value: Any, wanted: str = "text") -> str:
    if not isinstance(value, str) or not value.strip():
        raise wrong(value, wanted)
    return _storable(value)


def _storable(value: str) -> str:
    if len(value) > MAX_TEXT_CHARACTERS:
        raise refuse(f"is longer than {MAX_TEXT_CHARACTERS:,} characters. Shorten it.")
    if _UNSTORABLE.search(value):
        raise refuse("holds a NUL or half of a surrogate pair. Remove it.")
    return value


def flag(value: Any) -> bool:
    if not isinstance(value, bool):
        raise wrong(value, "true or false")
    return value


def whole(low: int, high: int) -> Callable[[Any], int]:
    def check(value: Any) -> int:
        if type(value) is not int or not low <= value <= high:
            raise wrong(value, f"a whole number from {low} to {high}")
        return value

    return check


def each(check: Callable[[Any], T], wanted: str = "a list, in square brackets") -> Callable[[Any], tuple[T, ...]]:
    def check_all(value: Any) -> tuple[T, ...]:
        if not isinstance(value, list | tuple):
            raise wrong(value, wanted)
        if len(value) > MAX_ITEMS:
            raise refuse(f"has {len(value):,} items. Give at most {MAX_ITEMS}.")
        checked = []
        for position, item in enumerate(value, 1):
            with under(position):
                checked.append(check(item))
        return tuple(checked)

    return check_all


def words(value: Any) -> tuple[str, ...]:
    def word(item: Any) -> str:
        if not isinstance(item, str | PurePath):
            raise wrong(item, "text, in quotes")
        return _storable(str(item))

    checked = each(word, 'a list of words such as ["pytest", "-q"], since no shell splits a command')(value)
    if checked and not checked[0].strip():
        raise wrong(value, "a program as the first word")
    return checked


def inner_path(value: Any) -> str:
    """A path below the contract's folder, spelled the same way on every system."""
    given = text(str(value) if isinstance(value, PurePath) else value, "a path").replace("\\", "/")
    path = PurePosixPath(given)
    if path.is_absolute() or ".." in path.parts or re.match(r"[A-Za-z]:/", given):
        raise wrong(value, "a relative path inside the contract's folder, without ..")
    return str(path)


def plain(value: Any) -> Any:
    """A copy that holds only what JSON carries exactly."""

    def integer(digits: str) -> int:
        if abs(number := int(digits)) > _MAX_EXACT:
            raise ValueError(f"{digits:.40} is too large")
        return number

    try:
        return json.loads(json.dumps(value, allow_nan=False, ensure_ascii=False).encode(), parse_int=integer)
    except (TypeError, ValueError, RecursionError) as error:
        raise refuse(f"holds a value that JSON cannot carry ({error}). Write it as text, in quotes.") from None


def table(value: Any) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise wrong(value, "a table, such as { key = 1 }")
    return dict(plain(dict(value)))
