"""The types of a contract's values, checked by pydantic. Each refusal names its key, so a reader can add the line."""

import dataclasses
import difflib
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import PurePath, PurePosixPath
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, TypeAdapter, ValidationError, WrapValidator

from substrate import Invalid

T = TypeVar("T")
Key = str | int

MAX_TEXT_CHARACTERS = 200_000
MAX_ITEMS = 200
_MAX_EXACT = 2**53 - 1
_EXPLAINED = ("value_error", "too_long", "string_too_long", "string_unicode")  # these errors name their own cause
_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


class InvalidValue(Invalid, ValueError):
    """Also a ValueError, so that pydantic reports the position of the item that raised it."""


def as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, sort_keys=True)


def refuse(problem: str, *keys: Key) -> Invalid:
    """`problem` continues a sentence that begins with the key. Positions in lists count from 1."""
    name = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in keys).lstrip(".")
    return InvalidValue(f"{name or 'The value'} {problem}", key=list(keys), problem=problem)


def wrong(value: Any, wanted: str) -> Invalid:
    return refuse(f"is {'missing' if value is None else f'{value!r:.80}'}. Give {wanted}.")


@contextmanager
def under(*keys: Key) -> Iterator[None]:
    """Put these keys in front of the key of any refusal in the block."""
    try:
        yield
    except Invalid as error:
        problem = error.details.get("problem", f"is not valid. {error}")
        raise refuse(problem, *keys, *error.details.get("key", ())) from None


def give(wanted: str) -> WrapValidator:
    """Marks a type with the remedy for a value that does not have it."""

    def check(value: Any, handler: Callable[[Any], Any]) -> Any:
        try:
            return handler(value)
        except ValidationError as error:
            first = error.errors()[0]
            if first["loc"] or first["type"] in _EXPLAINED:
                raise
            raise wrong(value, wanted) from None

    return WrapValidator(check)


def parse(kind: Any, value: Any) -> Any:
    """The value in its checked form."""
    try:
        return _adapter(kind).validate_python(value)
    except ValidationError as error:
        first = error.errors()[0]
    with under(*(key + 1 if isinstance(key, int) else key for key in first["loc"])):
        raise first.get("ctx", {}).get("error") or refuse(f"is not valid. {first['msg']}.")


def parse_fields(target: Any, kind: Any) -> None:
    """Replace each field that the frozen dataclass `kind` declares with its checked form. A subclass's are left."""
    for field in dataclasses.fields(kind):
        with under(field.name):
            object.__setattr__(target, field.name, parse(field.type, getattr(target, field.name)))


def fields_of(instance: Any) -> dict[str, Any]:
    """Unlike `dataclasses.asdict`, this copies no value."""
    return {field.name: getattr(instance, field.name) for field in dataclasses.fields(instance)}


def known_keys(kind: Any, table: Mapping[str, Any]) -> None:
    known = [field.name for field in dataclasses.fields(kind)]
    for key in table:
        if key not in known:
            near = difflib.get_close_matches(str(key).lower(), known, 1)
            remedy = f"Did you mean {near[0]}?" if near else f"The keys here are: {', '.join(known)}."
            raise refuse(f"is not a known key. {remedy}", str(key))


def build(kind: type[T], table: Mapping[str, Any]) -> T:
    """A dataclass from a table of its fields."""
    known_keys(kind, table)
    return kind(**table)


def table(value: Any) -> dict[str, Any]:
    """A copy that holds only what JSON carries exactly."""
    if not isinstance(value, Mapping):
        raise wrong(value, "a table, such as { key = 1 }")
    try:
        return dict(json.loads(json.dumps(dict(value), allow_nan=False, ensure_ascii=False).encode(), parse_int=_exact))
    except (TypeError, ValueError, RecursionError) as error:
        raise refuse(f"holds a value that JSON cannot carry ({error}). Write it as text, in quotes.") from None


def _exact(digits: str) -> int:
    if abs(int(digits)) > _MAX_EXACT:
        raise ValueError(f"{digits:.40} is too large")
    return int(digits)


def _without_nul(text: str) -> str:
    if "\0" in text:
        raise refuse("holds a NUL character. Remove it.")
    return text


def _with_program(words: Sequence[str]) -> Sequence[str]:
    if words and not words[0].strip():
        raise wrong(list(words), "a program as the first word")
    return words


def _inside_folder(text: str) -> str:
    """The path, spelled the same way on every system."""
    given = text.replace("\\", "/")
    path = PurePosixPath(given)
    if path.is_absolute() or ".." in path.parts or re.match(r"[A-Za-z]:/", given):
        raise wrong(text, "a relative path inside the contract's folder, without ..")
    return str(path)


_PATH_AS_TEXT = BeforeValidator(lambda value: str(value) if isinstance(value, PurePath) else value)
_TEXT_LIMITS = Field(strict=True, max_length=MAX_TEXT_CHARACTERS)
NotBlank = Annotated[str, _TEXT_LIMITS, Field(pattern=r"\S"), AfterValidator(_without_nul)]
Text = Annotated[NotBlank, give("text")]
InnerPath = Annotated[NotBlank, _PATH_AS_TEXT, give("a path"), AfterValidator(_inside_folder)]
Table = Annotated[Mapping[str, Any], PlainValidator(table)]
Items = Annotated[Sequence[T], Field(max_length=MAX_ITEMS), AfterValidator(tuple)]
List = Annotated[Items[T], give("a list, in square brackets")]
Words = Annotated[
    Items[Annotated[str, _TEXT_LIMITS, AfterValidator(_without_nul), _PATH_AS_TEXT, give("text, in quotes")]],
    give('a list of words such as ["pytest", "-q"], since no shell splits a command'),
    AfterValidator(_with_program),
]
