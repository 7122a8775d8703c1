"""The part of a migration that changes rows. It is the same on both databases, and runs in the migration's transaction.

It reads and writes the stored bytes of its own formats, and not through the model, which later formats will change.
Progress is logged as a warning, since that reaches the terminal of a program that has not set up logging.
"""

import logging
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from substrate.model import jsontext
from substrate.model.limits import PAGE_BYTES
from substrate.storage.database import Row, chunks, marks

log = logging.getLogger(__name__)

Execute = Callable[[str, Sequence[Any]], list[Row]]

LARGE_ROWS = 50_000  # a log this long is announced, and progress is shown after each so many snapshots
_ROWS_A_PAGE = 500
_STATES = {"snapshots": ("entity",), "past_snapshots": ("entity", "version")}


def to_format_2(execute: Execute) -> None:
    """Give each stored state the time of each origin's latest write. Format 1 kept only the greatest of all times."""
    large = execute(f"SELECT 1 FROM log LIMIT 1 OFFSET {LARGE_ROWS - 1}", ())
    total = sum(execute(f"SELECT count(*) FROM {table}", ())[0][0] for table in _STATES)
    if large:
        log.warning("Upgrading the store to format 2. If this is stopped, nothing is lost, and it starts again.")
    done = 0
    for table, keys in _STATES.items():
        for rows in _pages(execute, table, keys):
            _add_times(execute, table, keys, rows)
            if (done + len(rows)) // LARGE_ROWS > done // LARGE_ROWS:
                log.warning(f"Upgrading the store to format 2: {done + len(rows):,} of {total:,} snapshots.")
            done += len(rows)
    if large:
        log.warning("Upgrading the store to format 2: changing the tables, which is the last step.")


def _pages(execute: Execute, table: str, keys: tuple[str, ...]) -> Iterator[list[Row]]:
    """Each row is a state, and then its keys."""
    key = ", ".join(keys)
    rest = f"FROM {table} WHERE ({key}) > ({marks(len(keys))}) ORDER BY {key} LIMIT ?"
    after: Row = ("", 0)[: len(keys)]
    while sizes := execute(f"SELECT length(state) {rest}", (*after, _ROWS_A_PAGE)):
        count = max(1, min(len(sizes), PAGE_BYTES // max(1, *(size for (size,) in sizes))))
        rows = execute(f"SELECT state, {key} {rest}", (*after, count))
        yield rows
        after = rows[-1][1:]


def _add_times(execute: Execute, table: str, keys: tuple[str, ...], rows: list[Row]) -> None:
    """A state that is damaged is left as it is, for `verify` to name and `rebuild` to mend."""
    states = [(state, row[1:]) for row in rows if (state := _decoded(row[0]))]
    recorded = _recorded_at(execute, [latest for state, _ in states for latest in state[2].items()])
    update = f"UPDATE {table} SET state = ? WHERE ({', '.join(keys)}) = ({marks(len(keys))})"
    for state, key in states:
        version, updated_at, frontier = state[:3]
        times = {origin: recorded.get((origin, seq), updated_at) for origin, seq in frontier.items()}
        if list(times.values()) != [updated_at]:
            upgraded = [version, max(times.values()), *state[2:6], *([times] if len(times) > 1 else []), *state[6:]]
            execute(update, (jsontext.encode(upgraded), *key))


def _decoded(packed: bytes) -> list[Any] | None:
    try:
        state: list[Any] = jsontext.decode(packed)
        whole = type(state[1]) is int and state[2] and all(type(seq) is int for seq in state[2].values())
    except (ValueError, TypeError, LookupError, AttributeError):
        return None
    return state if whole else None


def _recorded_at(execute: Execute, wanted: list[tuple[str, int]]) -> dict[tuple[str, int], int]:
    """The time of each of these observations. One that did not come from a peer has its seq as its position."""
    found = {}
    for some in chunks(wanted):
        ids = [f"{origin}-{seq}" for origin, seq in some]
        foreign = _times_by(execute, "foreign_id", ids)
        own = _times_by(execute, "position", [seq for _, seq in some])
        for id, (origin, seq) in zip(ids, some, strict=True):
            if (time := foreign.get(id, own.get(seq))) is not None:
                found[origin, seq] = time
    return found


def _times_by(execute: Execute, column: str, values: Sequence[object]) -> dict[object, int]:
    return dict(execute(f"SELECT {column}, recorded_at FROM log WHERE {column} IN ({marks(len(values))})", values))
