"""Events, narrowed to what a caller may read now. A hidden event neither ends a wait nor cuts a page short."""

import time
from collections.abc import Callable, Sequence
from functools import partial

from substrate.access.callers import Caller, Sight
from substrate.local import LocalStore
from substrate.model.events import MAX_SCOPE_TYPES, Event, EventPage, Scope
from substrate.model.limits import DEFAULT_PAGE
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


class Pages:
    """One caller's pages of events. Access is looked up after the events are read, so a revocation is never missed."""

    def __init__(self, store: LocalStore, caller: Caller) -> None:
        self._store, self._caller = store, caller
        # The latest scope and the types read for it, which saves a stream one look-up before each page.
        self._last: tuple[Scope, Sequence[str]] | None = None

    async def next(self, scope: Scope, after: int, limit: int, wait: float) -> EventPage:
        deadline, look = time.monotonic() + wait, self._store.engine.gathered.read
        if not self._last or self._last[0] != scope:
            self._last = scope, (await look(partial(self._look, scope, ())))[0]
        items: list[Event] = []
        types, end, whole = self._last[1], None, True
        while True:
            seconds = 0 if items else max(0, min(deadline - time.monotonic(), RECHECK_SECONDS))
            size = max(limit, DEFAULT_PAGE)
            found = await self._store.events(after=after, types=types, entity=scope.entity, limit=size, wait=seconds)
            readable, seen, last = await look(partial(self._look, scope, found.items))
            if readable != types:  # a policy has changed, so the wrong types were read
                types, self._last = readable, (scope, readable)
                continue
            items, after, end = items + seen, found.next, end or last
            if len(items) >= limit:
                return EventPage(items=items[:limit], next=items[limit - 1].position)
            whole = whole and len(seen) == len(found.items)
            if (items and whole) or (after >= end and (items or time.monotonic() >= deadline)):
                return EventPage(items=items, next=after)

    def _look(self, scope: Scope, events: Sequence[Event], sql: Sql) -> tuple[Sequence[str], list[Event], int]:
        sight = self._caller.sight(sql)
        check_scope(self._caller, sight, scope)
        return _narrowed(sight, scope), visible(sight.sees, events), log.last_position(sql)


def _narrowed(sight: Sight, scope: Scope) -> Sequence[str]:
    """The types to read, so that a narrow grant does not scan the whole log."""
    grant = sight.grant
    if scope.types or scope.entity or grant is None or grant.everything or len(grant.types) > MAX_SCOPE_TYPES:
        return scope.types
    return sorted(grant.types)
