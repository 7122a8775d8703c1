"""Full-text search over snapshots. The search that needs the index brings it up to date, so writes pay nothing."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import count, islice

from substrate.model import jsontext, paging, words
from substrate.model.limits import MAX_PAGE, check_number
from substrate.model.records import Page, Snapshot
from substrate.storage.database import Sql, chunks, marks
from substrate.storage.engine import Engine
from substrate.storage.reads import listing
from substrate.storage.tables import log

MAX_RESULTS = 10_000
_POSITIONS_A_STEP = 1000  # each step holds up other writers


async def catch_up(engine: Engine) -> None:
    indexed, last = await engine.read(lambda sql: (_indexed(sql), log.last_position(sql)))
    while indexed < last:
        indexed = await engine.write(partial(_index_more, last=last))


def forget(sql: Sql) -> None:
    """Drop the index, so that the next search derives it again."""
    sql.texts.clear()
    sql.run("DELETE FROM search_progress")


def page(
    sql: Sql, wanted: list[str], type: str | None, after: str | None, limit: int, sees: paging.Sees = None
) -> Page[Snapshot]:
    """Snapshots that have all the words.

    Relevance is weighed against the whole index, so its order would tell a caller with narrow grants something about
    what it may not read. Such a caller gets the matches by name.
    """

    def matches() -> Iterator[str]:
        for skip in count(0, MAX_PAGE + 1):
            found = sql.texts.matching(wanted, type, ranked=sees is None, skip=skip, limit=MAX_PAGE + 1)
            yield from found
            if len(found) <= MAX_PAGE:
                return

    return results(sql, (each for each in matches() if not sees or sees(each)) if wanted else (), after, limit)


def results(sql: Sql, best_first: Iterable[str], after: str | None, limit: int) -> Page[Snapshot]:
    skip = offset(after)
    entities = list(islice(best_first, skip, min(skip + limit + 1, MAX_RESULTS)))
    items = listing.fitting(sql, entities[:limit])
    more = paging.to_cursor(skip + len(items)) if len(entities) > len(items) else None
    return Page[Snapshot](items=[each for each in items if not each.deleted], next=more)


def offset(after: str | None) -> int:
    return check_number("after", paging.from_cursor(after, int)[0], 0, MAX_RESULTS) if after else 0


def _indexed(sql: Sql) -> int:
    return int(sql.all("SELECT max(position) FROM search_progress")[0][0] or 0)


def _index_more(sql: Sql, last: int) -> int:
    if (indexed := _indexed(sql)) >= last:
        return indexed
    statement = "SELECT position, entity FROM log WHERE position > ? ORDER BY position LIMIT ?"
    rows = sql.all(statement, indexed, _POSITIONS_A_STEP)
    reached = int(rows[-1][0])
    for some in chunks(list({entity for _, entity in rows if not entity.startswith("_")}), 100):
        # An entity that changed again before `last` is left to that later step.
        found = sql.all(
            f"SELECT entity, type, deleted, fields FROM snapshots WHERE entity IN ({marks(len(some))}) "
            "AND (position <= ? OR position > ?)",
            *some,
            reached,
            last,
        )
        for entity, type, deleted, fields in found:
            sql.texts.drop(entity)
            if not deleted:
                sql.texts.add(entity, type, words.document(entity, jsontext.decode(fields)))
    sql.run("DELETE FROM search_progress")
    sql.insert("search_progress", ["position"], [(reached,)])
    return reached
