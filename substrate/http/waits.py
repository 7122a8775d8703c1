"""Requests that wait for events. Each ends at once when its client leaves or the server stops.

A long read is dropped too when its client leaves, but a server that stops lets it finish.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from starlette.requests import ClientDisconnect
from starlette.types import Receive


class Waits:
    def __init__(self) -> None:
        self._open: set[asyncio.Timeout] = set()
        self._stopping = False

    def __len__(self) -> int:
        return len(self._open)

    @asynccontextmanager
    async def interruptible(self, receive: Receive) -> AsyncIterator[None]:
        """Run the block until it ends or is interrupted, and then carry on after it."""
        interruption = asyncio.timeout(0 if self._stopping else None)
        try:
            async with interruption:
                self._open.add(interruption)
                watcher = asyncio.create_task(_watch(receive, interruption))
                try:
                    yield
                finally:
                    watcher.cancel()
                    self._open.discard(interruption)
        except TimeoutError:
            if not interruption.expired():
                raise

    def stop(self) -> None:
        self._stopping = True
        for interruption in self._open:
            _interrupt(interruption)


@asynccontextmanager
async def while_connected(receive: Receive) -> AsyncIterator[None]:
    """Run the block, or cancel it and raise `ClientDisconnect`."""
    interruption = asyncio.timeout(None)
    try:
        async with interruption:
            watcher = asyncio.create_task(_watch(receive, interruption))
            try:
                yield
            finally:
                watcher.cancel()
    except TimeoutError:
        if interruption.expired():
            raise ClientDisconnect from None
        raise


async def _watch(receive: Receive, interruption: asyncio.Timeout) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
    _interrupt(interruption)


def _interrupt(interruption: asyncio.Timeout) -> None:
    if not interruption.expired():
        interruption.reschedule(0)
