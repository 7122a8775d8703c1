"""What tools keep open for one run while this process executes it, such as a session with an MCP server."""

import asyncio
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future
from contextlib import asynccontextmanager
from contextvars import ContextVar
from typing import Any, Protocol, TypeVar


class Closable(Protocol):
    def close(self) -> Future[None]:
        """Begin to close. That must end by itself, in a bounded time, even if nobody waits for it."""


T = TypeVar("T", bound=Closable)


class _Kept:
    def __init__(self) -> None:
        self.loop = asyncio.get_running_loop()
        self.things: dict[object, Any] = {}
        self.closed = False


_current: ContextVar[_Kept | None] = ContextVar("kept", default=None)


@asynccontextmanager
async def for_one_run() -> AsyncIterator[None]:
    """Tasks started inside share what is kept. A run that one of them executes enters this again, and has its own."""
    scope = _Kept()
    token = _current.set(scope)
    try:
        yield
    finally:
        scope.closed = True
        closing = [asyncio.wrap_future(each.close()) for each in scope.things.values()]
        _current.reset(token)
        if closing:
            await asyncio.wait(closing)


def kept(key: object, make: Callable[[], T]) -> T | None:
    """The current run's thing under this key, made at first use. None outside a run, or outside its event loop."""
    scope = _current.get()
    if scope is None or scope.closed or scope.loop is not asyncio.get_running_loop():
        return None
    if key not in scope.things:
        scope.things[key] = make()
    thing: T = scope.things[key]
    return thing
