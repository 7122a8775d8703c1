"""Checking the model's input against a function's signature. What fits the advertised schema is accepted."""

import copy
import json
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from harness.agents.schema_document import Document, members
from harness.providers.model import Json
from substrate.json_schema import BrokenSchema, problems
from substrate.json_schema.references import parts

_PROBLEMS_SHOWN = 10
# The schema's check ignores `format`, and pydantic's lax mode would read a string of digits as a Unix time.
_FORMATS = {"date": r"^\d{4}-\d\d-\d\d$", "date-time": r"^\d{4}-\d\d-\d\d[Tt _]"}
# What strict mode says of a value that has the right JSON form, once a validator has made it a Python one.
_WRITTEN_AS = {
    **dict.fromkeys(("date_type", "datetime_type", "time_type", "time_delta_type", "bytes_type"), str),
    **dict.fromkeys(("tuple_type", "set_type", "frozen_set_type"), list),
}


class Arguments:
    def __init__(self, model: type[BaseModel], schema: Json) -> None:
        self._model = model
        self._document = Document(schema)
        self._schema = copy.deepcopy(schema)
        for part, _, _ in parts(self._schema):
            if pattern := _FORMATS.get(str(part.get("format"))):
                part.setdefault("pattern", pattern)

    def validate(self, given: Any) -> dict[str, Any]:
        """The function's keyword arguments, or ValueError."""
        try:
            checked = self._check(self._document.with_real_names(given))
        except ValidationError as error:
            errors = [each for each in error.errors() if not _is_misleading(each)] or error.errors()
            found = (f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in errors[:_PROBLEMS_SHOWN])
            raise ValueError("; ".join(found)) from None
        return {str(each.alias): getattr(checked, name) for name, each in self._model.model_fields.items()}

    def _check(self, given: Any) -> BaseModel:
        # Going through JSON also copies, so a tool cannot alter the transcript through its arguments.
        text = json.dumps(given)
        try:
            return self._model.model_validate_json(text, strict=True)
        except ValidationError:
            if not _fits(self._schema, given):
                raise
        # Strict mode refuses 2.0 as an integer, and a date as text behind a validator. The schema has vouched for
        # the types, so lax mode has only to convert them.
        return self._model.model_validate_json(json.dumps(self._document.rewritten(given, self._eased)), strict=False)

    def _eased(self, value: Any, applying: list[Json]) -> Any:
        """Spell out what the schema allows and even lax mode does not: 1e20 as an integer, or a tag left to default."""
        if isinstance(value, float) and value.is_integer():
            types = [part.get("type") for part in applying]
            return int(value) if "integer" in types and "number" not in types else value
        if isinstance(value, dict):
            for part in applying:
                if (tag := members(part, "discriminator").get("propertyName")) and tag not in value:
                    return self._default_tag(tag, part.get("oneOf", []), value) | value
        return value

    def _default_tag(self, tag: str, branches: list[Json], value: Json) -> Json:
        for branch in branches:
            declared = members(self._document.target(branch) or branch, "properties").get(tag, {})
            if "default" in declared and _fits({**branch, "$defs": self._schema.get("$defs", {})}, value):
                return {tag: declared["default"]}
        return {}


def _fits(schema: Json, value: Any) -> bool:
    try:
        return not problems(schema, value, most=1)
    except BrokenSchema:
        return False


def _is_misleading(error: ErrorDetails) -> bool:
    return type(error["input"]) is _WRITTEN_AS.get(error["type"])
