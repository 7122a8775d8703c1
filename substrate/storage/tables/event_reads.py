"""Events, rendered from committed rows: the log is the outbox."""

from collections.abc import Iterator

from substrate.model import entries
from substrate.model.events import EventPage, Scope
from substrate.model.paging import Sees
from substrate.storage.database import Sql, marks
from substrate.storage.tables import log


def page(sql: Sql, scope: Scope, after: int, limit: int) -> EventPage:
    last = log.check_cursor(sql, after)
    if after == last:
        return EventPage(items=[], next=last)
    sized = sorted(
        found
        for condition, order, parameters in _parts(sql, scope, after)
        for found in log.sizes(sql, f"{condition} ORDER BY {order} LIMIT ?", *parameters, limit)
    )[:limit]
    found = log.fitting(sql, sized)
    reached_end = len(found) == len(sized) < limit
    return EventPage(items=list(map(entries.event, found)), next=last if reached_end else found[-1].position)


def count_after(sql: Sql, scope: Scope, after: int, sees: Sees = None) -> int:
    if sees:
        return sum(
            count
            for condition, _, parameters in _parts(sql, scope, after)
            for entity, target, count in sql.all(
                f"SELECT entity, target, count(*) FROM log WHERE {condition} GROUP BY entity, target", *parameters
            )
            if sees(entity) and (target is None or sees(target))
        )
    return sum(
        sql.all(f"SELECT count(*) FROM log WHERE {condition}", *parameters)[0][0]
        for condition, _, parameters in _parts(sql, scope, after)
    )


def _parts(sql: Sql, scope: Scope, after: int) -> Iterator[tuple[str, str, list[str | int]]]:
    """The scope as disjoint conditions, each one range of an index, so that a narrow scope reads only its own rows."""
    if scope.entity is not None:
        yield "entity = ? AND version > ?", "version", [scope.entity, log.version_through(sql, scope.entity, after)]
        yield "target = ? AND entity != target AND position > ?", "position", [scope.entity, after]
    elif scope.types:
        from_outside = f"target_type = ? AND type NOT IN ({marks(len(scope.types))}) AND position > ?"
        for name in scope.types:
            yield "type = ? AND position > ?", "position", [name, after]
            yield from_outside, "position", [name, *scope.types, after]
    else:
        yield "position > ?", "position", [after]
