"""How far behind every subscription and consumer is, whoever owns it."""

from typing import NamedTuple

from substrate.model.subscriptions import Subscription
from substrate.storage.database import Sql
from substrate.storage.tables import log, subscriptions

MOST_SERIES = 1000  # of each kind


class Backlog(NamedTuple):
    position: int
    subscriptions: list[Subscription]
    cursors: list[tuple[str, str, int]]  # owner, name, lag


def read(sql: Sql) -> Backlog:
    saved = sql.all("SELECT owner, name, position FROM cursors ORDER BY updated_at DESC LIMIT ?", MOST_SERIES)
    return Backlog(
        log.last_position(sql),
        subscriptions.page(sql, None, None, MOST_SERIES).items,
        [(owner, name, log.count_after(sql, position)) for owner, name, position in saved],
    )
