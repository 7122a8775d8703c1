"""`merge`, `increment` and `append`: the values that they give, and the digest by which a resent one is known.

The log holds only the resulting values, as ordinary fields, so a peer need not know how they came about.
"""

from collections.abc import Mapping
from hashlib import sha256
from typing import Any

from substrate.errors import Conflict, Invalid
from substrate.model import jsontext
from substrate.model.header import Change
from substrate.model.where import canonical

Updates = Mapping[str, Mapping[str, Any]]
"""The operand for each field, under `merge`, `increment` or `append`."""

_KINDS = {dict: "an object", list: "a list", str: "text", bool: "a boolean", int: "a number", float: "a number"}


def resolve(entity: str, change: Change, updates: Updates, current: Mapping[str, Any]) -> Change:
    """The change with the updates' results among its fields. `current` is left as it is."""
    fields = dict(change.get("fields", {}))
    unset = list(change.get("unset", []))
    for name, patch in updates.get("merge", {}).items():
        if patch is None:
            unset.append(name)
        elif isinstance(patch, dict):
            fields[name] = _patched(_held(entity, current, name, "merge", {}), patch)
        else:
            fields[name] = patch
    for name, amount in updates.get("increment", {}).items():
        fields[name] = _sum(entity, name, _held(entity, current, name, "increment", 0), amount)
    for name, items in updates.get("append", {}).items():
        fields[name] = _held(entity, current, name, "append", []) + items
    # A peer refuses a change that has an empty member.
    return {key: member for key, member in {**change, "fields": fields, "unset": unset}.items() if member}


def fingerprint(change: Change, updates: Updates) -> bytes:
    """The same for equal requests, whatever the order of their keys, and whether a number is sent as 1 or 1.0."""
    return sha256(jsontext.encode(canonical([change, updates]))).digest()


def salted(salt: bytes, fingerprint: bytes) -> bytes:
    """What is stored. The salt is the payload's, so once that is erased no stray copy of this can confirm a guess."""
    return sha256(salt + fingerprint).digest()


def _held(entity: str, current: Mapping[str, Any], name: str, update: str, empty: Any) -> Any:
    value = current.get(name, empty)
    if (kind := _KINDS.get(type(value), "null")) != (needed := _KINDS[type(empty)]):
        raise Conflict(
            f"The field {name!r:.80} of {entity} is {kind}, but {update} needs {needed}. Nothing was written. "
            "Set or unset the field first.",
            entity=entity,
            field=name,
        )
    return value


def _patched(target: Any, patch: Any) -> Any:
    """RFC 7396, section 2."""
    if not isinstance(patch, dict):
        return patch
    result = dict(target) if isinstance(target, dict) else {}
    for key, value in patch.items():
        if value is None:
            result.pop(key, None)
        else:
            result[key] = _patched(result.get(key), value)
    return result


def _sum(entity: str, name: str, value: float, amount: float) -> float:
    try:
        jsontext.check(total := value + amount, name, 0)
    except (OverflowError, Invalid):
        raise Conflict(
            f"The increment would make the field {name!r:.80} of {entity} too large a number. Nothing was written. "
            "Set the field to a smaller one first.",
            entity=entity,
            field=name,
        ) from None
    return total
