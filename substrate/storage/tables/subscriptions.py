"""Webhook subscriptions and their recent deliveries. All of it is outside the log, so none of it is signalled.

`epoch` counts a subscription's seeks. Progress is saved only for the epoch it was made in, so a seek always wins over
an attempt that was in flight.
"""

import base64
import secrets
from dataclasses import dataclass
from typing import NamedTuple

from substrate.errors import Conflict, Invalid, NotFound
from substrate.model import jsontext, names, times
from substrate.model.events import Scope
from substrate.model.limits import Quotas
from substrate.model.paging import Sees
from substrate.model.records import Page
from substrate.model.subscriptions import Delivery, NewSubscription, Subscription
from substrate.storage.database import Row, Sql
from substrate.storage.tables import event_reads, log

MAX_SUBSCRIPTIONS = 1000  # for each owner
KEPT_DELIVERIES = 1000  # for each subscription

_SHOWN = "id, url, types, entity, max_batch, cursor, failed, created_at"


class Attempt(NamedTuple):
    """A row of `deliveries`. It holds nothing of the events' payloads, or of the receiver's reply."""

    subscription: str
    attempt: int
    first_position: int
    last_position: int
    events: int
    ok: int
    status: int | None
    error: str | None
    duration_ms: int
    attempted_at: int


class Progress(NamedTuple):
    """How far delivery has come. The counts are totals, so saving the same progress twice does no harm."""

    cursor: int
    previous: int
    attempts: int
    failed: int
    gone: bool = False


@dataclass(frozen=True, repr=False)
class Target:
    """All that is needed to deliver one subscription, the secret included."""

    id: str
    owner: str
    url: str
    secret: str
    scope: Scope
    max_batch: int
    epoch: int
    progress: Progress


# For the owner


def create(sql: Sql, owner: str, new: NewSubscription, now_ms: int, quotas: Quotas) -> tuple[str, str]:
    check_url(new.url)
    scope = Scope.of(new.types, new.entity)
    after = log.last_position(sql) if new.after is None else new.after
    log.check_cursor(sql, after)
    if sql.all("SELECT count(*) FROM subscriptions WHERE owner = ?", owner)[0][0] >= MAX_SUBSCRIPTIONS:
        raise Conflict(f"There are {MAX_SUBSCRIPTIONS:,} subscriptions already, which is the limit. Remove one first.")
    secret = "whsec_" + base64.b64encode(secrets.token_bytes(32)).decode()
    id = f"sub_{secrets.token_hex(8)}"
    row = {
        "id": id,
        "owner": owner,
        "url": new.url,
        "secret": secret,
        "types": jsontext.encode(scope.types).decode(),
        "entity": scope.entity,
        "max_batch": new.max_batch,
        "cursor": after,
        "previous": after,
        "epoch": 0,
        "attempts": 0,
        "failed": 0,
        "created_at": now_ms,
    }
    sql.insert("subscriptions", list(row), [tuple(row.values())])
    return id, secret


def get(sql: Sql, owner: str | None, id: str, sees: Sees = None) -> Subscription:
    return _shown(sql, _owned(sql, owner, id), sees)


def page(sql: Sql, owner: str | None, after: str | None, limit: int, sees: Sees = None) -> Page[Subscription]:
    start = names.label(after, "after") if after else ""
    rows = sql.all(
        f"SELECT {_SHOWN} FROM subscriptions WHERE owner = ? AND id > ? ORDER BY id LIMIT ?", owner, start, limit + 1
    )
    items = [_shown(sql, row, sees) for row in rows[:limit]]
    return Page[Subscription](items=items, next=items[-1].id if len(rows) > limit else None)


def remove(sql: Sql, owner: str | None, id: str) -> None:
    _owned(sql, owner, id)
    _delete(sql, id)


def remove_all(sql: Sql, owner: str) -> None:
    for (id,) in sql.all("SELECT id FROM subscriptions WHERE owner = ?", owner):
        _delete(sql, id)


