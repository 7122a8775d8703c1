"""Observations out to peers and in from them. Signing and checking happen here, away from the writer thread."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from substrate.model import compression, names, replicas
from substrate.model.entries import Entry
from substrate.model.limits import MAX_PAGE, PAGE_BYTES, StoreLimits
from substrate.model.paging import Sees
from substrate.model.records import Writer
from substrate.model.replicas import Accepted, Arrival, Replica, ReplicaLike, ReplicaPage
from substrate.storage.commit.append import Append, Batch
from substrate.storage.database import Sql, chunks, marks
from substrate.storage.engine import Engine
from substrate.storage.tables import event_reads, log, narrowing, origins

_ROWS = f"SELECT position, entity, foreign_id, salt IS NULL, length(header) + {log.WHOLE_SIZE} FROM log"


class Wanted(NamedTuple):
    types: tuple[str, ...]
    skip_origin: str | None
    limit: int


class _Row(NamedTuple):
    position: int
    entity: str
    foreign_id: str | None
    stripped: bool
    size: int


async def page(engine: Engine, wanted: Wanted, after: int, look: Callable[[Sql], Sees] | None) -> ReplicaPage:
    """Reads on, in short transactions, until it has something or has reached the end."""
    end = await engine.read(log.last_position)
    while True:
        own, found, after = await engine.read(partial(_step, wanted=wanted, after=after, look=look))
        if found or after >= end:
            items = await asyncio.to_thread(_sealed, own, found) if found else []
            return ReplicaPage(items=items, next=after, origin=engine.origin.origin)


async def accept(
    engine: Engine,
    writer: Writer,
    items: Sequence[Replica],
    allow: Callable[[Batch, Arrival], None] | None = None,
) -> Accepted:
    """`allow` may refuse each observation that is new here."""
    size = sum(len(text or "") for item in items for text in dict(item).values())
    arrivals = await engine.compute(_prepared, items, engine.limits, size=size, caller=writer.id)
    receipts = await engine.append(Append(writer, [], arrivals=arrivals, allow=allow)) if arrivals else []
    return Accepted(accepted=len(receipts), duplicates=len(arrivals) - len(receipts))


def _prepared(items: Sequence[ReplicaLike], limits: StoreLimits) -> list[Arrival]:
    return [
        each._replace(payload=each.payload and each.payload._replace(body=compression.prepare(each.payload.body)))
        for each in replicas.check(items, limits)
    ]


def _step(
    sql: Sql, wanted: Wanted, after: int, look: Callable[[Sql], Sees] | None
) -> tuple[list[origins.Origin], list[Entry], int]:
    sees, own = look(sql) if look else None, origins.every(sql)
    last = log.check_cursor(sql, after)

    def goes(row: _Row) -> bool:
        origin = row.foreign_id.partition("-")[0] if row.foreign_id else origins.at(own, row.position).origin
        in_reach = replicas.travels(names.type_of(row.entity)) and (not sees or sees(row.entity))
        return in_reach and origin != wanted.skip_origin

    scanned = _scan(sql, wanted.types, after, sees)
    reached = last if len(scanned) < MAX_PAGE else scanned[-1].position
    rows: list[_Row] = []
    erases: dict[int, _Row] = {}
    room = PAGE_BYTES
    for row in filter(goes, scanned):
        erase = _erase_of(sql, row.entity) if row.stripped else None
        along = {erase.position: erase} if erase and erase.position not in erases and goes(erase) else {}
        room -= sum(each.size for each in along.values()) + (0 if row.position in erases else row.size)
        if rows and (room < 0 or len(rows) == wanted.limit):
            reached = rows[-1].position
            break
        rows.append(row)
        erases |= along
    positions = sorted({*erases, *(row.position for row in rows)})
    found = [
        entry
        for some in chunks(positions)
        for entry in log.select(sql, f"position IN ({marks(len(some))}) ORDER BY position", *some, bodies=True)
    ]
    return own, found, reached


def _scan(sql: Sql, types: tuple[str, ...], after: int, sees: Sees) -> list[_Row]:
    """One range of an index for each type, so that a narrow scope reads only its own rows."""
    if sees:
        positions = narrowing.first(sql, event_reads.of_types(types, after, sees), MAX_PAGE, sees)
        chosen = f"{_ROWS} WHERE position IN ({marks(len(positions))}) ORDER BY position"
        return list(map(_Row._make, sql.all(chosen, *positions))) if positions else []
    rest = f"position > ? ORDER BY position LIMIT {MAX_PAGE}"
    if not types:
        return list(map(_Row._make, sql.all(f"{_ROWS} WHERE {rest}", after)))
    rows = sorted(row for type in types for row in sql.all(f"{_ROWS} WHERE type = ? AND {rest}", type, after))
    return list(map(_Row._make, rows[:MAX_PAGE]))


def _erase_of(sql: Sql, entity: str) -> _Row | None:
    row = sql.one(f"{_ROWS} WHERE position = (SELECT e.position FROM erasures e WHERE e.entity = ?)", entity)
    return _Row._make(row) if row else None


def _sealed(own: list[origins.Origin], found: list[Entry]) -> list[Replica]:
    keys = {each.origin: Ed25519PrivateKey.from_private_bytes(each.private_key) for each in own}
    return [
        replicas.replica(entry, entry.seal or replicas.seal(keys[origins.at(own, entry.position).origin], entry.header))
        for entry in found
    ]
