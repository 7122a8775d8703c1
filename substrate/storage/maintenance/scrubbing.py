"""Scrubbing on request, and telling how far the log reaches while a scrub has it locked."""

from substrate.model.records import Scrub
from substrate.storage.commit.groups import ScrubThrough
from substrate.storage.database import Sql
from substrate.storage.engine import Engine
from substrate.storage.tables import erasure, log

# Every observation gives its position to a snapshot. This looks up the latest of each type.
_LAST_SNAPSHOT = """
    WITH RECURSIVE types (name) AS (
        SELECT min(type) FROM snapshots
        UNION ALL SELECT (SELECT min(type) FROM snapshots WHERE type > name) FROM types WHERE name IS NOT NULL
    )
    SELECT max((SELECT max(position) FROM snapshots WHERE type = name)) FROM types
"""


async def scrub(engine: Engine) -> Scrub:
    """Scrub what was erased before the call. If another request's rewrite covers that, there is no second one."""
    pending = await engine.read(erasure.pending)
    if pending.entities:
        await engine.writer.submit(ScrubThrough(pending.last_position))
    return Scrub(entities=pending.entities)


def last_position(sql: Sql) -> int:
    """Like `log.last_position`, but it does not wait for a scrub, which locks one table at a time."""
    if sql.hold("snapshots") and not sql.hold("log"):
        return int(sql.all(_LAST_SNAPSHOT)[0][0] or 0)
    return log.last_position(sql)
