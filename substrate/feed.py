"""Waiting for events. A follower is only a cursor, so a slow one costs nothing and misses nothing.

While anyone waits, one task reads each new event once and keeps the latest few in memory. Whoever is further behind
reads the same events from the log. An event that is outside a waiter's scope or grant does not wake it.
"""

import asyncio
from bisect import bisect_right
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from substrate.model import names
from substrate.model.events import Event, EventPage, Scope
from substrate.model.grants import Grant
from substrate.model.limits import MAX_PAGE
from substrate.model.paging import Sees
from substrate.model.principals import OPERATOR, THREAD
from substrate.storage.database import Sql
from substrate.storage.engine import Engine
from substrate.storage.tables import event_reads, snapshots

_KEPT_EVENTS = 512
_LINGER_SECONDS = 1.0
_BACKLOG_READS = 2  # at a time for one caller, so that its followers catching up do not take every reading thread
_ANYTHING = ""


class Follower(NamedTuple):
    """Who reads. Events from memory are narrowed by the grant alone, so whoever passes them on must check them."""

    name: str = OPERATOR
    grant: Grant | None = None
    look: Callable[[Sql], Sees] = lambda sql: None  # runs in each read of the log

    def may_get(self, event: Event) -> bool:
        return self.grant is None or all(map(self.grant.covers, _ends(event)))


_OPERATOR = Follower()


@dataclass(eq=False)
class _Waiter:
    follower: Follower
    woken: asyncio.Future[int]  # gets a position up to which nothing was for this waiter
    held: int | None = None  # set if that position must not move on

    def wake(self, position: int) -> None:
        if not self.woken.done():
            self.woken.set_result(position if self.held is None else self.held)


class Feed:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._loop = asyncio.get_running_loop()
        self._committed = asyncio.Event()
        engine.writer.on_append = self._committed.set
        self._backlogs = WeakValueDictionary[str, asyncio.Semaphore]()
        self._waiters: dict[str, set[_Waiter]] = {}  # by the entity or the type that they wait for
        self._tail: asyncio.Task[None] | None = None
        # While the tail runs, these are all the events after `_start`, up to `_end`.
        self._recent: list[Event] = []
        self._start = self._end = 0
        self._erases_read = 0  # Until the tail has read an erase, the events in memory may hold what it destroyed.
        self._watching = False

    async def page(
        self, scope: Scope, after: int, limit: int, wait: float, follower: Follower = _OPERATOR
    ) -> EventPage:
        deadline = self._loop.time() + wait
        while True:
            # The events in memory may be a moment behind the log. A caller that does not wait must read the log.
            page = self._from_memory(scope, after, limit, follower) if wait else None
            if page is None:
                page = await self._from_log(scope, after, limit, follower)
            seconds = deadline - self._loop.time()
            if page.items or seconds <= 0:
                return page
            after = max(page.next, await self._wait(scope, page.next, seconds, follower))

    async def close(self) -> None:
        if tail := self._tail:
            tail.cancel()
            await asyncio.wait([tail])

    def _from_memory(self, scope: Scope, after: int, limit: int, follower: Follower) -> EventPage | None:
        if self._tail is None or not self._start <= after <= self._end:
            return None
        if self._erases_read != self._engine.writer.erases:
            return None
        newer = self._recent[bisect_right(self._recent, after, key=lambda event: event.data.position) :]
        items = list(islice(filter(follower.may_get, filter(scope.holds, newer)), limit))
        return EventPage(items=items, next=items[-1].position if len(items) == limit else self._end)

    async def _from_log(self, scope: Scope, after: int, limit: int, follower: Follower) -> EventPage:
        async with self._backlogs.setdefault(follower.name, asyncio.Semaphore(_BACKLOG_READS)):
            return await self._engine.read(
                lambda sql: event_reads.page(sql, scope, after, limit, follower.look(sql)), caller=follower.name
            )

    async def _wait(self, scope: Scope, after: int, seconds: float, follower: Follower) -> int:
        """Returns a position up to which no event is for this follower, so that it need not read those."""
        if not self._watching:
            self._watching = True
            self._engine.database.watch(self._committed_elsewhere)
        if self._tail is None:
            self._recent, self._start, self._end = [], after, after
            self._committed.set()  # a wake-up may have been used up since the caller's read
            self._tail = asyncio.create_task(self._follow_log())
            self._tail.add_done_callback(self._tail_ended)
        if self._end > after:
            return after
        waiter = _Waiter(follower, self._loop.create_future())
        subjects = _subjects(scope, follower.grant)
        for subject in subjects:
            self._waiters.setdefault(subject, set()).add(waiter)
        timer = self._loop.call_later(seconds, lambda: waiter.wake(self._end))
        try:
            return await waiter.woken
        finally:
            timer.cancel()
            for subject in subjects:
                self._waiters[subject].remove(waiter)
                if not self._waiters[subject]:
                    del self._waiters[subject]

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
            erases = self._engine.writer.erases
            events, participants = await self._engine.peek(partial(_newer, after=self._end))
            if events:
                self._wake_for(events, participants)
                self._keep(events)
            if len(events) == MAX_PAGE:
                self._committed.set()
            else:
                self._erases_read = erases

    def _wake_for(self, events: list[Event], participants: dict[str, list[Any]]) -> None:
        for event in events:
            ends = _ends(event)
            threads = [participants[end] for end in ends if end in participants]
            for subject in (_ANYTHING, *ends, *map(names.type_of, ends)):
                for waiter in self._waiters.get(subject, ()):
                    follower = waiter.follower
                    if waiter.woken.done() or not follower.may_get(event):
                        continue
                    if follower.grant is None or all(follower.name in among for among in threads):
                        waiter.wake(self._end)
                    elif waiter.held is None:
                        # The follower may have joined the thread since we read it, so it must not skip this event.
                        waiter.held = self._end

    def _keep(self, events: list[Event]) -> None:
        if (excess := len(self._recent) - _KEPT_EVENTS) > 0:
            self._start = self._recent[excess - 1].position
            del self._recent[:excess]
        self._recent += events
        self._end = events[-1].position
        if any(event.data.op == "erase" for event in events):  # the events in memory may hold erased content
            self._recent, self._start = [], self._end

    def _tail_ended(self, tail: asyncio.Task[None]) -> None:
        """If the storage failed, each waiter now reads for itself and gets the error."""
        with suppress(asyncio.CancelledError):
            tail.exception()
        self._tail, self._recent = None, []
        for waiters in self._waiters.values():
            for waiter in waiters:
                waiter.wake(0)


def _newer(sql: Sql, after: int) -> tuple[list[Event], dict[str, list[Any]]]:
    """The next events, and the participants of each thread that they concern."""
    events = event_reads.page(sql, Scope(), after, MAX_PAGE).items
    threads = {end for event in events for end in _ends(event) if end.startswith(f"{THREAD}/")}
    listed = {thread: snapshots.fields(sql, thread).get("participants") for thread in threads}
    return events, {thread: ids if isinstance(ids, list) else [] for thread, ids in listed.items()}


def _ends(event: Event) -> tuple[str, ...]:
    data = event.data
    return (data.entity,) if data.link is None else (data.entity, data.link["to"])


def _subjects(scope: Scope, grant: Grant | None) -> Collection[str]:
    """An event concerns a waiter only if one of its ends has one of these names or types."""
    if scope.entity is not None:
        return [scope.entity]
    return set(scope.types) or (grant.types if grant and not grant.everything else ()) or [_ANYTHING]
