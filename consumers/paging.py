"""Reading a list to its end, with one page in memory at a time."""

from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, TypeVar

from substrate import Page, Snapshot, Store

T = TypeVar("T")


async def every(fetch: Callable[..., Awaitable[Page[T]]], *arguments: Any, **options: Any) -> AsyncIterator[T]:
    """The options go to each call as they are, so `limit` is the size of a page."""
    while True:
        page = await fetch(*arguments, **options)
        for item in page.items:
            yield item
        if page.next is None:
            return
        options["after"] = page.next


def listed(store: Store, type: str, where: dict[str, object]) -> AsyncIterator[Snapshot]:
    """The least recently changed first. One that changes meanwhile moves to the end, so none is skipped."""
    return every(store.list, type, where=where, order="$updated")
