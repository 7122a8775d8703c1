"""Checking arguments against a JSON Schema that someone else wrote. No `$ref` is ever fetched."""

import copy
from collections.abc import Callable
from itertools import islice
from typing import Any

from jsonschema import Draft202012Validator, SchemaError
from jsonschema.validators import validator_for
from referencing import Registry
from referencing.exceptions import Unresolvable

from substrate import Invalid

_PROBLEMS_SHOWN = 10


def validator(name: str, schema: dict[str, Any]) -> Callable[[Any], dict[str, Any]]:
    """A function from the model's input to a copy of it, which raises ValueError unless the input fits."""
    dialect = validator_for(schema, default=Draft202012Validator)
    try:
        dialect.check_schema(schema)
    except SchemaError as error:
        cause = error.message[:200]
        raise Invalid(f"The tool {name} has a broken schema: {cause}. Leave it out with only=[...].") from None
    checker = dialect(schema, registry=Registry())  # the default registry would fetch

    def validate(given: Any) -> dict[str, Any]:
        if not isinstance(given, dict):
            raise ValueError("The arguments must be an object.")
        try:
            problems = list(islice(checker.iter_errors(given), _PROBLEMS_SHOWN))
        except Unresolvable as error:
            raise ValueError(f"Its schema refers to {error.ref}, which is not part of the schema.") from None
        if problems:
            raise ValueError("; ".join(f"{each.json_path}: {each.message:.300}" for each in problems))
        return copy.deepcopy(given)

    return validate
