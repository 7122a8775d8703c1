"""Observations across entities, in the order in which they are said to have happened."""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from substrate.model import entries, paging
from substrate.model.limits import MAX_POSITION
from substrate.model.records import Observation, Page
from substrate.storage.database import Row, Sql
from substrate.storage.tables import log


@dataclass(frozen=True)
class Span:
    types: tuple[str, ...]  # empty: every ordinary type
    since_ms: int | None
    until_ms: int | None  # not included
    descending: bool


def page(sql: Sql, span: Span, after: str | None, limit: int, sees: paging.Sees = None) -> Page[Observation]:
    first = (-MAX_POSITION if span.since_ms is None else span.since_ms, 0)
    last = (MAX_POSITION if span.until_ms is None else span.until_ms, 0)
    if after:
        time, position = paging.from_cursor(after, int, int)
        first, last = (first, min(last, (time, position))) if span.descending else (max(first, (time, position)), last)
    scans = [_scan(sql, type, first, last, span.descending, limit + 1) for type in span.types or _types(sql)]
    rows = list(
        islice((row for row in heapq.merge(*scans, reverse=span.descending) if not sees or sees(row[3])), limit + 1)
    )
    found = log.fitting(sql, [row[1:3] for row in rows[:limit]], bodies=True)
    more = paging.to_cursor(found[-1].observed_at, found[-1].position) if len(rows) > len(found) else None
    return Page[Observation](items=list(map(entries.observation, found)), next=more)


def _scan(sql: Sql, type: str, first: Row, last: Row, descending: bool, step: int) -> Iterator[Row]:
    """One type's rows strictly between two places, straight from its index."""
    direction = "DESC" if descending else "ASC"
    while True:
        rows = sql.all(
            f"SELECT observed_at, position, {log.WHOLE_SIZE}, entity FROM log "
            "WHERE type = ? AND (observed_at, position) > (?, ?) AND (observed_at, position) < (?, ?) "
            f"ORDER BY observed_at {direction}, position {direction} LIMIT ?",
            type,
            *first,
            *last,
            step,
        )
        yield from rows
        if len(rows) < step:
            return
        first, last = (first, rows[-1][:2]) if descending else (rows[-1][:2], last)


def _types(sql: Sql) -> Iterator[str]:
    type = "`"  # after the underscore of the store's own types, and before the letters
    while type := sql.all("SELECT min(type) FROM snapshots WHERE type > ?", type)[0][0]:
        yield type
