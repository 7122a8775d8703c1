"""Many snapshots at once, by their entities' names."""

from collections.abc import Sequence

from substrate.model.paging import Sees
from substrate.model.records import Snapshots
from substrate.storage.database import Sql, chunks, marks
from substrate.storage.reads import listing


def snapshots(sql: Sql, entities: Sequence[str], sees: Sees) -> Snapshots:
    """Nothing is said of an entity that the caller may not read, not even that it is missing."""
    readable = [entity for entity in entities if not sees or sees(entity)]
    deleted: dict[str, int] = {}
    for some in chunks(readable):
        deleted.update(sql.all(f"SELECT entity, deleted FROM snapshots WHERE entity IN ({marks(len(some))})", *some))
    return Snapshots(
        items=listing.fitting(sql, [entity for entity in readable if deleted.get(entity) == 0]),
        missing=[entity for entity in readable if entity not in deleted],
    )
