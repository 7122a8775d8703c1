"""Destroying an entity's payloads and all that was derived from them. Headers stay, so the log still verifies.

This removes the rows' content. `Database.scrub` then removes what the database itself left behind.
"""

from collections.abc import Collection

from substrate.errors import TooLarge
from substrate.model.header import read_header
from substrate.storage.database import Sql, chunks, marks


def living_forks(sql: Sql, entity: str, most: int) -> list[str]:
    """The forks that hold copies of the entity's fields, and their forks in turn."""
    found, waiting = {entity: None}, [entity]
    while waiting:
        statement = (
            "SELECT entity FROM log WHERE forked_from = ? AND entity NOT IN (SELECT entity FROM erasures) "
            "ORDER BY position LIMIT ?"
        )
        forks = [fork for (fork,) in sql.all(statement, waiting.pop(), most + 1) if fork not in found]
        found |= dict.fromkeys(forks)
        waiting += forks
        if len(found) > most + 1:
            raise TooLarge(f"{entity} has more than {most:,} forks. Erase some of them first.", entity=entity)
    return list(found)[1:]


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
