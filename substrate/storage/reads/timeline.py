"""Observations across entities, in the order in which they are said to have happened."""

from collections.abc import Iterable
from dataclasses import dataclass

from substrate.model import entries, paging
from substrate.model.limits import MAX_POSITION
from substrate.model.records import Observation, Page
from substrate.storage.database import Sql
from substrate.storage.tables import log, narrowing, snapshots
from substrate.storage.tables.stretches import Clause, Stretch

_KEY = ("observed_at", "position")


@dataclass(frozen=True)
class Span:
    types: tuple[str, ...]  # empty: every ordinary type
    since_ms: int | None
    until_ms: int | None  # not included
    descending: bool


def page(sql: Sql, span: Span, after: str | None, limit: int, sees: paging.Sees = None) -> Page[Observation]:
    since = -MAX_POSITION if span.since_ms is None else span.since_ms
    until = MAX_POSITION if span.until_ms is None else span.until_ms
    start = (until if span.descending else since, 0)
    if after:
        time, position = paging.from_cursor(after, int, int)
        start = (min if span.descending else max)(start, (time, position))
    # The far end is a filter, since SQLite would otherwise seek by it and not by the cursor.
    wanted = Clause("observed_at >= ? AND observed_at < ?", (since, until))
    end = (1 - since,) if span.descending else (until,)
    stretches = [
        Stretch(Clause("type = ?", (type,)), _KEY, start, span.descending, type, wanted=wanted, ends_at=end)
        for type in _types(sql, span, sees)
    ]
    positions = narrowing.first(sql, stretches, limit + 1, sees)
    found = log.fitting(sql, narrowing.sizes(sql, positions[:limit], bodies=True), bodies=True)
    more = paging.to_cursor(found[-1].observed_at, found[-1].position) if len(positions) > len(found) else None
    return Page[Observation](items=list(map(entries.observation, found)), next=more)


def _types(sql: Sql, span: Span, sees: paging.Sees) -> Iterable[str]:
    if span.types:
        return filter(sees.grant.touches, span.types) if sees else span.types
    return sees.grant.types if sees and not sees.grant.everything else snapshots.ordinary_types(sql)
