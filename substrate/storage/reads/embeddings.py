"""Embeddings of snapshots: outside the log, replaced by newer ones, and erased with their entity."""

import heapq
import struct
from collections.abc import Callable, Iterator

from substrate.errors import Conflict
from substrate.model import names, paging
from substrate.model.embeddings import NewEmbeddings
from substrate.model.limits import MAX_PAGE
from substrate.model.name_ranges import following, readable
from substrate.model.records import SearchPage
from substrate.storage.database import Sql
from substrate.storage.reads import search
from substrate.storage.tables import snapshots

_COLUMNS = ("entity", "type", "model", "version", "vector")
_VECTORS = f"""
    SELECT entity, vector FROM embeddings WHERE entity >= ? AND entity < ? AND length(vector) = ?
    AND (SELECT deleted FROM snapshots WHERE snapshots.entity = embeddings.entity) = 0 ORDER BY entity LIMIT {MAX_PAGE}
"""


def save(sql: Sql, new: NewEmbeddings) -> None:
    """Store embeddings. One for an erased entity, or older than the stored one, is dropped."""
    if sql.one("SELECT 1 FROM (SELECT model FROM embeddings LIMIT 1) AS some_row WHERE model != ?", new.model):
        sql.run("DELETE FROM embeddings")
    states = snapshots.load(sql, [item.entity for item in new.items])
    for item in new.items:
        newer = sql.one("SELECT 1 FROM embeddings WHERE entity = ? AND version > ?", item.entity, item.version)
        if item.version <= states[item.entity].version and not states[item.entity].erased and not newer:
            vector = struct.pack(f"<{len(item.vector)}f", *item.vector)
            row = (item.entity, names.type_of(item.entity), new.model, item.version, vector)
            sql.insert("embeddings", _COLUMNS, [row], replace_on=["entity"])


def model(sql: Sql) -> str:
    if not (row := sql.one("SELECT model FROM embeddings LIMIT 1")):
        raise Conflict("Nothing has an embedding yet, so there is no meaning to search by. Run `substrate embed`.")
    return str(row[0])


def page(
    sql: Sql,
    score: Callable[[list[bytes]], list[float]],
    dimensions: int,
    type: str | None,
    after: str | None,
    limit: int,
    sees: paging.Sees = None,
) -> SearchPage:
    """The nearest snapshots, by a scan of every vector that the caller may read."""

    def scored(low: str, high: str) -> Iterator[tuple[float, str]]:
        while rows := sql.all(_VECTORS, low, high, 4 * dimensions):
            low = following(rows[-1][0])
            if rows := [row for row in rows if not sees or sees(row[0])]:
                yield from zip(score([vector for _, vector in rows]), (entity for entity, _ in rows), strict=True)

    every = (each for low, high in readable(type, sees).ranges for each in scored(low, high))
    nearest = heapq.nlargest(search.offset(after) + limit + 1, every)
    return search.results(sql, (entity for _, entity in nearest), after, limit)
