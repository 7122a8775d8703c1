"""Finding the forks that hold copies of an entity's fields."""

from substrate.storage.database import Sql

# The search goes on through an erased fork, since forks of that one may have outlived it.
_LIVING = """
    WITH RECURSIVE family (entity, position) AS (
        SELECT entity, position FROM log WHERE forked_from = ?
        UNION
        SELECT log.entity, log.position FROM family JOIN log ON log.forked_from = family.entity
    )
    SELECT entity FROM family WHERE NOT EXISTS (SELECT 1 FROM erasures WHERE erasures.entity = family.entity)
    ORDER BY position
"""


def living(sql: Sql, entity: str) -> list[str]:
    """The entity's forks that are not erased, and their forks in turn, oldest first."""
    return [fork for fork in dict.fromkeys(fork for (fork,) in sql.all(_LIVING, entity)) if fork != entity]
