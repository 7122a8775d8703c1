"""Links, derived from the log. An explicit one merges like a field; an automatic one lasts as long as its `$ref`."""

from collections.abc import Iterator
from itertools import islice

from substrate.model import paging, states
from substrate.model.header import Change, Header
from substrate.model.limits import MAX_PAGE
from substrate.model.merge import OBSERVE, Assignment, Register, State, assign
from substrate.model.records import Link, Page
from substrate.model.references import may_refer, references
from substrate.storage.database import Row, Sql
from substrate.storage.tables import history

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
    """Links from the entity, then links to it. A link may name a target that does not exist yet."""
    start = paging.from_cursor(after, int, str, str, int) if after else [0, "", "", 0]
    found = list(islice((each for each in _scan(sql, entity, start) if not sees or sees(each[1])), limit + 1))
    if not found and not after:
        history.visible(sql, entity)
    items = [
        Link(source=other if inward else entity, relation=relation, to=entity if inward else other, automatic=automatic)
        for inward, other, relation, automatic in found[:limit]
    ]
    return Page[Link](items=items, next=paging.to_cursor(*found[limit - 1]) if len(found) > limit else None)


def _scan(sql: Sql, entity: str, start: list[object]) -> Iterator[Row]:
    for inward, (near, far) in enumerate([("source", "target"), ("target", "source")]):
        place = start[1:] if start[0] == inward else ["", "", 0]
        order = f"{far}, relation, automatic"
        while inward or start[0] == 0:
            rows = sql.all(
                f"SELECT {order} FROM links JOIN snapshots ON entity = source "
                f"WHERE {near} = ? AND ({order}) > (?, ?, ?) AND present = 1 AND deleted = 0 "
                f"{'AND source != target' if inward else ''} ORDER BY {order} LIMIT {MAX_PAGE}",
                entity,
                *place,
            )
            yield from ((inward, *row) for row in rows)
            if len(rows) < MAX_PAGE:
                break
            place = list(rows[-1])
