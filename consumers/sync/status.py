"""How each sync of a store stands. It is kept in cursors, so recording it adds no observation and signals nothing.

Each direction has one mark in the local store, saved after an exchange that succeeded. A push's mark is at its place.
A pull's place is a position in the peer's log, so its mark tells only the time.
"""

from collections.abc import Sequence
from datetime import datetime
from hashlib import sha256
from typing import NamedTuple

from consumers.sync.flow import Way
from substrate import Store

_PREFIX = "sync "
_LONGEST_PART = 110


class Standing(NamedTuple):
    peer: str
    direction: str
    types: str
    lag: int | None
    last_success: datetime | None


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
        for mark in page.items:
            if mark.name.startswith((f"{_PREFIX}push ", f"{_PREFIX}pull ")) and mark.name.count(" ") >= 3:
                lag = mark.lag if mark.name.startswith(f"{_PREFIX}push ") else None
                found.append(read_mark(mark.name, lag, mark.updated_at))
        after = page.next
    return sorted(found, key=lambda each: (each.peer, each.types, each.direction))


def _fitted(text: str) -> str:
    if len(text) <= _LONGEST_PART:
        return text
    return f"{text[: _LONGEST_PART - 9]}~{sha256(text.encode()).hexdigest()[:8]}"
