"""Catching wrong guesses that the store would take literally, for the commands and for the tools that models call.

A misspelt field matches nothing, and "nothing" is believed. These checks read only through the caller's own store.
"""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from substrate.errors import Gone, Invalid, NotFound, SubstrateError
from substrate.model import jsontext
from substrate.model.records import Count
from substrate.model.where import MISSING, find
from substrate.store import Store

_NAMES_CHECKED = 5  # each check may read the whole type
_KINDS = {dict: "an object", list: "a list", str: "text", bool: "a boolean", int: "a number", float: "a number"}
_UPDATE_OPERATORS = {"$inc", "$increment", "$push", "$append", "$addToSet", "$merge", "$set", "$unset"}


async def about_nothing(
    store: Store, type: str | None, where: Mapping[str, Any] | None, prefix: str | None = None
) -> str | None:
    """A likely reason why a filter matched no entity, if it looks mistaken."""
    if type is None:
        return None
    with suppress(SubstrateError):  # The question was answered, so a hint that fails must not spoil that.
        if not (await store.list(type, prefix=prefix, limit=1)).items:
            return None if prefix else f"There is no entity of the type {type}."
        tests = [(name, test) for name, test in (where or {}).items() if not name.startswith("$")]
        for name, test in tests[:_NAMES_CHECKED]:
            value = await _example(store, type, prefix, name)
            if hint := _no_field(type, name) if value is MISSING else _misfit(name, value, test):
                return hint
    return None


async def about_counts(
    store: Store, type: str, where: Mapping[str, Any] | None, prefix: str | None, counts: Sequence[Count]
) -> str | None:
    """A likely reason why the first page of counts is empty, has one group of nulls, or sums to 0."""
    if not any(each.count for each in counts):
        return await about_nothing(store, type, where, prefix)
    grouped = [name for name in counts[0].group if all(each.group[name] is None for each in counts)]
    summed = [name for name in counts[0].sum if not any(each.sum[name] for each in counts)]
    with suppress(SubstrateError):
        for name in [*grouped, *summed][:_NAMES_CHECKED]:
            if (value := await _example(store, type, prefix, name)) is MISSING:
                return _no_field(type, name)
            if name in summed and (kind := _kind(value)) not in (None, "a number"):
                return f"The field {name!r:.80} can be {kind}, and a sum adds only numbers."
    return None


def about_fields(fields: Mapping[str, Any]) -> str | None:
    """A warning for a value that was probably meant as an update, such as {"$inc": 1}."""
    for name, value in fields.items():
        if name in _UPDATE_OPERATORS or (isinstance(value, dict) and _UPDATE_OPERATORS & value.keys()):
            return f"{name!r:.80} was stored as plain data. To change a value in place, use merge, increment or append."
    return None


async def refuse_paths(store: Store, entity: str, names: Iterable[str]) -> None:
    """Refuse to update a name with dots unless it is a field already. A new one would hide that path from filters."""
    if not (dotted := [name for name in names if "." in name]):
        return
    try:
        fields = (await store.get(entity)).fields
    except Gone:
        return  # The write itself is refused, with a better reason.
    except NotFound:
        fields = {}
    for name in dotted:
        if name not in fields:
            outer, _, inner = name.partition(".")
            example = jsontext.encode({outer[:40]: {inner[:40]: "..."}}).decode()
            raise Invalid(
                f"{name!r:.80} is not a field, and merge, increment and append take no paths. Nothing was written. "
                f"To set a key inside an object, merge {example}. Keep a counter or a list in a top-level field. "
                "If its name really has dots, set that field first."
            )


async def _example(store: Store, type: str, prefix: str | None, name: str) -> Any:
    page = await store.list(type, where={name: {"$exists": True}}, prefix=prefix, limit=1)
    return find(page.items[0].fields, name) if page.items else MISSING


def _no_field(type: str, name: str) -> str:
    remedy = ""
    if "," in name:
        remedy = " Give each name by itself."
    elif name in ("updated", "updated_at"):
        remedy = " The time of the last change is $updated."
    elif name in ("id", "entity"):
        remedy = " Narrow the ids with a prefix."
    return f"No {type} has the field {name!r:.80}.{remedy}"


def _misfit(name: str, value: Any, test: Any) -> str | None:
    is_operators = isinstance(test, dict) and any(key.startswith("$") for key in test)
    if (held := _kind(value)) is None:
        return None
    for operator, operand in (test if is_operators else {"$eq": test}).items():
        if operator == "$contains" and held != "a list":
            return f"The field {name!r:.80} can be {held}, and $contains looks only for an item of a list."
        if operator in ("$eq", "$gt", "$gte", "$lt", "$lte") and (given := _kind(operand)) not in (None, held):
            remedy = " Match an item with $contains." if held == "a list" else ""
            if given == "an object":
                remedy = " An operator begins with $, as $gt does."
            return f"The field {name!r:.80} can be {held}, but is compared with {given}.{remedy}"
    return None


def _kind(value: Any) -> str | None:
    return _KINDS.get(type(value))
