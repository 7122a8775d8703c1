"""Cursors that stand for a place in a list. Callers treat them as opaque."""

import base64
from typing import Any

from substrate.errors import Invalid, SubstrateError
from substrate.model import jsontext, names
from substrate.model.grants import Reach
from substrate.model.limits import MAX_POSITION, check_number

Sees = Reach | None
"""What the caller may read; None if it may read all. Applied before a cursor is made from an item."""


def to_cursor(*place: Any) -> str:
    return base64.urlsafe_b64encode(jsontext.encode(place)).decode().rstrip("=")


def from_cursor(cursor: str, *shape: type) -> list[Any]:
    """The place, if it is made of whole numbers and short texts in this shape. `object` takes anything."""
    try:
        place: list[Any] = jsontext.parse(base64.urlsafe_b64decode(cursor + "=="))
        for kind, value in zip(shape, list.copy(place), strict=True):
            if kind is int:
                check_number("after", value, -MAX_POSITION)
            elif kind is str:
                names.label(value[: names.MAX_ID], "after")
                names.label(value[-names.MAX_ID :], "after")
        return place
    except (ValueError, TypeError, SubstrateError):
        raise bad_cursor() from None


def bad_cursor() -> Invalid:
    return Invalid("after is not a cursor of this list. Pass the next of its last page, with the same arguments.")
