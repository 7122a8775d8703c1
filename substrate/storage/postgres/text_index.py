"""The full-text index on PostgreSQL: a row for each word of each document, ranked by BM25 just as SQLite's FTS5 does.

PostgreSQL's own text search would rank in another order, and refuses a large document.
"""

from collections.abc import Sequence

from substrate.model.words import is_prefix
from substrate.storage.database import LAST_CHARACTER, Sql, chunks, marks

_ADD = """
    WITH given (entity, type, length, words) AS (VALUES {rows}),
    added AS (
        INSERT INTO search_documents (entity, type, length) SELECT entity, type, length FROM given RETURNING id, entity
    )
    INSERT INTO search_words (word, document, uses)
    SELECT word, id, count(*) FROM added JOIN given USING (entity), unnest(string_to_array(words, ' ')) AS word
    GROUP BY word, id
"""
_DROP = """
    WITH dropped AS (DELETE FROM search_documents WHERE entity IN ({entities}) RETURNING id)
    DELETE FROM search_words WHERE document = ANY (ARRAY(SELECT id FROM dropped))
"""
# The words have no statistics, so the planner takes every word for a rare one. These leave it no slow plan to choose:
# a count reads the index in order, each hit looks its document up by key, and the totals are worked out once.
_USES = "SELECT count(*) FROM (SELECT FROM search_words WHERE word BETWEEN ? AND ? ORDER BY word LIMIT ?) AS some_uses"
_HITS = "SELECT {term} AS term, document, sum(uses)::float8 AS uses FROM search_words WHERE word BETWEEN ? AND ? "
_MATCHING = """
    SELECT entity
    FROM (SELECT *, count(*) OVER (PARTITION BY term)::float8 AS holders FROM ({hits}) AS each_term) AS hits,
        LATERAL (SELECT entity, type, length FROM search_documents WHERE id = document OFFSET 0) AS its_document
    WHERE type = coalesce(?, type) GROUP BY entity HAVING count(*) = ? ORDER BY {score} entity LIMIT ? OFFSET ?
"""
_SCORE = """
    sum(
        greatest(ln(((SELECT count(*)::float8 FROM search_documents) - holders + 0.5) / (holders + 0.5)), 1e-6) * (
            uses * 2.2
            / (uses + 1.2 * (0.25 + 0.75 * length::float8 / (SELECT avg(length)::float8 FROM search_documents)))
        )
        ORDER BY term
    ) DESC,
"""


class PostgresTexts:
    def __init__(self, sql: Sql) -> None:
        self._sql = sql

    def add(self, documents: Sequence[tuple[str, str, str]]) -> None:
        for some in chunks(documents, 100):
            values = [value for entity, type, words in some for value in (entity, type, len(words.split()), words)]
            self._sql.run(_ADD.format(rows=",".join(["(?, ?, ?::bigint, ?)"] * len(some))), *values)

    def drop(self, *entities: str) -> None:
        for some in chunks(entities):
            self._sql.run(_DROP.format(entities=marks(len(some))), *some)

    def clear(self) -> None:
        self._sql.run("DELETE FROM search_documents")
        self._sql.run("DELETE FROM search_words")

    def uses(self, word: str, most: int) -> int:
        self._sql.run("SET LOCAL enable_bitmapscan = off")  # A bitmap is built whole, whatever the limit.
        return int(self._sql.all(_USES, word, word + LAST_CHARACTER * is_prefix(word), most)[0][0])

    def matching(self, words: Sequence[str], type: str | None, *, ranked: bool, skip: int, limit: int) -> list[str]:
        hits = " UNION ALL ".join(f"{_HITS.format(term=term)} GROUP BY document" for term in range(len(words)))
        statement = _MATCHING.format(hits=hits, score=_SCORE if ranked else "")
        ranges = [end for word in words for end in (word, word + LAST_CHARACTER * is_prefix(word))]
        return [entity for (entity,) in self._sql.all(statement, *ranges, type, len(words), limit, skip)]
