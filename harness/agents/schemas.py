"""JSON Schemas that someone else wrote. No `$ref` is ever fetched, and the slow library is imported at first use."""

from itertools import islice
from typing import Any

from harness.providers.model import Json

_PROBLEMS_SHOWN = 10


class BrokenSchema(ValueError):
    """The message goes on from "The schema"."""


def check_schema(schema: Json) -> None:
    from jsonschema import SchemaError

    try:
        _dialect(schema).check_schema(schema)
    except SchemaError as error:
        raise BrokenSchema(f"is not a JSON Schema. At {error.json_path}: {error.message:.200}.") from None
    except RecursionError:
        raise BrokenSchema("is nested too deeply. Flatten it with $defs.") from None


def problems(schema: Json, value: Any) -> list[tuple[str, str]]:
    """The first few places where the value does not fit, each with the cause."""
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    checker = _dialect(schema)(schema, registry=Registry())  # the default registry would fetch
    try:
        return [(each.json_path, each.message) for each in islice(checker.iter_errors(value), _PROBLEMS_SHOWN)]
    except Unresolvable as error:
        raise BrokenSchema(f"refers to {error.ref}, which is not part of the schema. Copy that into $defs.") from None


def _dialect(schema: Json) -> Any:
    from jsonschema import Draft202012Validator
    from jsonschema.validators import validator_for

    named = isinstance(schema.get("$schema"), str)
    return validator_for(schema, default=Draft202012Validator) if named else Draft202012Validator
