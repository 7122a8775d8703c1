"""Consumers' saved positions. They are outside the log, so saving one signals nothing."""

from substrate.model import times
from substrate.model.limits import Quotas
from substrate.model.records import Cursor, Page
from substrate.storage.database import Sql
from substrate.storage.tables import log


def get(sql: Sql, owner: str, name: str) -> int | None:
    row = sql.one("SELECT position FROM cursors WHERE owner = ? AND name = ?", owner, name)
    return int(row[0]) if row else None


def save(sql: Sql, owner: str, name: str, position: int, now_ms: int, quotas: Quotas) -> None:
    log.check_cursor(sql, position)
    columns = ("owner", "name", "position", "updated_at")
    sql.insert("cursors", columns, [(owner, name, position, now_ms)], replace_on=["owner", "name"])


def page(sql: Sql, owner: str | None, after: str | None, limit: int) -> Page[Cursor]:
    statement = "SELECT name, position, updated_at FROM cursors WHERE owner = ? AND name > ? ORDER BY name LIMIT ?"
    rows = sql.all(statement, owner, after or "", limit + 1)
    items = [
        Cursor(name=name, position=position, lag=log.count_after(sql, position), updated_at=times.from_ms(updated_at))
        for name, position, updated_at in rows[:limit]
    ]
    return Page[Cursor](items=items, next=items[-1].name if len(rows) > limit else None)


def remove(sql: Sql, owner: str, name: str) -> None:
    sql.run("DELETE FROM cursors WHERE owner = ? AND name = ?", owner, name)


def remove_all(sql: Sql, owner: str) -> None:
    sql.run("DELETE FROM cursors WHERE owner = ?", owner)
