"""The JSON Schemas of policies, for snapshots' fields. A refusal never quotes a stored value."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from substrate import json_schema
from substrate.errors import Invalid
from substrate.json_schema import patterns, references
from substrate.model import jsontext

_MAX_DEPTH = 50
_QUICK_BYTES = 16 * 2**10
_QUICK_DEPTH = 6
_BACKTRACKS = re.compile(r"\(\?(?:[=!>(]|<[=!]|P=)|\\[1-9bBk]|[*+?]\+|\d}\+")  # what the linear engine lacks


class _Features(NamedTuple):
    patterns: bool
    backtracking: bool
    references: bool


def check_schema(schema: dict[str, Any]) -> None:
    """Refuse a schema that could not be applied."""
    jsontext.check(schema, "schema", _MAX_DEPTH)
    try:
        outside = json_schema.check_schema(_as_2020_12(schema))
    except json_schema.BrokenSchema as error:
        raise Invalid(f"schema {error} A policy takes JSON Schema 2020-12.") from None
    if outside:
        raise Invalid(
            f"schema refers to {outside[0]!r:.80}, which is not inside it. Nothing is fetched: copy it under $defs."
        )


def check_fields(entity: str, schema: Mapping[str, Any] | None, fields: Mapping[str, Any]) -> None:
    """Refuse fields that the schema of their type does not allow."""
    if not schema:
        return
    try:
        found = json_schema.problems(_as_2020_12(schema), dict(fields), most=1)
    except json_schema.BrokenSchema as error:
        raise Invalid(
            f"The schema of its type cannot be applied to {entity}: it {error} "
            "Nothing was written. Set the type's policy again, with a corrected schema."
        ) from None
    if found:
        raise Invalid(
            f"{entity} would not match the schema of its type: fields{found[0].place[1:80]} breaks the rule "
            f"{found[0].rule:.300}. Nothing was written. Change the fields to fit.",
            entity=entity,
        )


def may_be_slow(schema: Mapping[str, Any], fields: Mapping[str, Any], size: int) -> bool:
    """Whether a writer could make the check of these fields take far longer than reading their `size` bytes."""
    has = _features(jsontext.encode(schema))
    if has.backtracking or (has.patterns and size > _QUICK_BYTES):
        return True
    # Alternatives that refer to themselves multiply the work at each level of a value.
    return has.references and json_schema.deeper_than(fields, _QUICK_DEPTH)


@lru_cache(maxsize=256)
def _features(encoded: bytes) -> _Features:
    found: list[Any] = []
    try:
        for part, _, _ in references.parts(jsontext.decode(encoded)):
            found.append(part.get("pattern"))
            if isinstance(named := part.get("patternProperties"), dict):
                found += named
        spelled = [patterns.from_python(pattern) for pattern in found if isinstance(pattern, str)]
    except ValueError:  # The check itself reports a broken schema.
        spelled = []
    refers = any(keyword in encoded for keyword in (b'"$ref"', b'"$dynamicRef"'))
    return _Features(bool(spelled), any(map(_BACKTRACKS.search, spelled)), refers)


def _as_2020_12(schema: Mapping[str, Any]) -> dict[str, Any]:
    """A policy's schema is read as draft 2020-12, the default, whichever draft it names."""
    return {keyword: value for keyword, value in schema.items() if keyword != "$schema"}
