"""How each sync of a store stands. It is kept in cursors, so recording it adds no observation and signals nothing.

Each direction has one mark in the local store, saved after an exchange that succeeded. A push's mark is at its place.
A pull's place is a position in the peer's log, so its mark tells only the time.
"""

import re
from collections.abc import Sequence
from datetime import datetime
from hashlib import sha256
from typing import NamedTuple

from consumers.sync.flow import Way
from substrate import Forbidden, Invalid, Store
from substrate.paging import paged

_PREFIX = "sync "
_PUSH = f"{_PREFIX}push "
_MARK = re.compile(r"sync (push|pull) \S* .*")
_PLACE = re.compile(r"sync/([^/]+)/[0-9a-f]{16}")
_LONGEST_PART = 110


class Standing(NamedTuple):
    peer: str
    direction: str
    types: str
    lag: int | None
    last_success: datetime | None


class _Cursor(NamedTuple):
    owner: str | None
    name: str
    position: int
    lag: int
    updated_at: datetime


def mark_name(way: Way, peer: str, types: Sequence[str]) -> str:
    return f"{_PREFIX}{way} {_fitted(','.join(types) or '*')} {_fitted(peer)}"


def read_mark(name: str, lag: int | None, saved_at: datetime | None) -> Standing:
    _, way, types, peer = name.split(" ", 3)
    return Standing(peer, way, types, lag, saved_at)


async def standings(store: Store) -> list[Standing]:
    """Every sync that this caller has run on the store. It asks no peer, so a pull's lag is None."""
    found: list[Standing] = []
    after: str | None = _PREFIX
    while after is not None and after.startswith(_PREFIX):
        page = await store.cursors(after=after)
        found += [_standing(it.name, it.lag, it.updated_at) for it in page.items if _MARK.fullmatch(it.name)]
        after = page.next
    return sorted(found, key=_order)


async def with_owners(store: Store) -> list[tuple[str | None, Standing]]:
    """For the operator, everyone's syncs, and the peers that pull from this store. For anyone else, their own."""
    try:
        saved = [
            _Cursor(each.owner, each.name, each.position, each.lag, each.updated_at)
            async for each in paged(store.cursors, owner="*")
            if each.name.startswith("sync")
        ]
    except (Forbidden, Invalid):  # An earlier server does not know `owner`.
        caller = (await store.info()).writer.id
        return [(caller, each) for each in await standings(store)]
    marks = [each for each in saved if _MARK.fullmatch(each.name)]
    found = [(mark.owner, _standing(mark.name, mark.lag, mark.updated_at)) for mark in marks]
    for place in _pulled([each for each in saved if _PLACE.fullmatch(each.name)], marks):
        found.append((place.owner, Standing(place.name.split("/")[1], "peer pulls", "?", place.lag, place.updated_at)))
    return sorted(found, key=lambda each: (each[0] or "", _order(each[1])))


def _pulled(places: Sequence[_Cursor], marks: Sequence[_Cursor]) -> list[_Cursor]:
    """The places that peers saved here. A push saves a place too, along with its mark, and that one is left out."""
    left = list(places)
    for mark in marks:
        if mark.name.startswith(_PUSH) and (own := [place for place in left if place.owner == mark.owner]):
            apart = [(abs(it.position - mark.position), abs(it.updated_at - mark.updated_at)) for it in own]
            left.remove(own[apart.index(min(apart))])
    return left


def _standing(name: str, lag: int, saved_at: datetime) -> Standing:
    return read_mark(name, lag if name.startswith(_PUSH) else None, saved_at)


def _order(standing: Standing) -> tuple[str, str, str]:
    return standing.peer, standing.types, standing.direction


def _fitted(text: str) -> str:
    if len(text) <= _LONGEST_PART:
        return text
    return f"{text[: _LONGEST_PART - 9]}~{sha256(text.encode()).hexdigest()[:8]}"
