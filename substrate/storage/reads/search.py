"""Full-text search over snapshots. The index suggests entities, and a snapshot decides whatever the index cannot.

The index is shared, so reading it costs as much as everybody's use of the words. For a caller with grants it is
therefore raced against a scan of that caller's own snapshots.
"""

import heapq
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice, repeat
from typing import NamedTuple

from substrate.model import jsontext, paging, words
from substrate.model.limits import MAX_PAGE, check_number
from substrate.model.name_ranges import following, readable
from substrate.model.records import SearchPage
from substrate.storage.database import Sql, chunks, marks
from substrate.storage.racing import Plan, race
from substrate.storage.reads import listing
from substrate.storage.tables import log, text_progress

MAX_RESULTS = 10_000
# This much that is not indexed yet is read directly. With more, the answer is behind.
MAX_RECENT_CHANGES = 2000
_MAX_RECENT_BYTES = 2 * 2**20
_STEPS_BEFORE_GIVING_UP = 40  # A scan that ends within these is better than an answer that is behind.

# Each of these takes about as long as the others.
_STEP_SNAPSHOTS = 128
_STEP_BYTES = 64 * 2**10
_STEP_POSITIONS = 2000
_STEP_USES = 1000

_SNAPSHOTS = f"""
    SELECT entity, deleted, fields FROM snapshots WHERE entity >= ? AND entity < ?
    ORDER BY entity LIMIT {_STEP_SNAPSHOTS}
"""


class Found(NamedTuple):
    page: SearchPage
    needs_index: bool  # False if the caller has so little that the index was not even tried.


def is_current(sql: Sql) -> bool:
    return text_progress.indexed(sql) >= log.last_position(sql)


def forget(sql: Sql) -> None:
    """Drop the index, so that the next search derives it again."""
    sql.texts.clear()
    sql.run("DELETE FROM search_progress")


def page(sql: Sql, wanted: words.Wanted, type: str | None, after: str | None, limit: int, sees: paging.Sees) -> Found:
    """Snapshots that have all the words.

    Relevance is weighed against the whole index, so its order would tell a caller with narrow grants something about
    what it may not read. Such a caller gets the matches by name.
    """
    search = _Search(sql, wanted, type, sees, min(offset(after) + limit + 1, MAX_RESULTS))
    plans = [search.by_scan(), search.by_index()] if sees else [search.by_index()]
    entities, behind = race(*plans) if wanted.terms else ([], False)
    return Found(results(sql, entities, after, limit, behind=behind), search.tried_index)


def results(sql: Sql, best_first: Iterable[str], after: str | None, limit: int, *, behind: bool = False) -> SearchPage:
    skip = offset(after)
    entities = list(islice(best_first, skip, min(skip + limit + 1, MAX_RESULTS)))
    items = listing.fitting(sql, entities[:limit])
    more = paging.to_cursor(skip + len(items)) if len(entities) > len(items) else None
    return SearchPage(items=items, next=more, behind=behind)


def offset(after: str | None) -> int:
    return check_number("after", paging.from_cursor(after, int)[0], 0, MAX_RESULTS) if after else 0


@dataclass
class _Search:
    """Each plan gives the first `needed` matches, and whether some may be missing."""

    sql: Sql
    wanted: words.Wanted
    type: str | None
    sees: paging.Sees
    needed: int
    tried_index: bool = False

    def by_scan(self) -> Plan[tuple[list[str], bool]]:
        found = []
        work = 0
        for low, high in readable(self.type, self.sees).ranges:
            while True:
                rows = self.sql.all(_SNAPSHOTS, low, high)
                for entity, deleted, fields in rows:
                    if not deleted and self._matches(entity, fields) and self._may_show(entity):
                        found.append(entity)
                    if len(found) == self.needed:
                        return found, False
                    work += max(len(fields), _STEP_BYTES // _STEP_SNAPSHOTS)
                    yield from repeat(None, work // _STEP_BYTES)
                    work %= _STEP_BYTES
                if len(rows) < _STEP_SNAPSHOTS:
                    break
                low = following(rows[-1][0])
        return found, False

    def by_index(self) -> Plan[tuple[list[str], bool]]:
        self.tried_index = True
        indexed = text_progress.indexed(self.sql)
        recent = yield from self._changed_since(indexed)
        if recent is None:
            yield from repeat(None, _STEPS_BEFORE_GIVING_UP)
        if self.sees:
            yield from self._wait_for_cost()
        unindexed = sorted(recent or ())
        suggested = (each for each in self._suggested() if each not in (recent or ()) and self._may_show(each))
        candidates = heapq.merge(suggested, unindexed) if self.sees else chain(suggested, unindexed)
        found: list[str] = []
        while some := list(islice(candidates, min(_STEP_SNAPSHOTS, self.needed - len(found)))):
            found += self._confirmed(some, 0 if self.wanted.phrases else indexed)
            yield
        return found, recent is None

    def _changed_since(self, indexed: int) -> Generator[None, None, set[str] | None]:
        """The caller's entities that the index is behind on. None if they are too much to read."""
        changed: list[str] = []
        grant = self.sees.grant if self.sees else None
        for type in [self.type] if self.type or not grant or grant.everything else sorted(grant.types):
            of_type = [type] if type else []
            statement = (
                f"SELECT position, entity FROM log WHERE {'type = ? AND ' if type else ''}position > ? "
                f"ORDER BY position LIMIT {_STEP_POSITIONS}"
            )
            position = indexed
            while rows := self.sql.all(statement, *of_type, position):
                changed += [entity for _, entity in rows if self._may_show(entity)]
                if len(changed) > MAX_RECENT_CHANGES:
                    return None
                position = rows[-1][0]
                yield
        size = 0
        for some in chunks(list(set(changed))):
            statement = f"SELECT length(fields) FROM snapshots WHERE entity IN ({marks(len(some))})"
            size += sum(length for (length,) in self.sql.all(statement, *some))
        return set(changed) if size <= _MAX_RECENT_BYTES else None

    def _wait_for_cost(self) -> Iterator[None]:
        """A query of the index cannot be interrupted, so first let the scan take as long as that query would."""
        for term in self.wanted.terms:
            steps = 1
            while self.sql.texts.uses(term, steps * _STEP_USES) == steps * _STEP_USES:
                steps *= 2
                yield from repeat(None, steps)

    def _suggested(self) -> Iterator[str]:
        skip = 0
        limit = max(self.needed, MAX_PAGE)
        while True:
            found = self.sql.texts.matching(self.wanted.terms, self.type, ranked=not self.sees, skip=skip, limit=limit)
            yield from found
            if len(found) < limit:
                return
            skip += limit
            limit *= 8  # Each query sorts all the matches again.

    def _confirmed(self, entities: list[str], trusted_to: int) -> list[str]:
        """Those that match now. The index is believed about snapshots up to the position `trusted_to`."""
        rows = self.sql.all(
            "SELECT entity, CASE WHEN position > ? THEN fields END FROM snapshots "
            f"WHERE entity IN ({marks(len(entities))}) AND deleted = 0",
            trusted_to,
            *entities,
        )
        matching = {entity for entity, fields in rows if fields is None or self._matches(entity, fields)}
        return [entity for entity in entities if entity in matching]

    def _matches(self, entity: str, fields: bytes) -> bool:
        return self.wanted.is_in(words.document(entity, jsontext.decode(fields)))

    def _may_show(self, entity: str) -> bool:
        return not entity.startswith("_") and (not self.sees or self.sees(entity))
