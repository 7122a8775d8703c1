"""Destroying an entity's payloads and all that was derived from them. Headers stay, so the log still verifies.

This removes the rows' content. `Database.scrub` then removes what the database itself left behind.
"""

from collections.abc import Collection

from substrate.model.header import read_header
from substrate.storage.database import Sql, chunks, marks


def destroy(sql: Sql, entity: str, position: int, *, scrub: bool) -> None:
    """Remove the entity's payloads, except that of the erase itself, which is already in the log at `position`."""
    first = sql.one("SELECT position FROM erasures WHERE entity = ?", entity)
    sql.insert("erasures", ("entity", "position", "scrubbed"), [(entity, (first or [position])[0], 0)], ["entity"])
    if first:
        return
    sql.run(
        "UPDATE log SET salt = NULL, change = NULL, proof = NULL, body = NULL, changed = ?, target = NULL, "
        "target_type = NULL, key_owner = NULL, idempotency_key = NULL, asked = NULL, body_size = NULL, "
        "body_frame = NULL "
        "WHERE entity = ? AND position != ?",
        b"[]",
        entity,
        position,
    )
    for table, column in (("past_snapshots", "entity"), ("embeddings", "entity"), ("links", "source")):
        sql.run(f"DELETE FROM {table} WHERE {column} = ?", entity)
    sql.run("DELETE FROM drafts WHERE entity = ?", entity)
    sql.texts.drop(entity)


def erased(sql: Sql, entities: Collection[str]) -> set[str]:
    """Which of these entities are erased. A row of `erasures` counts only if it points at an erase in the log."""
    found = set()
    for some in chunks(list(entities)):
        statement = (
            "SELECT e.entity, header FROM erasures e JOIN log ON log.position = e.position "
            f"WHERE e.entity IN ({marks(len(some))})"
        )
        for entity, encoded in sql.all(statement, *some):
            header = read_header(encoded)
            if (header.entity, header.op) == (entity, "erase"):
                found.add(entity)
    return found


def needs_scrub(sql: Sql) -> bool:
    return sql.one("SELECT 1 FROM erasures WHERE scrubbed = 0 LIMIT 1") is not None
