"""JSON Schemas that someone else wrote. No `$ref` is ever fetched, and `format` is not checked.

Stored schemas must keep their verdicts. So the library is given a copy, in which patterns mean what they do in Python
and a `$ref` that cannot be followed matters only to a value that reaches it.
"""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from contextvars import ContextVar
from functools import lru_cache, reduce
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

from substrate.json_schema import patterns, references

_MAX_LISTED_BYTES = 100_000  # the library finds all problems at once, so a larger value is told only its first
_MAX_COMPILED_PATTERN_BYTES = 100_000_000
# The library recurses for each level of schema, and a stack overflow there would end the process.
_MAX_LEVELS_TO_COMPILE = 500
_MAX_LEVELS_TO_CHECK = 5000
_OLDER_DRAFT = re.compile(r"https://json-schema\.org/draft/2019-09/schema#?|http://json-schema\.org/draft-0\d/schema#?")
_reached: ContextVar[list[str]] = ContextVar("reached")


class BrokenSchema(ValueError):
    """The schema cannot be applied. The message continues a sentence that begins with "The schema"."""


class Problem(NamedTuple):
    place: str  # such as $.items[0]
    cause: str  # may quote the value
    rule: str  # quotes only the schema


class _Compiled(NamedTuple):
    validator: Any
    outside: Sequence[str]
    levels: int  # of schema, at most, for one level of a value


class _BrokenReference:
    """Our keyword in place of a `$ref`. It leaves a note, since `not` or `anyOf` would swallow an exception."""

    def __init__(self, parent_schema: Any, value: Any, schema_path: Any) -> None:
        self.cause = str(value)

    def validate(self, instance: Any) -> None:
        _reached.get().append(self.cause)


def check_schema(schema: Mapping[str, Any]) -> Sequence[str]:
    """Raises BrokenSchema unless it compiles. Returns the references that lead outside it."""
    return _compile(json.dumps(schema)).outside


def problems(schema: Mapping[str, Any], value: Any, most: int = 10) -> list[Problem]:
    """The first few places where the value does not fit."""
    from jsonschema_rs import ValidationError

    validator, _, levels = _compile(json.dumps(schema))
    if levels and deeper_than(value, _MAX_LEVELS_TO_CHECK // levels):
        return [Problem("$", "is nested too deeply for this schema", "on how deeply a value may nest")]
    _reached.set([])
    errors = []
    try:
        size = len(json.dumps(value, allow_nan=False, ensure_ascii=False).encode())
        try:
            validator.validate(value)
        except ValidationError as first:
            errors = [first] if most == 1 or size > _MAX_LISTED_BYTES else list(validator.iter_errors(value))
    except (ValueError, RecursionError) as error:
        return [Problem("$", f"cannot be checked: {error}", "that it is plain JSON")]
    if _reached.get():
        raise BrokenSchema(_reached.get()[0])
    return [_problem(schema, error) for error in errors[:most]]


def deeper_than(value: Any, levels: int) -> bool:
    level = [value]
    while level and levels:
        containers = (each for each in level if isinstance(each, dict | list | tuple))
        level = [item for each in containers for item in (each.values() if isinstance(each, dict) else each)]
        levels -= 1
    return bool(level)


def _problem(schema: Mapping[str, Any], error: Any) -> Problem:
    rule = error.kind.name
    with suppress(LookupError, TypeError):  # the path may start at an embedded $id, or hold a respelled pattern
        stated = reduce(lambda at, step: at[str(step) if isinstance(at, dict) else step], error.schema_path, schema)
        rule = json.dumps({error.schema_path[-1]: stated}, ensure_ascii=False, separators=(",", ":"))
    cause = f"{error.instance!r} does not match {rule}" if error.kind.name == "pattern" else error.message
    return Problem(_place(error), cause, rule)


def _place(error: Any) -> str:
    return "$" + "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in error.instance_path)


@lru_cache(maxsize=256)
def _compile(encoded: str) -> _Compiled:
    import jsonschema_rs  # most stores have no schema, and need not load it

    try:
        schema = json.loads(encoded)
        draft = str(schema.get("$schema"))
        for part, _, _ in references.parts(schema):
            _adapt(part, draft if _OLDER_DRAFT.fullmatch(draft) else "")
        outside, levels = references.mark_broken(schema)
        if levels > _MAX_LEVELS_TO_COMPILE:
            raise RecursionError("its references lead too deep")
        validator = jsonschema_rs.validator_for(
            schema,
            offline=True,
            base_uri=references.BASE,
            validate_formats=False,
            keywords={references.BROKEN: _BrokenReference},
            pattern_options=jsonschema_rs.FancyRegexOptions(size_limit=_MAX_COMPILED_PATTERN_BYTES),
        )
    except jsonschema_rs.ValidationError as error:
        raise BrokenSchema(f"is not a JSON Schema. At {_place(error):.200}: {error.message:.200}.") from None
    except (ValueError, RecursionError, jsonschema_rs.ReferencingError) as error:
        raise BrokenSchema(f"cannot be compiled: {error!s:.120}. Simplify it, in draft 4 or later.") from None
    return _Compiled(validator, outside, levels)


def _adapt(part: references.Part, older_draft: str) -> None:
    """Respell what the library would refuse, and drop what it would use although the draft gives it no effect."""
    for keyword, value in list(part.items()):
        match keyword, value:
            case "pattern", str():
                part[keyword] = patterns.from_python(value)
            case "patternProperties", dict():
                part[keyword] = {patterns.from_python(pattern): each for pattern, each in value.items()}
            case "$id" | "$ref" | "$dynamicRef", str():
                part[keyword] = quote(unquote(value), safe="/#:?@!$&'()*+,;=")
            case "$schema", str() if not _OLDER_DRAFT.fullmatch(value):
                del part[keyword]
            case "id", str() if "draft-04" not in older_draft:
                del part[keyword]
            case "dependencies", dict() if "draft-0" not in older_draft:
                del part[keyword]
            case "contentEncoding" | "contentMediaType", str():
                del part[keyword]
