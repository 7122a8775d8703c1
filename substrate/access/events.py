"""Events, narrowed to what a caller may read now. A hidden event neither ends a wait nor cuts a page short."""

import time
from collections.abc import Callable, Sequence
from functools import partial

from substrate.access.callers import Caller, Sight
from substrate.feed import Follower
from substrate.local import LocalStore
from substrate.model.events import Event, EventPage, Scope
from substrate.model.grants import Grant, Reach
from substrate.model.limits import DEFAULT_PAGE
from substrate.model.paging import Sees
from substrate.storage.database import Sql
from substrate.storage.tables import log

RECHECK_SECONDS = 1.0  # how soon a quiet wait notices that its credential has ended


def check_scope(caller: Caller, sight: Sight, scope: Scope) -> None:
    """Refuse a scope in which the caller's grants cover nothing, since an empty answer would hide the mistake."""
    if (grant := sight.grant) is None:
        return
    if scope.entity is not None:
        allowed = grant.covers(scope.entity)
    else:
        allowed = any(map(grant.touches, scope.types)) if scope.types else grant.everything or bool(grant.types)
    if not allowed:
        what = scope.entity or ", ".join(scope.types) or "anything"
        raise caller.refusal(f"read {what}", "Ask the operator for a principal with read on it.")


def visible(sees: Callable[[str], bool], events: Sequence[Event]) -> list[Event]:
    return [event for event in events if sees(event.entity) and (event.link is None or sees(event.link["to"]))]


def reach(caller: Caller, sight: Sight) -> Sees:
    """What storage needs to narrow a query. Guests read no threads, so whoever reads one is a participant."""
    return None if sight.grant is None else Reach(sight.grant, sight.sees, caller.writer.id)


class Pages:
    """One caller's pages of events. Access is looked up after the events are read, so a revocation is never missed."""

    def __init__(self, store: LocalStore, caller: Caller, recheck_seconds: float | None = None) -> None:
        self._store, self._caller = store, caller
        self._recheck_seconds = recheck_seconds or RECHECK_SECONDS
        # The latest scope and the grant that it was read with, which saves a stream one look-up before each page.
        self._last: tuple[Scope, Grant | None] | None = None

    async def next(self, scope: Scope, after: int, limit: int, wait: float) -> EventPage:
        deadline, look = time.monotonic() + wait, self._store.engine.gathered.read
        if not self._last or self._last[0] != scope:
            self._last = scope, (await look(partial(self._look, scope, ())))[0]
        items: list[Event] = []
        grant, end, whole = self._last[1], None, True
        while True:
            seconds = 0 if items else max(0, min(deadline - time.monotonic(), self._recheck_seconds))
            follower = Follower(self._caller.writer.id, grant, self._reach)
            size = limit if whole else max(limit, DEFAULT_PAGE)
            found = await self._store.feed.page(scope, after, size, seconds, follower)
            current, seen, last = await look(partial(self._look, scope, found.items))
            if current != grant:  # a policy has changed, so the wrong events were read
                grant, self._last = current, (scope, current)
                continue
            items, after, end = items + seen, found.next, end or last
            if len(items) >= limit:
                return EventPage(items=items[:limit], next=items[limit - 1].position)
            whole = whole and len(seen) == len(found.items)
            if (items and whole) or (after >= end and (items or time.monotonic() >= deadline)):
                return EventPage(items=items, next=after)

    def _reach(self, sql: Sql) -> Sees:
        return reach(self._caller, self._caller.sight(sql))

    def _look(self, scope: Scope, events: Sequence[Event], sql: Sql) -> tuple[Grant | None, list[Event], int]:
        sight = self._caller.sight(sql)
        check_scope(self._caller, sight, scope)
        return sight.grant, visible(sight.sees, events), log.last_position(sql)
