"""Waiting for events. A follower is only a cursor, so a slow one costs nothing and misses nothing.

While anyone waits, one task reads each new event once and keeps the latest few in memory. Whoever is further behind
reads the same events from the log.
"""

import asyncio
from bisect import bisect_right
from contextlib import suppress
from functools import cache, partial
from itertools import islice

from substrate.model.events import Event, EventPage, Scope
from substrate.model.limits import MAX_PAGE
from substrate.storage.engine import Engine
from substrate.storage.tables import event_reads

_KEPT_EVENTS = 512
_LINGER_SECONDS = 1.0
_BACKLOG_READS = 2  # at a time, so that many followers catching up do not take every reading thread


class Feed:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._loop = asyncio.get_running_loop()
        self._committed = asyncio.Event()
        engine.writer.on_append = self._committed.set
        self._backlog = asyncio.Semaphore(_BACKLOG_READS)
        self._waiters: dict[asyncio.Future[None], Scope] = {}
        self._tail: asyncio.Task[None] | None = None
        # While the tail runs, these are all the events after `_start`, up to `_end`.
        self._recent: list[Event] = []
        self._start = self._end = 0
        self._watching = False

    async def page(self, scope: Scope, after: int, limit: int, wait: float) -> EventPage:
        deadline = self._loop.time() + wait
        while True:
            # The events in memory may be a moment behind the log. A caller that does not wait must read the log.
            page = self._from_memory(scope, after, limit) if wait else None
            if page is None:
                async with self._backlog:
                    page = await self._engine.read(partial(event_reads.page, scope=scope, after=after, limit=limit))
            seconds = deadline - self._loop.time()
            if page.items or seconds <= 0:
                return page
            after = page.next
            await self._wait(scope, after, seconds)

    async def close(self) -> None:
        if tail := self._tail:
            tail.cancel()
            await asyncio.wait([tail])

    def _from_memory(self, scope: Scope, after: int, limit: int) -> EventPage | None:
        if self._tail is None or not self._start <= after <= self._end:
            return None
        newer = self._recent[bisect_right(self._recent, after, key=lambda event: event.data.position) :]
        items = list(islice(filter(scope.holds, newer), limit))
        return EventPage(items=items, next=items[-1].position if len(items) == limit else self._end)

    async def _wait(self, scope: Scope, after: int, seconds: float) -> None:
        if not self._watching:
            self._watching = True
            self._engine.database.watch(self._committed_elsewhere)
        if self._tail is None:
            self._recent, self._start, self._end = [], after, after
            self._committed.set()  # a wake-up may have been used up since the caller's read
            self._tail = asyncio.create_task(self._follow_log())
            self._tail.add_done_callback(self._tail_ended)
        if self._end > after:
            return
        woken = self._loop.create_future()
        self._waiters[woken] = scope
        timer = self._loop.call_later(seconds, _wake, woken)
        try:
            await woken
        finally:
            timer.cancel()
            del self._waiters[woken]

    def _committed_elsewhere(self) -> None:
        with suppress(RuntimeError):  # the loop was closed with the store still open
            self._loop.call_soon_threadsafe(self._committed.set)

    async def _follow_log(self) -> None:
        wanted_at = self._loop.time()
        while self._waiters or self._loop.time() < wanted_at + _LINGER_SECONDS:
            if self._waiters:
                wanted_at = self._loop.time()
            timer = self._loop.call_later(self._engine.database.poll_seconds, self._committed.set)
            await self._committed.wait()
            timer.cancel()
            self._committed.clear()
            newer = partial(event_reads.page, scope=Scope(), after=self._end, limit=MAX_PAGE)
            if events := (await self._engine.peek(newer)).items:
                self._publish(events)
                if len(events) == MAX_PAGE:
                    self._committed.set()

    def _publish(self, events: list[Event]) -> None:
        if (excess := len(self._recent) - _KEPT_EVENTS) > 0:
            self._start = self._recent[excess - 1].position
            del self._recent[:excess]
        self._recent += events
        self._end = events[-1].position
        if any(event.data.op == "erase" for event in events):  # the events in memory may hold erased content
            self._recent, self._start = [], self._end
        concerns = cache(lambda scope: any(map(scope.holds, events)))
        for woken, scope in self._waiters.items():
            if concerns(scope):
                _wake(woken)

    def _tail_ended(self, tail: asyncio.Task[None]) -> None:
        """If the storage failed, each waiter now reads for itself and gets the error."""
        with suppress(asyncio.CancelledError):
            tail.exception()
        self._tail, self._recent = None, []
        for woken in self._waiters:
            _wake(woken)


def _wake(woken: asyncio.Future[None]) -> None:
    if not woken.done():
        woken.set_result(None)
