"""What a subscription's owner may read, for when somebody else asks how far behind it is."""

from functools import cache

from substrate.model import names
from substrate.model.grants import Grant, Reach
from substrate.model.paging import Sees
from substrate.model.principals import OPERATOR, THREAD
from substrate.storage.database import Sql
from substrate.storage.tables import snapshots


def reach(sql: Sql, owner: str) -> Sees:
    """This only counts, and refuses nobody. `access.callers.Member` decides what is sent."""
    if owner == OPERATOR:
        return None
    principal = snapshots.fields(sql, f"_principal/{owner}")
    grant = Grant([*principal.get("read", ()), *principal.get("sync", ())])

    @cache
    def takes_part(thread: str) -> bool:
        participants = snapshots.fields(sql, thread).get("participants")
        return isinstance(participants, list) and owner in participants

    def sees(entity: str) -> bool:
        return grant.covers(entity) and (names.type_of(entity) != THREAD or takes_part(entity))

    return Reach(grant, sees, owner)
