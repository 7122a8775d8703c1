"""Which entities a principal may read: those that its grants cover, and of threads only those that it takes part in."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from substrate.model import names
from substrate.model.grants import Grant
from substrate.model.principals import THREAD


def read_grant(read: Iterable[str], sync: Iterable[str]) -> Grant:
    """`sync` implies `read`: a peer is sent those entities whole, and follows their events to know when to sync."""
    return Grant([*read, *sync])


def may_read(id: str, grant: Grant, fields_of: Callable[[str], Mapping[str, Any]], entity: str) -> bool:
    """`fields_of` is called only for a thread that the grant covers."""
    return grant.covers(entity) and (names.type_of(entity) != THREAD or id in participants_in(fields_of(entity)))


def participants_in(thread: Mapping[str, Any]) -> list[Any]:
    ids = thread.get("participants")
    return ids if isinstance(ids, list) else []
