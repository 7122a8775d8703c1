"""Checking a snapshot's fields against its type's JSON Schema."""

from typing import Any

from substrate.errors import Invalid


def check_fields(entity: str, schema: Any, fields: dict[str, Any]) -> None:
    import jsonschema  # slow to import, and most types have no schema
    import referencing

    validator = jsonschema.Draft202012Validator(schema, registry=referencing.Registry())
    if error := jsonschema.exceptions.best_match(validator.iter_errors(fields)):
        raise Invalid(f"{entity} would not fit its type's schema at {error.json_path:.80}. Nothing was written.")
