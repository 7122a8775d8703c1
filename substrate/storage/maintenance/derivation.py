"""Deriving snapshots from the log again, to find or to mend what differs from the stored ones."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from substrate.model.entries import pack_changed
from substrate.model.header import read_change, read_header
from substrate.model.limits import MAX_POSITION
from substrate.model.merge import ABSENT, Register, State, merge
from substrate.model.references import references
from substrate.storage.database import Row, Sql, insert_statement
from substrate.storage.tables import erasure, links, log, snapshots

_ENTITIES_A_STEP = 200


class Difference(NamedTuple):
    """A stored row that does not follow from the log, and the statement that mends it."""

    entity: str
    position: int
    what: str
    statement: str
    parameters: tuple[Any, ...]


def next_entities(sql: Sql, after: str) -> list[str]:
    """The next few names that the log or anything derived from it knows."""
    found = {
        entity
        for table in ("log", "snapshots", "past_snapshots")
        for (entity,) in sql.all(
            f"SELECT DISTINCT entity FROM {table} WHERE entity > ? ORDER BY entity LIMIT {_ENTITIES_A_STEP}", after
        )
    }
    return sorted(found)[:_ENTITIES_A_STEP]


def differences(sql: Sql, entity: str) -> Iterator[Difference]:
    state, position, kept = ABSENT, 0, 0
    erased = bool(erasure.erased(sql, [entity]))
    explicit: dict[tuple[str, str], Register] = {}
    for entry in log.of_entity(sql, entity):
        position = entry.position
        header, change = read_header(entry.header), read_change(entry.change)
        state, changed = merge(state, header, change)
        if link := change.get("link"):
            explicit[link["to"], link["relation"]] = links.merged(explicit.get((link["to"], link["relation"])), header)
        if (derived := (state.version, pack_changed(header, state, changed))) != (entry.version, entry.changed):
            statement = "UPDATE log SET version = ?, changed = ? WHERE position = ?"
            yield Difference(entity, position, "version or list of changes", statement, (*derived, position))
        if not erased and (past := snapshots.past_row(entity, state)):
            yield from _stray_past(sql, entity, position, kept, state.version)
            yield from _compare(sql, "past_snapshots", snapshots.PAST_COLUMNS, 2, past, position)
            kept = state.version
    yield from _stray_past(sql, entity, position, kept, MAX_POSITION)
    yield from _compare_links(sql, entity, position, state, explicit)
    if position:
        yield from _compare(sql, "snapshots", snapshots.COLUMNS, 1, snapshots.row(entity, position, state), position)
    elif stray := sql.one("SELECT position FROM snapshots WHERE entity = ?", entity):
        yield Difference(entity, stray[0], "snapshot", "DELETE FROM snapshots WHERE entity = ?", (entity,))


def mend(sql: Sql, after: str) -> tuple[list[str], int]:
    """Rebuild the next few entities. Returns their names, and how many had differed."""
    entities, repaired = next_entities(sql, after), 0
    for entity in entities:
        differed = False
        for difference in differences(sql, entity):
            sql.run(difference.statement, *difference.parameters)
            differed = True
        repaired += differed
    return entities, repaired


def _compare(
    sql: Sql, table: str, columns: tuple[str, ...], keys: int, row: Row, position: int
) -> Iterator[Difference]:
    """The first `keys` columns identify the row."""
    where = " AND ".join(f"{column} = ?" for column in columns[:keys])
    if sql.one(f"SELECT {', '.join(columns)} FROM {table} WHERE {where}", *row[:keys]) != row:
        yield Difference(row[0], position, "snapshot", insert_statement(table, columns, 1, columns[:keys]), row)


def _compare_links(
    sql: Sql, entity: str, position: int, state: State, explicit: dict[tuple[str, str], Register]
) -> Iterator[Difference]:
    rows = {links.explicit_row(entity, *key, register) for key, register in explicit.items()}
    rows |= {links.automatic_row(entity, *each) for each in references(state)}
    if rows != set(sql.all(f"SELECT {', '.join(links.COLUMNS)} FROM links WHERE source = ?", entity)):
        yield Difference(entity, position, "list of links", "DELETE FROM links WHERE source = ?", (entity,))
        for row in rows:
            yield Difference(entity, position, "list of links", insert_statement("links", links.COLUMNS, 1, ()), row)


def _stray_past(sql: Sql, entity: str, position: int, after: int, before: int) -> Iterator[Difference]:
    rows = "FROM past_snapshots WHERE entity = ? AND version > ? AND version < ?"
    if sql.one(f"SELECT 1 {rows} LIMIT 1", entity, after, before):
        yield Difference(entity, position, "snapshot", f"DELETE {rows}", (entity, after, before))
