"""The seam between the store and a database. Above it, SQL is portable and uses `?` for parameters."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

Row = tuple[Any, ...]


class Sql(Protocol):
    """One open transaction."""

    def all(self, statement: str, *parameters: Any) -> list[Row]: ...

    def one(self, statement: str, *parameters: Any) -> Row | None: ...

    def run(self, statement: str, *parameters: Any) -> int:
        """Returns how many rows changed."""

    def insert(self, table: str, columns: Sequence[str], rows: Sequence[Row], replace_on: Sequence[str] = ()) -> None:
        """Insert many rows. With `replace_on`, a row replaces the one that has the same values there."""

    def contains(self, column: str) -> str:
        """A condition with one parameter: the column's bytes contain it."""


class Database(Protocol):
    """Blocking, and safe to share between threads. Any failure of the storage is raised as `Unavailable`."""

    def read(self) -> AbstractContextManager[Sql]:
        """One consistent view. Keep it short, since it holds back the database's own clean-up."""

    def write(self) -> AbstractContextManager[Sql]:
        """The only writer across all processes until the block ends, when it is committed and synced."""

    def close(self) -> None: ...


def marks(count: int) -> str:
    return ",".join("?" * count)
