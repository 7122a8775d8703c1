from collections.abc import Sequence

from substrate.model.merge import State
from substrate.model.records import Index, Page
from substrate.storage.database import Sql


def follow(sql: Sql, changes: Sequence[tuple[str, State, State]]) -> None:
    """Each change is an entity with its state before and after, in the order of the log."""


def page(sql: Sql, after: str | None, limit: int) -> Page[Index]:
    raise NotImplementedError
