"""JSON Schemas for snapshots' fields. Nothing is ever fetched, and a refusal never quotes a stored value."""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

from substrate.errors import Invalid
from substrate.model import jsontext

_MAX_DEPTH = 50
_DATA_KEYWORDS = ("const", "default", "enum", "examples")
_NAMED_SCHEMAS = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")


def check_schema(schema: dict[str, Any]) -> None:
    """Refuse a schema that could not be applied."""
    from jsonschema import Draft202012Validator, SchemaError  # slow to load, and most stores have no schema
    from referencing import Registry
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import DRAFT202012

    jsontext.check(schema, "schema", _MAX_DEPTH)
    try:
        Draft202012Validator.check_schema(schema)
    except SchemaError as error:
        raise Invalid(f"schema is not a JSON Schema (2020-12) at {error.json_path}: {error.message:.200}.") from None
    resolver = Registry().resolver_with_root(DRAFT202012.create_resource(schema))
    for reference in _references(schema):
        try:
            resolver.lookup(reference)
        except (Unresolvable, ValueError, TypeError):
            raise Invalid(
                f"schema refers to {reference!r:.80}, which is not inside it. Nothing is fetched: copy it under $defs."
            ) from None


def check_fields(entity: str, schema: Mapping[str, Any] | None, fields: Mapping[str, Any]) -> None:
    """Refuse fields that the schema of their type does not allow."""
    if not schema:
        return
    from referencing.exceptions import Unresolvable

    try:
        fault = next(_validator(jsontext.encode(schema)).iter_errors(dict(fields)), None)
    except (Unresolvable, RecursionError, ArithmeticError):
        raise Invalid(
            f"The schema of its type cannot be applied to {entity}. Nothing was written. "
            "Check the schema's $ref for a loop, and the fields for a huge number."
        ) from None
    if fault is not None:
        place = "fields" + fault.json_path[1:80]
        rule = jsontext.encode({fault.validator or "not": fault.validator_value}).decode()
        raise Invalid(
            f"{entity} would not match the schema of its type: {place} breaks the rule {rule:.300}. "
            "Nothing was written. Change the fields to fit.",
            entity=entity,
        )


@lru_cache(maxsize=256)
def _validator(encoded: bytes) -> Any:
    from jsonschema import Draft202012Validator
    from referencing import Registry

    # With a registry of its own, even an empty one, the library fetches nothing.
    return Draft202012Validator(jsontext.decode(encoded), registry=Registry())


def _references(schema: Any) -> Iterator[str]:
    if isinstance(schema, list):
        for each in schema:
            yield from _references(each)
    elif isinstance(schema, dict):
        for keyword, value in schema.items():
            if keyword in ("$ref", "$dynamicRef") and isinstance(value, str):
                yield value
            elif keyword in _NAMED_SCHEMAS and isinstance(value, dict):
                yield from _references(list(value.values()))
            elif keyword not in _DATA_KEYWORDS:
                yield from _references(value)
