"""Adding rows to the log, and reading them in pages that are bounded in rows and in bytes.

A large body may be stored compressed. Entries hold the plain bytes, and sizes count them.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from substrate.errors import CursorAhead
from substrate.model import compression, names
from substrate.model.entries import Entry
from substrate.model.header import read_header
from substrate.model.limits import MAX_PAGE, MAX_POSITION, PAGE_BYTES
from substrate.storage.database import Row, Sql, marks

COLUMNS = (*Entry._fields, "body_size", "body_frame")
_BODY = COLUMNS.index("body")
# What `body` holds beside a frame. It is not JSON, so an earlier release that still has the store open fails to read
# it, rather than take the body for absent.
_IN_FRAME = b"zstd"
_WHOLE = ", ".join(COLUMNS)
_WITHOUT_BODY = ", ".join([*Entry._fields[:-3], "NULL", "NULL", "NULL"])
_CHANGE_SIZE = "length(changed) + coalesce(length(change), 0)"
WHOLE_SIZE = f"{_CHANGE_SIZE} + coalesce(length(proof), 0) + coalesce(body_size, length(body), 0)"


def insert(sql: Sql, entries: Sequence[Entry]) -> None:
    sql.insert("log", COLUMNS, [_row(entry) for entry in entries])


def _row(entry: Entry) -> Row:
    if isinstance(body := entry.body, compression.Compressed):
        return *entry[:_BODY], _IN_FRAME, *entry[_BODY + 1 :], len(body), body.frame
    return *entry, None, None


def _entry(row: Row) -> Entry:
    if row[-1] is None:
        return Entry._make(row[:-2])
    return Entry._make((*row[:_BODY], plain_body(row[_BODY], *row[-2:]), *row[_BODY + 1 : -2]))


def plain_body(body: bytes | None, size: int | None, frame: bytes | None) -> bytes | None:
    """A body, from its three columns. Raises `ValueError` if they are damaged."""
    if frame is None:
        return body
    if body != _IN_FRAME:
        raise ValueError("A compressed body is not marked as one.")
    return compression.expand(frame, size)


def plain_row(row: Row) -> Row:
    """A row of `COLUMNS` with its body not compressed. A damaged one stays as it is, for `verify` to name."""
    try:
        return row if row[-1] is None else _row(_entry(row))
    except ValueError:
        return row


def compressed_row(row: Row) -> Row:
    """A row of `COLUMNS` with its body compressed, if that pays."""
    if row[-1] is not None:
        return row
    return _row(_entry(row)._replace(body=compression.prepare(row[_BODY])))


def last_position(sql: Sql) -> int:
    return int(sql.all("SELECT max(position) FROM log")[0][0] or 0)


def count_after(sql: Sql, after: int) -> int:
    """How many observations follow a position, without reading them: the only gaps are the jumps at restores."""
    count, end = 0, MAX_POSITION
    for (start,) in sql.all("SELECT first_position FROM origins ORDER BY first_position DESC"):
        last = sql.all("SELECT max(position) FROM log WHERE position <= ?", end)[0][0] or 0
        count, end = count + max(last - max(after, start - 1), 0), start - 1
    return count


def check_cursor(sql: Sql, after: int) -> int:
    """The last position, which `after` must not be past."""
    last = last_position(sql)
    if after > last:
        raise CursorAhead(
            f"Position {after} is past the end of this log, which is at {last}. The cursor probably belongs to "
            "another store. Check the store's address, or start again from 0.",
            position=last,
        )
    return last


def select(sql: Sql, clauses: str, *parameters: Any, bodies: bool = False) -> list[Entry]:
    """The entries that the clauses after WHERE give. The caller bounds them."""
    rows = sql.all(f"SELECT {_WHOLE if bodies else _WITHOUT_BODY} FROM log WHERE {clauses}", *parameters)
    return list(map(_entry if bodies else Entry._make, rows))


def sizes(sql: Sql, clauses: str, *parameters: Any, bodies: bool = False) -> list[tuple[int, int]]:
    """Positions and payload sizes, which a database knows without reading the payloads."""
    return sql.all(f"SELECT position, {WHOLE_SIZE if bodies else _CHANGE_SIZE} FROM log WHERE {clauses}", *parameters)


def fitting(sql: Sql, sized: Sequence[tuple[int, int]], *, bodies: bool = False, room: int = PAGE_BYTES) -> list[Entry]:
    """The first of these entries, as many as fit a page, in the order given."""
    positions = []
    for position, size in sized:
        positions.append(position)
        if (room := room - size) <= 0:
            break
    if not positions:
        return []
    found = select(sql, f"position IN ({marks(len(positions))})", *positions, bodies=bodies)
    by_position = {entry.position: entry for entry in found}
    return [by_position[position] for position in positions]


def page(sql: Sql, clauses: str, *parameters: Any, bodies: bool = False, room: int = PAGE_BYTES) -> list[Entry]:
    """Like `select`, but ends early once the page is full."""
    return fitting(sql, sizes(sql, clauses, *parameters, bodies=bodies), bodies=bodies, room=room)


def of_entity(sql: Sql, entity: str, after: int = 0, through: int = MAX_POSITION) -> Iterator[Entry]:
    """An entity's own entries between two versions, without bodies."""
    clauses = f"entity = ? AND version > ? AND version <= ? ORDER BY version LIMIT {MAX_PAGE}"
    while after < through and (entries := page(sql, clauses, entity, after, through)):
        yield from entries
        after = entries[-1].version


def version_through(sql: Sql, entity: str, position: int) -> int:
    """The version that separates the entity's own entries at or before `position` from those after it.

    Versions rise with positions, so a search over versions needs no index by entity and position, which would slow
    every write. The search starts at the end, where most readers are.
    """
    statement = "SELECT version, position FROM log WHERE entity = ? AND version <= ? ORDER BY version DESC LIMIT 1"
    low, high, stride = 0, MAX_POSITION if position else 0, 1
    while low < high:
        probe = max(high - stride // 8, (low + high + 1) // 2)
        if (row := sql.one(statement, entity, probe)) and row[1] > position:
            high = row[0] - 1
        else:
            low = probe
        stride *= 4
    return low


def by_id(sql: Sql, observation: str) -> Entry | None:
    # An observation that was written here has its position in its id. One from a peer is found by `foreign_id`.
    _, seq = names.split_observation_id(observation)
    found = select(sql, "position = ?", seq) + select(sql, "foreign_id = ?", observation)
    return next((entry for entry in found if read_header(entry.header).id == observation), None)
