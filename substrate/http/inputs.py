"""What a request may hold. A query or body with anything else is refused by name, before the store sees it."""

from collections.abc import Collection
from dataclasses import fields
from functools import cache
from typing import Any, TypeVar
from urllib.parse import parse_qsl

from pydantic import ConfigDict, create_model
from starlette.types import Scope

from substrate.errors import Invalid, Unreadable
from substrate.model.inputs import Input

_MAX_QUERY_KEYS = 1000

Model = TypeVar("Model", bound=Input)


class Query(Input):
    """The keys of a query string. Each field is named as the store's method names it."""

    model_config = ConfigDict(strict=False)

    @classmethod
    def parse(cls, query_string: bytes) -> dict[str, Any]:
        """The keys that were given, as arguments for the store."""
        if not query_string and not _needs_keys(cls):
            return {}
        try:
            pairs = parse_qsl(query_string.decode(), True, errors="strict", max_num_fields=_MAX_QUERY_KEYS)
        except ValueError:
            raise Unreadable(
                "The query is not readable. Percent-encode it as UTF-8, with 1,000 keys at most."
            ) from None
        if pairs and not cls.model_fields:
            raise Invalid(f"Unknown key {pairs[0][0]!r:.80}. This route takes no query.")
        lists = _repeatable_keys(cls)
        given: dict[str, Any] = {}
        for key, value in pairs:
            if key in lists:
                given.setdefault(key, []).append(value)
            elif key in given:
                raise Invalid(f"The query repeats the key {key!r:.80}. Give it once.")
            else:
                given[key] = value
        query = cls.of(given)
        return {name: getattr(query, name) for name in query.model_fields_set}


@cache
def _needs_keys(query: type[Query]) -> bool:
    return any(field.is_required() for field in query.model_fields.values())


@cache
def _repeatable_keys(query: type[Query]) -> set[str]:
    return {key for key, member in query.model_json_schema()["properties"].items() if member.get("type") == "array"}


def model_of(arguments: Any, base: type[Model], in_path: Collection[str] = ()) -> type[Model]:
    """The model that reads a query or a body, made from a dataclass of `model/arguments.py`."""
    members: dict[str, Any] = {each.name: (each.type, each) for each in fields(arguments) if each.name not in in_path}
    return create_model(arguments.__name__, __base__=base, __doc__=arguments.__doc__, **members)


def header(scope: Scope, name: bytes) -> bytes | None:
    for key, value in scope["headers"]:
        if key == name:
            return bytes(value)
    return None
