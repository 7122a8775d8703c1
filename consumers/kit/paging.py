"""Going through entities that change while they are listed."""

from collections.abc import AsyncIterator

from substrate import Snapshot, Store
from substrate.paging import every


def listed(store: Store, type: str, where: dict[str, object]) -> AsyncIterator[Snapshot]:
    """The least recently changed first. One that changes meanwhile moves to the end, so none is skipped."""
    return every(store.list, type, where=where, order="$updated")
