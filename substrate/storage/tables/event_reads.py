"""Events, rendered from committed rows: the log is the outbox."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from substrate.model import entries
from substrate.model.events import MAX_SCOPE_TYPES, EventPage, Scope
from substrate.model.grants import Reach
from substrate.model.paging import Sees
from substrate.storage.database import Sql, marks
from substrate.storage.tables import log, narrowing
from substrate.storage.tables.stretches import ANY, Clause, Stretch, by_position


def page(sql: Sql, scope: Scope, after: int, limit: int, sees: Sees = None) -> EventPage:
    last = log.check_cursor(sql, after)
    if after == last:
        return EventPage(items=[], next=last)
    if sees:
        sized = narrowing.sizes(sql, narrowing.first(sql, _readable(sql, scope, after, sees), limit, sees))
    else:
        sized = sorted(
            found
            for rows, order in _whole(sql, scope, after)
            for found in log.sizes(sql, f"{rows.text} ORDER BY {order} LIMIT ?", *rows.parameters, limit)
        )[:limit]
    found = log.fitting(sql, sized)
    reached_end = len(found) == len(sized) < limit
    return EventPage(items=list(map(entries.event, found)), next=last if reached_end else found[-1].position)


def count_after(sql: Sql, scope: Scope, after: int, sees: Sees = None) -> int:
    if sees:
        return sum(narrowing.count(sql, stretch, sees) for stretch in _readable(sql, scope, after, sees))
    return sum(
        sql.all(f"SELECT count(*) FROM log WHERE {rows.text}", *rows.parameters)[0][0]
        for rows, _ in _whole(sql, scope, after)
    )


def of_types(types: Sequence[str], after: int, reach: Reach) -> list[Stretch]:
    """Where the readable observations of these types are, or with no types those of every type."""
    grant = reach.grant
    if not types and (grant.everything or len(grant.types) > MAX_SCOPE_TYPES):
        return [Stretch(ANY, ("position",), (after,))]
    return [_of_type(type, after) for type in types or grant.types if grant.touches(type)]


def _readable(sql: Sql, scope: Scope, after: int, reach: Reach) -> list[Stretch]:
    """A link is for readers of both its ends, so the grant also rules out links into the scope."""
    grant = reach.grant
    if scope.entity is not None:
        stretches = _of_entity(sql, scope.entity, after) if reach(scope.entity) else []
    else:
        stretches = of_types(scope.types, after, reach)
        if grant.everything or not grant.types.issubset(scope.types):
            stretches += [_links_into(type, scope, after) for type in scope.types if grant.touches(type)]
    return [replace(stretch, both_ends=True) for stretch in stretches]


def _whole(sql: Sql, scope: Scope, after: int) -> Iterator[tuple[Clause, str]]:
    """The scope as disjoint conditions, each one range of an index, so that a narrow scope reads only its own rows."""
    if scope.entity is not None:
        stretches = _of_entity(sql, scope.entity, after)
    elif scope.types:
        stretches = [each for type in scope.types for each in (_of_type(type, after), _links_into(type, scope, after))]
    else:
        stretches = [Stretch(ANY, ("position",), (after,))]
    for stretch in stretches:
        yield stretch.past(sql, stretch.after)[0] & stretch.wanted, stretch.order


def _of_entity(sql: Sql, entity: str, after: int) -> list[Stretch]:
    return [
        Stretch(Clause("entity = ?", (entity,)), ("version",), (log.version_through(sql, entity, after),)),
        by_position("target", entity, after, wanted=Clause("entity != target")),
    ]


def _of_type(type: str, after: int) -> Stretch:
    return by_position("type", type, after, type=type)


def _links_into(type: str, scope: Scope, after: int) -> Stretch:
    """Links to this type from outside the scope. Those from inside are among their own type's rows."""
    outside = Clause(f"type NOT IN ({marks(len(scope.types))})", scope.types)
    return by_position("target_type", type, after, wanted=outside, not_types=scope.types)
