"""Running several things at once, so that none of them outlives its caller."""

import asyncio
from collections.abc import Callable, Coroutine, Hashable
from functools import partial
from typing import Any, Generic, TypeVar

Key = TypeVar("Key", bound=Hashable)
Job = Coroutine[Any, Any, object]


async def cancel(*tasks: asyncio.Task[Any]) -> None:
    """Cancel the tasks, and wait until they have ended."""
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


async def together(*jobs: Job) -> None:
    """Run jobs until one ends. Unlike a task group, this raises the error itself, as a caller expects to catch it."""
    tasks = [asyncio.create_task(job) for job in jobs]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        await cancel(*tasks)
    done.pop().result()


class Slots(Generic[Key]):
    """Calls `work(key)` in order of arrival: at most `size` calls at a time, and never two for the same key."""

    def __init__(self, size: int, work: Callable[[Key], Job]) -> None:
        self._size, self._work = size, work
        self._ready: dict[Key, None] = {}
        self.busy: dict[Key, asyncio.Task[object]] = {}
        self.stopping = False

    def add(self, key: Key) -> None:
        """A key that is waiting already keeps its place. One that is being worked on gets another call afterwards."""
        self._push(key)
        self._fill()

    async def serve(self, *jobs: Job, drain: Callable[[], None], drain_seconds: float) -> None:
        """Run `jobs` until one ends. Then call `drain`, and give the work under way `drain_seconds` to finish."""
        self.stopping = False
        tasks = [asyncio.create_task(job) for job in jobs]
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            self.stopping = True
            drain()
            if self.busy:
                await asyncio.wait(self.busy.values(), timeout=drain_seconds)
            for task in tasks:
                if task.done():
                    task.result()
        finally:
            await self.close(*tasks)

    async def close(self, *others: asyncio.Task[Any]) -> None:
        """Start nothing more, and cancel the work under way together with `others`."""
        self.stopping = True
        await cancel(*others, *self.busy.values())

    def _push(self, key: Key) -> None:
        self._ready[key] = None

    def _pop(self) -> Key | None:
        if (key := next((each for each in self._ready if each not in self.busy), None)) is not None:
            del self._ready[key]
        return key

    def _fill(self) -> None:
        while not self.stopping and len(self.busy) < self._size:
            if (key := self._pop()) is None:
                return
            self.busy[key] = asyncio.create_task(self._work(key))
            self.busy[key].add_done_callback(partial(self._free, key))

    def _free(self, key: Key, _: object) -> None:
        del self.busy[key]
        self._fill()
