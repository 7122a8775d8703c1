"""What a model reads: compact, of bounded length, and never cut without saying where the rest begins."""

from collections.abc import Callable
from typing import Any, TypeVar

from substrate.model import jsontext
from substrate.model.events import Event
from substrate.model.records import Count, Observation, Page, Receipt, Snapshot, TypeSummary

T = TypeVar("T")
Json = dict[str, Any]

DATA_CHARACTERS = 12_000  # of stored values in one reply, shared among its items
_GROUP_CHARACTERS = 150


def text(value: Any) -> str:
    return jsontext.encode(value).decode()


def page(found: Page[T], show: Callable[[T, int], Json]) -> Json:
    return {"items": [show(each, share(len(found.items))) for each in found.items], "next": found.next}


def share(items: int) -> int:
    return DATA_CHARACTERS // max(items, 1)


def snapshot(of: Snapshot, room: int = DATA_CHARACTERS, offset: int = 0) -> Json:
    data = {"fields": of.fields, **_given(pinned=of.pinned, conflicts=list(of.conflicts))}
    return {"entity": of.entity, "version": of.version, **_given(deleted=of.deleted), **_fit(data, room, offset)}


def observation(of: Observation, room: int, offset: int = 0) -> Json:
    data = _given(fields=of.fields, unset=of.unset, shadowed=of.shadowed, link=of.link)
    if of.body is not None:
        data["body"] = of.body
    return {
        "id": of.id,
        "version": of.version,
        "op": of.op,
        "writer": of.writer.model_dump(),
        "at": of.recorded_at,
        **_given(kind=of.kind, caused_by=of.caused_by, erased=of.erased),
        **_fit(data, room, offset),
    }


def event(of: Event, room: int) -> Json:
    return {
        "position": of.position,
        "entity": of.entity,
        "version": of.version,
        "op": of.op,
        "writer": of.writer.model_dump(),
        **_given(kind=of.kind, truncated=of.truncated, omitted=of.omitted),
        **_fit(_given(changed=of.changed, fields=of.fields, link=of.link), room),
    }


def count(of: Count, room: int) -> Json:
    """A group's values have some room however many groups there are, since a count means nothing without them."""
    return {**_fit(_given(group=of.group), max(room, _GROUP_CHARACTERS)), "count": of.count, **_given(sum=of.sum)}


def type_summary(of: TypeSummary, room: int, offset: int) -> Json:
    details = of.model_dump(exclude={"type", "count"}, exclude_none=True)
    return {"type": of.type, "count": of.count, **(details and _fit(details, room, offset))}


def receipt(of: Receipt) -> Json:
    return {
        **of.model_dump(include={"id", "entity", "version", "position"}),
        **_given(replayed=of.replayed, guest_token=of.guest_token),
        **_fit(_given(shadowed=of.shadowed, changed=of.changed, fields=of.fields), DATA_CHARACTERS),
    }


def _given(**members: Any) -> Json:
    return {name: value for name, value in members.items() if value}


def _fit(data: Json, room: int, offset: int = 0) -> Json:
    whole, end = text(data), offset + room
    if offset == 0 and len(whole) <= room:
        return data
    return {"part": whole[offset:end], "next_offset": end if end < len(whole) else None}
