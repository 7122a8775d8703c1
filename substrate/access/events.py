"""Events, narrowed to what a caller may read now. A hidden event neither ends a wait nor cuts a page short."""

import time
from collections.abc import Callable, Sequence
from functools import partial

from substrate.access.callers import Caller, Sight
from substrate.local import LocalStore
from substrate.model.events import MAX_SCOPE_TYPES, Event, EventPage, Scope
from substrate.model.limits import DEFAULT_PAGE
from substrate.storage import log
from substrate.storage.database import Sql

RECHECK_SECONDS = 1.0  # how soon a quiet wait notices that its credential has ended


def check_scope(caller: Caller, sight: Sight, scope: Scope) -> None:
    """Refuse a scope that can never hold anything, which is better than silence. This depends on grants alone."""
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


async def page(store: LocalStore, caller: Caller, scope: Scope, after: int, limit: int, wait: float) -> EventPage:
    def look(sql: Sql, events: Sequence[Event] = ()) -> tuple[Sight, list[Event], int]:
        sight = caller.sight(sql)
        check_scope(caller, sight, scope)
        return sight, visible(sight.sees, events), log.last_position(sql)

    deadline = time.monotonic() + wait
    sight, items, end = await store.engine.gathered.read(look)
    while True:
        seconds = 0 if items else max(0, min(deadline - time.monotonic(), RECHECK_SECONDS))
        types, size = _narrowed(sight, scope), max(limit, DEFAULT_PAGE)
        found = await store.events(after=after, types=types, entity=scope.entity, limit=size, wait=seconds)
        sight, more, _ = await store.engine.gathered.read(partial(look, events=found.items))
        items, after = items + more, found.next
        if len(items) >= limit:
            return EventPage(items=items[:limit], next=items[limit - 1].position)
        if after >= end and (items or time.monotonic() >= deadline):
            return EventPage(items=items, next=after)


def _narrowed(sight: Sight, scope: Scope) -> Sequence[str]:
    """The types to read, so that a narrow grant does not scan the whole log."""
    grant = sight.grant
    if scope.types or scope.entity or grant is None or grant.everything or len(grant.types) > MAX_SCOPE_TYPES:
        return scope.types
    return list(grant.types)
