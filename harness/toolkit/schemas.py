"""Checking a tool's arguments against the JSON Schema that its server gave."""

import copy
from collections.abc import Callable
from typing import Any

from substrate import Invalid
from substrate.json_schema import BrokenSchema, check_schema, problems


def validator(name: str, schema: dict[str, Any]) -> Callable[[Any], dict[str, Any]]:
    """A function from the model's input to a copy of it, which raises ValueError unless the input fits."""
    try:
        check_schema(schema)
    except BrokenSchema as error:
        raise Invalid(f"The tool {name} has a broken schema: it {error} Leave it out with only=[...].") from None

    def validate(given: Any) -> dict[str, Any]:
        if not isinstance(given, dict):
            raise ValueError("The arguments must be an object.")
        try:
            found = problems(schema, given)
        except BrokenSchema as error:
            raise ValueError(f"Its schema {error}") from None
        if found:
            raise ValueError("; ".join(f"{place}: {cause:.300}" for place, cause, _ in found))
        return copy.deepcopy(given)

    return validate
