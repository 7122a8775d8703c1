"""Events, rendered from committed rows: the log is the outbox."""

from collections.abc import Iterator

from substrate.model import entries
from substrate.model.events import EventPage, Scope
from substrate.model.paging import Sees
from substrate.storage import log
from substrate.storage.database import Sql, marks


def page(sql: Sql, scope: Scope, after: int, limit: int) -> EventPage:
    last = log.check_cursor(sql, after)
    if after == last:
        return EventPage(items=[], next=last)
    sized = sorted(
        found
        for condition, parameters in _parts(scope)
        for found in log.sizes(sql, f"{condition} ORDER BY position LIMIT ?", *parameters, after, limit)
    )[:limit]
    found = log.fitting(sql, sized)
    reached_end = len(found) == len(sized) < limit
    return EventPage(items=list(map(entries.event, found)), next=last if reached_end else found[-1].position)


def count_after(sql: Sql, scope: Scope, after: int, sees: Sees = None) -> int:
    if sees:
        return sum(
            count
            for condition, parameters in _parts(scope)
            for entity, target, count in sql.all(
                f"SELECT entity, target, count(*) FROM log WHERE {condition} GROUP BY entity, target",
                *parameters,
                after,
            )
            if sees(entity) and (target is None or sees(target))
        )
    return sum(
        sql.all(f"SELECT count(*) FROM log WHERE {condition}", *parameters, after)[0][0]
        for condition, parameters in _parts(scope)
    )


def _parts(scope: Scope) -> Iterator[tuple[str, list[str]]]:
    """The scope as disjoint conditions, each one range of an index, so that a narrow scope reads only its own rows."""
    if scope.entity is not None:
        yield "entity = ? AND position > ?", [scope.entity]
        yield "target = ? AND entity != target AND position > ?", [scope.entity]
    elif scope.types:
        for name in scope.types:
            yield "type = ? AND position > ?", [name]
            yield f"target_type = ? AND type NOT IN ({marks(len(scope.types))}) AND position > ?", [name, *scope.types]
    else:
        yield "position > ?", []
