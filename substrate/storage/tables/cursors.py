"""Consumers' saved positions. They are outside the log, so saving one signals nothing."""

from functools import cache, partial

from substrate.errors import RateLimited
from substrate.model import names, paging, times
from substrate.model.limits import Quotas
from substrate.model.principals import OPERATOR
from substrate.model.records import Cursor, Page
from substrate.storage.database import Sql
from substrate.storage.tables import log


def get(sql: Sql, owner: str, name: str) -> int | None:
    row = sql.one("SELECT position FROM cursors WHERE owner = ? AND name = ?", owner, name)
    return int(row[0]) if row else None


def save(sql: Sql, owner: str, name: str, position: int, now_ms: int, quotas: Quotas) -> None:
    log.check_cursor(sql, position)
    move = "UPDATE cursors SET position = ?, updated_at = ? WHERE owner = ? AND name = ?"
    if not sql.run(move, position, now_ms, owner, name):
        _check_room(sql, owner, quotas)
        sql.insert("cursors", ("owner", "name", "position", "updated_at"), [(owner, name, position, now_ms)])


def page(sql: Sql, owner: str | None, after: str | None, limit: int) -> Page[Cursor]:
    """One owner's, where `after` is a name. With None for `owner`, everyone's, by owner and then by name."""
    if owner:
        condition = "owner = ? AND name > ?"
        start = [owner, names.label(after, "after") if after else ""]
    else:
        condition = "(owner, name) > (?, ?)"
        start = paging.from_cursor(after, str, str) if after else ["", ""]
    columns = "owner, name, position, updated_at"
    rows = sql.all(f"SELECT {columns} FROM cursors WHERE {condition} ORDER BY owner, name LIMIT ?", *start, limit + 1)
    lag = cache(partial(log.count_after, sql))
    items = [
        Cursor(owner=whose, name=name, position=position, lag=lag(position), updated_at=times.from_ms(updated_at))
        for whose, name, position, updated_at in rows[:limit]
    ]
    if len(rows) <= limit:
        return Page[Cursor](items=items, next=None)
    last = items[-1]
    return Page[Cursor](items=items, next=last.name if owner else paging.to_cursor(last.owner, last.name))


def remove(sql: Sql, owner: str, name: str) -> None:
    sql.run("DELETE FROM cursors WHERE owner = ? AND name = ?", owner, name)


def remove_all(sql: Sql, owner: str) -> None:
    sql.run("DELETE FROM cursors WHERE owner = ?", owner)


def _check_room(sql: Sql, owner: str, quotas: Quotas) -> None:
    if owner == OPERATOR:
        return
    if (held := sql.all("SELECT count(*) FROM cursors WHERE owner = ?", owner)[0][0]) >= quotas.cursors:
        raise RateLimited(
            f"{owner} has {held:,} cursors, and may have {quotas.cursors:,}. Nothing was saved. "
            "Delete one first, or ask the operator for a higher quota.",
            retry_after=60,
        )
