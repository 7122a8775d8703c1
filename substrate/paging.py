"""Reading a list to its end, with one page in memory at a time."""

from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, TypeVar

from substrate.model.limits import MAX_PAGE
from substrate.model.records import Page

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


async def paged(
    fetch: Callable[..., Awaitable[Page[T]]], *arguments: Any, limit: int | None = None, **options: Any
) -> AsyncIterator[T]:
    """Every item of a list, or the first `limit`: `paged(store.list, "task", order="-priority")`."""
    if limit is not None and limit <= 0:
        return
    count = 0
    async for item in every(fetch, *arguments, limit=min(limit or MAX_PAGE, MAX_PAGE), **options):
        yield item
        if (count := count + 1) == limit:
            return
