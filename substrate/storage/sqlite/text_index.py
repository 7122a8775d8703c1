"""The full-text index, in SQLite's FTS5."""

from collections.abc import Sequence

from substrate.storage.database import PREFIX_LETTERS, Sql


class SqliteTexts:
    def __init__(self, sql: Sql) -> None:
        self._sql = sql

    def add(self, entity: str, type: str, words: str) -> None:
        [(id,)] = self._sql.all("INSERT INTO search_documents (entity, type) VALUES (?, ?) RETURNING id", entity, type)
        self._sql.run("INSERT INTO search_words (rowid, words) VALUES (?, ?)", id, words)

    def drop(self, entity: str) -> None:
        for (id,) in self._sql.all("DELETE FROM search_documents WHERE entity = ? RETURNING id", entity):
            self._sql.run("DELETE FROM search_words WHERE rowid = ?", id)

    def clear(self) -> None:
        self._sql.run("DELETE FROM search_documents")
        self._sql.run("DELETE FROM search_words")

    def matching(self, words: Sequence[str], type: str | None, *, ranked: bool, skip: int, limit: int) -> list[str]:
        query = " ".join(f'"{word}"*' if len(word) >= PREFIX_LETTERS else f'"{word}"' for word in words)
        rows = self._sql.all(
            "SELECT entity FROM search_words CROSS JOIN search_documents ON id = search_words.rowid "
            f"WHERE search_words MATCH ? AND type = coalesce(?, type) ORDER BY {'rank, ' if ranked else ''}entity "
            "LIMIT ? OFFSET ?",
            query,
            type,
            limit,
            skip,
        )
        return [entity for (entity,) in rows]