def deliveries(sql: Sql, owner: str | None, id: str, after: str | None, limit: int) -> Page[Delivery]:
    _owned(sql, owner, id)
    if after and not (isinstance(after, str) and after.isascii() and after.isdigit() and len(after) < 19):
        raise Invalid(f"after is {after!r:.40}. Give the `next` of the page before.")
    rows = sql.all(
        f"SELECT {', '.join(Attempt._fields)} FROM deliveries"
        " WHERE subscription = ? AND attempt < ? ORDER BY attempt DESC LIMIT ?",
        id,
        int(after) if after else 10**18,
        limit + 1,
    )
    shown = [Attempt(*row) for row in rows[:limit]]
    items = [
        Delivery.model_validate({**one._asdict(), "attempted_at": times.from_ms(one.attempted_at)}) for one in shown
    ]
    return Page[Delivery](items=items, next=str(shown[-1].attempt) if len(rows) > limit else None)


def seek(sql: Sql, owner: str | None, id: str, after: int) -> None:
    _owned(sql, owner, id)
    log.check_cursor(sql, after)
    sql.run("UPDATE subscriptions SET cursor = ?, previous = ?, epoch = epoch + 1 WHERE id = ?", after, after, id)


# For whoever delivers


def epochs(sql: Sql) -> dict[str, int]:
    return dict(sql.all("SELECT id, epoch FROM subscriptions"))


def epoch(sql: Sql, id: str) -> int | None:
    row = sql.one("SELECT epoch FROM subscriptions WHERE id = ?", id)
    return None if row is None else int(row[0])


def target(sql: Sql, id: str) -> Target | None:
    row = sql.one(
        "SELECT owner, url, secret, types, entity, max_batch, epoch, cursor, previous, attempts, failed"
        " FROM subscriptions WHERE id = ?",
        id,
    )
    if row is None:
        return None
    owner, url, secret, types, entity, max_batch, seeks, *progress = row
    return Target(id, owner, url, secret, _scope(types, entity), max_batch, seeks, Progress(*progress))


def save(sql: Sql, of: Target, progress: Progress, attempts: list[Attempt]) -> None:
    """Record attempts, and move the cursor unless a seek has moved it meanwhile."""
    if progress.gone:
        _delete(sql, of.id)
        return
    counts = "UPDATE subscriptions SET attempts = ?, failed = ? WHERE id = ?"
    if not sql.run(counts, progress.attempts, progress.failed, of.id):
        return
    move = "UPDATE subscriptions SET cursor = ?, previous = ? WHERE id = ? AND epoch = ?"
    sql.run(move, progress.cursor, progress.previous, of.id, of.epoch)
    if attempts:
        sql.insert("deliveries", Attempt._fields, attempts, replace_on=("subscription", "attempt"))
        oldest = progress.attempts - KEPT_DELIVERIES
        sql.run("DELETE FROM deliveries WHERE subscription = ? AND attempt <= ?", of.id, oldest)


def _owned(sql: Sql, owner: str | None, id: str) -> Row:
    names.label(id, "A subscription's id")
    if row := sql.one(f"SELECT {_SHOWN} FROM subscriptions WHERE id = ? AND owner = coalesce(?, owner)", id, owner):
        return row
    raise NotFound(f"There is no subscription {id!r:.80}. List the subscriptions to see their ids.")


def _shown(sql: Sql, row: Row, sees: Sees) -> Subscription:
    id, url, types, entity, max_batch, cursor, failed, created_at = row
    scope = _scope(types, entity)
    return Subscription(
        id=id,
        url=url,
        types=list(scope.types),
        entity=entity,
        max_batch=max_batch,
        cursor=cursor,
        lag=event_reads.count_after(sql, scope, cursor, sees),
        failed=failed,
        created_at=times.from_ms(created_at),
    )


def _scope(types: str, entity: str | None) -> Scope:
    return Scope(tuple(jsontext.decode(types.encode())), entity)


def _delete(sql: Sql, id: str) -> None:
    sql.run("DELETE FROM deliveries WHERE subscription = ?", id)
    sql.run("DELETE FROM subscriptions WHERE id = ?", id)


def check_url(text: str) -> None:
    import httpx2  # slow to load, and most commands never subscribe

    try:
        url = httpx2.URL(text)
        usable = url.scheme in ("http", "https") and url.host and (url.port is None or 0 < url.port < 2**16)
    except (httpx2.InvalidURL, ValueError):
        usable = False
    if not usable or " " in text or not text.isprintable():
        raise Invalid("url is not an HTTP address. Give a whole one without spaces, such as http://127.0.0.1:8801/.")
    if url.userinfo:
        raise Invalid("url holds a user name or password. Leave it out: the receiver checks the signature instead.")
