"""Parts of the log that one index serves, described so that `narrowing` can read them in more than one way."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from substrate.storage.database import Row, Sql


class Clause(NamedTuple):
    """A piece of SQL with its parameters."""

    text: str
    parameters: Row = ()

    def __and__(self, other: "Clause") -> "Clause":
        return Clause(f"{self.text} AND {other.text}", self.parameters + other.parameters)


ANY = Clause("1 = 1")


@dataclass(frozen=True)
class Stretch:
    """Rows that lie side by side in one index: those `within` it whose `key` is past `after`."""

    within: Clause
    key: tuple[str, ...]
    after: Row
    descending: bool = False
    type: str | None = None  # set if all the rows have this type
    led_by: str | None = None  # a column to order by before the key, although it has one value
    wanted: Clause = ANY  # a further condition, which the index does not serve
    ends_at: Row | None = None  # a place from which on `wanted` is false, so that the walk can stop
    not_types: tuple[str, ...] = ()  # types that `wanted` rules out, so that the gather can skip them
    both_ends: bool = False  # whether a link is hidden from a caller who may not read its target

    @property
    def of_one_entity(self) -> bool:
        return self.key == ("version",)

    @property
    def place(self) -> str:
        """Numbers that rise along the stretch, to merge it with others by. The last is the position, or minus that."""
        return ", ".join(
            f"-{it}" if self.descending else it for it in (("position",) if self.of_one_entity else self.key)
        )

    @property
    def order(self) -> str:
        columns = (self.led_by, *self.key) if self.led_by else self.key
        return ", ".join(f"{column} DESC" if self.descending else column for column in columns)

    def past(self, sql: Sql, key: Row) -> list[Clause]:
        """The rows that are left after a key, in parts to read one after another."""
        return [self.within & Clause(*part) for part in sql.past(self.key, key, "<" if self.descending else ">")]


def by_position(column: str, value: str, after: int, **options: Any) -> Stretch:
    """The rows after a position that have a value, through the index on that column and the position.

    Given `=`, PostgreSQL may read the whole log in order and filter it. With `IN`, only that index has the order.
    """
    return Stretch(Clause(f"{column} IN (?, ?)", (value, value)), ("position",), (after,), led_by=column, **options)
