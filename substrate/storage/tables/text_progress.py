"""Keeping the text index up with the log, a step at a time. A step's words are worked out without the write lock.

The index holds every snapshot whose position is at most `indexed`. For a later one it holds older words, or none.
"""

from typing import NamedTuple

from substrate.model import jsontext, names, words
from substrate.storage.database import Sql, chunks, marks

# Saving a step holds up other writers, so it is small.
STEP_POSITIONS = 2000
STEP_ENTITIES = 500
STEP_BYTES = 128 * 2**10

_NEXT = """
    SELECT position, entity,
        (SELECT length(fields) FROM snapshots WHERE snapshots.entity = log.entity AND snapshots.position = log.position)
    FROM log WHERE position > ? ORDER BY position LIMIT ?
"""


class Step(NamedTuple):
    start: int
    end: int
    is_last: bool
    documents: dict[str, str | None]  # None for a deleted entity


def indexed(sql: Sql) -> int:
    return int(sql.all("SELECT max(position) FROM search_progress")[0][0] or 0)


def prepare(sql: Sql) -> Step:
    start = end = indexed(sql)
    rows = sql.all(_NEXT, start, STEP_POSITIONS)
    entities: list[str] = []
    room = STEP_BYTES
    for position, entity, size in rows:
        if size is not None and not entity.startswith("_"):  # Without a size, it has changed again since.
            room -= size
            if entities and (room < 0 or len(entities) == STEP_ENTITIES):
                break
            entities.append(entity)
        end = position
    documents = {}
    for some in chunks(entities):
        statement = f"SELECT entity, deleted, fields FROM snapshots WHERE entity IN ({marks(len(some))})"
        for entity, deleted, fields in sql.all(statement, *some):
            documents[entity] = None if deleted else words.document(entity, jsontext.decode(fields))
    return Step(start, end, not rows or (len(rows) < STEP_POSITIONS and end == rows[-1][0]), documents)


def save(sql: Sql, step: Step) -> bool:
    """False if the index has moved since the step was prepared, as when another process took the same step."""
    if indexed(sql) != step.start:
        return False
    for some in chunks(list(step.documents)):
        # What has changed meanwhile is left to a later step. Above all, an erased entity's words must not come back.
        statement = f"SELECT entity, position FROM snapshots WHERE entity IN ({marks(len(some))})"
        same = [entity for entity, position in sql.all(statement, *some) if position <= step.end]
        sql.texts.drop(*same)
        sql.texts.add([(each, names.type_of(each), text) for each in same if (text := step.documents[each])])
    sql.run("DELETE FROM search_progress")
    sql.insert("search_progress", ["position"], [(step.end,)])
    return True
