"""The full-text index, in SQLite's FTS5."""

from collections.abc import Sequence

from substrate.model.words import is_prefix
from substrate.storage.database import LAST_CHARACTER, Sql, chunks, marks


class SqliteTexts:
    def __init__(self, sql: Sql) -> None:
        self._sql = sql

    def add(self, documents: Sequence[tuple[str, str, str]]) -> None:
        [(first,)] = self._sql.all("SELECT coalesce(max(id), 0) + 1 FROM search_documents")
        rows = [(id, *document) for id, document in enumerate(documents, first)]
        self._sql.insert("search_documents", ("id", "entity", "type"), [row[:3] for row in rows])
        self._sql.insert("search_words", ("rowid", "words"), [(id, words) for id, _, _, words in rows])

    def drop(self, *entities: str) -> None:
        for some in chunks(entities):
            named = f"FROM search_documents WHERE entity IN ({marks(len(some))})"
            self._sql.run(f"DELETE FROM search_words WHERE rowid IN (SELECT id {named})", *some)
            self._sql.run(f"DELETE {named}", *some)

    def clear(self) -> None:
        self._sql.run("DELETE FROM search_documents")
        self._sql.run("DELETE FROM search_words")

    def uses(self, word: str, most: int) -> int:
        statement = "SELECT count(*) FROM (SELECT 1 FROM search_words_uses WHERE term >= ? AND term <= ? LIMIT ?)"
        return int(self._sql.all(statement, word, word + LAST_CHARACTER * is_prefix(word), most)[0][0])

    def matching(self, words: Sequence[str], type: str | None, *, ranked: bool, skip: int, limit: int) -> list[str]:
        query = " ".join(f'"{word}"*' if is_prefix(word) else f'"{word}"' for word in words)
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
