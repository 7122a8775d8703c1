"""Links, derived from the log. An explicit one merges like a field; an automatic one lasts as long as its `$ref`."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import islice
from operator import itemgetter
from typing import Any

from substrate.model import paging, states
from substrate.model.grants import Range
from substrate.model.header import Change, Header
from substrate.model.limits import DEFAULT_PAGE
from substrate.model.merge import OBSERVE, Assignment, Register, State, assign
from substrate.model.records import Link, Page, TargetState
from substrate.model.references import may_refer, references
from substrate.storage.database import LAST_CHARACTER, Row, Sql, chunks, marks
from substrate.storage.tables import erasure, history

COLUMNS = ("source", "target", "relation", "automatic", "present", "register")


def merged(register: Register | None, header: Header) -> Register:
    write = Assignment(OBSERVE, header.recorded_at, header.origin, header.seq, header.op == "link")
    return assign(register, write, header.frontier)


def explicit_row(source: str, target: str, relation: str, register: Register) -> Row:
    return source, target, relation, 0, int(register.winner.present), states.pack_register(register)


def automatic_row(source: str, relation: str, target: str) -> Row:
    return source, target, relation, 1, 1, None


def record(sql: Sql, header: Header, change: Change) -> None:
    """Merge one `link` or `unlink`."""
    key = (header.entity, change["link"]["to"], change["link"]["relation"])
    stored = sql.one(
        "SELECT register FROM links WHERE source = ? AND target = ? AND relation = ? AND automatic = 0", *key
    )
    register = merged(states.unpack_register(stored[0]) if stored else None, header)
    sql.insert("links", COLUMNS, [explicit_row(*key, register)], replace_on=COLUMNS[:4])


def follow_references(sql: Sql, entity: str, before: State, after: State) -> None:
    if not (may_refer(before) or may_refer(after)):
        return
    old, new = references(before), references(after)
    for relation, target in old - new:
        statement = "DELETE FROM links WHERE source = ? AND target = ? AND relation = ? AND automatic = 1"
        sql.run(statement, entity, target, relation)
    if added := new - old:
        sql.insert("links", COLUMNS, [automatic_row(entity, *each) for each in added], replace_on=COLUMNS[:4])


def page(sql: Sql, entity: str, after: str | None, limit: int, sees: paging.Sees = None) -> Page[Link]:
    """Links from the entity, then links to it. A caller gets only those whose both ends it may read."""
    start: list[Any] = paging.from_cursor(after, int, str, str, int) if after else [0, "", "", 0]
    ranges = sees.grant.all_ranges() if sees else [("", LAST_CHARACTER)]
    rows: Iterator[Row] = (
        (inward, *row)
        for inward in (0, 1)
        if inward >= start[0]
        for row in _scan(sql, entity, inward, start[1:] if start[0] == inward else ["", "", 0], ranges, limit + 1)
    )
    found = list(islice((row for row in rows if not sees or sees(row[1])), limit + 1))
    if not found and not after:
        history.visible(sql, entity)
    shown = [
        (other if inward else entity, relation, entity if inward else other, automatic)
        for inward, other, relation, automatic in found[:limit]
    ]
    state = _states(sql, list({to for _, _, to, _ in shown}))
    items = [
        Link(source=source, relation=relation, to=to, automatic=automatic, target_state=state.get(to, "missing"))
        for source, relation, to, automatic in shown
    ]
    return Page[Link](items=items, next=paging.to_cursor(*found[limit - 1]) if len(found) > limit else None)


def _scan(sql: Sql, entity: str, inward: int, place: Sequence[Any], ranges: list[Range], size: int) -> Iterator[Row]:
    """The links in one direction that come after `place`, and whose far ends are within the ranges."""
    near, far = ("target", "source") if inward else ("source", "target")
    order, size = f"{far}, relation, automatic", max(size, DEFAULT_PAGE)
    while (at := bisect_right(ranges, place[0], key=itemgetter(1))) < len(ranges):
        low, high = ranges[at]
        rows = sql.all(
            f"SELECT {order} FROM links JOIN snapshots ON entity = source "
            f"WHERE {near} = ? AND ({order}) > (?, ?, ?) AND {far} < ? AND present = 1 AND deleted = 0 "
            f"{'AND source != target' if inward else ''} ORDER BY {order} LIMIT ?",
            entity,
            *(place if place[0] >= low else (low, "", 0)),
            high,
            size,
        )
        yield from rows
        if len(rows) == size:
            place = rows[-1]
            continue
        # Go on from the next link, so that ranges which hold none cost nothing.
        statement = f"SELECT {far} FROM links WHERE {near} = ? AND {far} >= ? ORDER BY {far} LIMIT 1"
        if at + 1 == len(ranges) or not (following := sql.one(statement, entity, high)):
            return
        place = following[0], "", 0


def _states(sql: Sql, entities: list[str]) -> dict[str, TargetState]:
    """The states of those that exist."""
    found: dict[str, TargetState] = {}
    for some in chunks(entities):
        rows = sql.all(f"SELECT entity, deleted FROM snapshots WHERE entity IN ({marks(len(some))})", *some)
        found |= {entity: "deleted" if deleted else "live" for entity, deleted in rows}
    for entity in erasure.erased(sql, found):
        found[entity] = "erased"
    return found
