"""How far behind every subscription and consumer is, whoever owns it."""

from typing import NamedTuple

from substrate.model.events import Scope
from substrate.storage.database import Sql
from substrate.storage.tables import event_reads, log, subscriptions

MOST_SERIES = 1000  # of each kind


class Backlog(NamedTuple):
    position: int
    subscriptions: list[tuple[str, int, int]]  # id, lag, failed
    cursors: list[tuple[str, str, int]]  # owner, name, lag


def read(sql: Sql) -> Backlog:
    ids = sorted(subscriptions.epochs(sql))[:MOST_SERIES]
    targets = filter(None, (subscriptions.target(sql, id) for id in ids))
    saved = sql.all("SELECT owner, name, position FROM cursors ORDER BY updated_at DESC LIMIT ?", MOST_SERIES)
    return Backlog(
        log.last_position(sql),
        [(t.id, event_reads.count_after(sql, t.scope, t.progress.cursor), t.progress.failed) for t in targets],
        [(owner, name, event_reads.count_after(sql, Scope(), position)) for owner, name, position in saved],
    )
