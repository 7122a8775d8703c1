"""Listing snapshots. Each way of finding them that could be the quickest is tried, and the first to finish answers."""

from bisect import insort
from collections.abc import Iterator
from typing import Any

from substrate.model import index_keys, states
from substrate.model.grants import beginning_with
from substrate.model.limits import PAGE_BYTES
from substrate.model.name_ranges import Names
from substrate.model.paging import Sees
from substrate.model.query import Query, SortKey
from substrate.model.records import Page, Snapshot
from substrate.model.where import UPDATED
from substrate.storage.database import Sql, chunks, marks
from substrate.storage.racing import Plan, race
from substrate.storage.reads.matching import Finder, Matches, refuse_unknown_names

_ROWS_AT_ONCE = 128


def page(sql: Sql, query: Query, limit: int, sees: Sees = None) -> Page[Snapshot]:
    refuse_unknown_names(sql, query, [query.order] if query.order else [], sees)
    keys = first_keys(sql, query, limit + 1, sees)
    items = fitting(sql, [key[2] for key in keys[:limit]])
    return Page[Snapshot](items=items, next=query.cursor(keys[len(items) - 1]) if len(keys) > len(items) else None)


def first_keys(sql: Sql, query: Query, count: int, sees: Sees) -> list[SortKey]:
    """The first matches past the query's cursor, in its order."""
    return race(*_plans(sql, query, count, sees))


def fitting(sql: Sql, entities: list[str]) -> list[Snapshot]:
    """The snapshots of the first of these entities, as many as fit a page."""
    items, room = [], PAGE_BYTES
    for entity, fields, state in rows_of(sql, entities):
        items.append(states.snapshot(entity, states.unpack(fields, state)))
        if (room := room - len(fields)) <= 0:
            break
    return items


def rows_of(sql: Sql, entities: list[str]) -> Iterator[tuple[Any, ...]]:
    """Each entity's name, encoded fields and packed state, read a few at a time."""
    for some in chunks(entities, _ROWS_AT_ONCE):
        statement = f"SELECT entity, fields, state FROM snapshots WHERE entity IN ({marks(len(some))})"
        found = {row[0]: row for row in sql.all(statement, *some)}
        yield from (found[entity] for entity in some)


def _plans(sql: Sql, query: Query, count: int, sees: Sees) -> Iterator[Plan[list[SortKey]]]:
    finder = Finder(sql, query, sees, uses_fields=query.order not in (None, UPDATED))
    indexes = finder.indexes()
    start = query.after[2] if query.after and query.order is None else ""
    names = Names(finder.names.ranges, start)
    by_update = query.order == UPDATED and query.type is not None
    # Reading by name comes first, so that a caller with few entities is answered before any other plan starts.
    by_name = not by_update or names.ranges != [beginning_with(f"{query.type}/")]
    paced = by_name + by_update + len(indexes) > 1
    if by_name:
        matches = finder.by_name(names, paced=paced)
        yield _first(query, matches, count) if query.order is None else _best(query, matches, count, names)
    if by_update:
        yield _first(query, finder.by_update(names, paced=paced), count)
    for field, (id, spans) in indexes.items():
        if field == query.order:
            matches = finder.by_value(id, spans, names, descending=query.descending, start=_place(query))
            yield _first(query, matches, count)
        else:
            own = Names(names.ranges)
            yield _best(query, finder.by_value(id, spans, own, start=None), count, own)


def _place(query: Query) -> tuple[bytes, str] | None:
    """Where the cursor is, in an index on the field of the order."""
    if query.after is None:
        return None
    key = index_keys.encode(query.after[:2])
    if index_keys.is_rounded(key):
        return index_keys.following(key) if query.descending else key, ""
    return key, query.after[2]


def _first(query: Query, matches: Matches, count: int) -> Plan[list[SortKey]]:
    """For matches that come in the query's order. An index rounds very long numbers, so those are read and sorted."""
    keys = []
    for match in matches:
        if match is None:
            yield
        elif query.is_ahead(key := query.key(*match[:3])):
            keys.append(key)
            if len(keys) >= count and not index_keys.is_rounded(index_keys.encode(key[:2])):
                break
    return sorted(keys, reverse=query.descending)[:count]


def _best(query: Query, matches: Matches, count: int, names: Names) -> Plan[list[SortKey]]:
    """For matches that come in any order."""
    keys: list[SortKey] = []
    for match in matches:
        if match is None:
            yield
        elif query.is_ahead(key := query.key(*match[:3])):
            insort(keys, key)
            if len(keys) > count:
                del keys[0 if query.descending else -1]
            if len(keys) == count and query.order is None:
                names.end = keys[-1][2]
    return keys[::-1] if query.descending else keys
