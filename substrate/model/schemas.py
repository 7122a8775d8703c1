"""The JSON Schemas of policies, for snapshots' fields. A refusal never quotes a stored value."""

from collections.abc import Mapping
from typing import Any

from substrate import json_schema
from substrate.errors import Invalid
from substrate.model import jsontext

_MAX_DEPTH = 50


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


def _as_2020_12(schema: Mapping[str, Any]) -> dict[str, Any]:
    """A policy's schema is read as draft 2020-12, the default, whichever draft it names."""
    return {keyword: value for keyword, value in schema.items() if keyword != "$schema"}
