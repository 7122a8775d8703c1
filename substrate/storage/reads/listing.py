"""Listing snapshots. The database narrows the candidates, and `Query` decides which of them match."""

import heapq
from collections.abc import Iterator
from itertools import islice
from typing import Any

from substrate.model import jsontext, states
from substrate.model.limits import MAX_POSITION, PAGE_BYTES
from substrate.model.paging import Sees
from substrate.model.query import UPDATED, Query, SortKey
from substrate.model.records import Page, Snapshot
from substrate.storage.database import LAST_CHARACTER, Sql, chunks, marks

_SCAN_ROWS = 128


def page(sql: Sql, query: Query, limit: int, sees: Sees = None) -> Page[Snapshot]:
    by_update = query.order == UPDATED and query.type is not None
    matches = (key for key in _matches(sql, query, by_update) if not sees or sees(key[2]))
    if by_update or query.order is None:
        keys = list(islice(matches, limit + 1))
    else:
        keys = (heapq.nlargest if query.descending else heapq.nsmallest)(limit + 1, matches)
    items = fitting(sql, [key[2] for key in keys[:limit]])
    return Page[Snapshot](items=items, next=query.cursor(keys[len(items) - 1]) if len(keys) > len(items) else None)


def fitting(sql: Sql, entities: list[str]) -> list[Snapshot]:
    """The snapshots of the first of these entities, as many as fit a page."""
    items, room = [], PAGE_BYTES
    for entity, fields, state in _rows(sql, entities):
        items.append(states.snapshot(entity, states.unpack(fields, state)))
        if (room := room - len(fields)) <= 0:
            break
    return items


def _matches(sql: Sql, query: Query, by_update: bool) -> Iterator[SortKey]:
    """Every match past the cursor, by update or else by name."""
    column = "position" if by_update else "entity"
    direction, past = ("DESC", "<") if by_update and query.descending else ("ASC", ">")
    # Exactly one bound on the side that the scan starts from, so that the index seeks to it.
    start: Any = query.prefix
    if by_update:
        start = query.after[1] if query.after else MAX_POSITION if query.descending else 0
    elif query.after and query.order is None:
        start = max(start, query.after[2])
    comparison = f"{past}="
    conditions, parameters = _narrowing(sql, query, by_update)
    needs_fields = bool(query.conditions) or query.order not in (None, UPDATED)
    while True:
        rows = sql.all(
            f"SELECT entity, position, {'fields' if needs_fields else 'NULL'}, "
            f"{'state' if query.conflicts else 'NULL'} FROM snapshots "
            f"WHERE {' AND '.join(conditions)} AND {column} {comparison} ? "
            f"ORDER BY {column} {direction} LIMIT {_SCAN_ROWS}",
            *parameters,
            start,
        )
        for entity, position, encoded, state in rows:
            if query.conflicts and not state.endswith(states.CONFLICT_MARK):
                continue
            fields = jsontext.decode(encoded) if encoded else {}
            wanted = entity.startswith(query.prefix) and (query.type or not entity.startswith("_"))
            if wanted and query.matches(fields) and query.is_ahead(key := query.key(entity, position, fields)):
                yield key
        if len(rows) < _SCAN_ROWS:
            return
        start, comparison = rows[-1][1 if by_update else 0], past


def _narrowing(sql: Sql, query: Query, by_update: bool) -> tuple[list[str], list[Any]]:
    conditions, parameters = ["deleted = 0"], list[Any]()
    if query.conflicts:
        conditions, parameters = [sql.contains("state")], [states.CONFLICT_MARK]
    if by_update:
        conditions.append("type = ?")
        parameters.append(query.type)
    elif query.prefix:
        conditions.append("entity <= ?")
        parameters.append(query.prefix + LAST_CHARACTER * 256)
    for condition in query.conditions:
        if needles := condition.needles():
            conditions.append(f"({' OR '.join([sql.contains('fields')] * len(needles))})")
            parameters += needles
    return conditions, parameters


def _rows(sql: Sql, entities: list[str]) -> Iterator[tuple[Any, ...]]:
    for some in chunks(entities, _SCAN_ROWS):
        statement = f"SELECT entity, fields, state FROM snapshots WHERE entity IN ({marks(len(some))})"
        found = {row[0]: row for row in sql.all(statement, *some)}
        yield from (found[entity] for entity in some)
