"""The stored snapshots: each entity's current one, and one every few versions so that the past is quick to reach."""

from collections.abc import Sequence

from substrate.model import names, states
from substrate.model.header import read_change, read_header
from substrate.model.merge import State, merge
from substrate.storage import log
from substrate.storage.database import Row, Sql, chunks, marks

KEPT_EVERY = 64
COLUMNS = ("entity", "type", "position", "deleted", "fields", "state")
PAST_COLUMNS = ("entity", "version", "fields", "state")


def load(sql: Sql, entities: Sequence[str]) -> dict[str, State]:
    """The current state of each; `State()` for one that does not exist."""
    found = dict.fromkeys(entities, State())
    for some in chunks(entities):
        statement = f"SELECT entity, fields, state FROM snapshots WHERE entity IN ({marks(len(some))})"
        for entity, fields, state in sql.all(statement, *some):
            found[entity] = states.unpack(fields, state)
    return found


def at_version(sql: Sql, entity: str, version: int) -> State:
    """The state just after one of the entity's own observations."""
    kept = sql.one(
        "SELECT fields, state FROM past_snapshots WHERE entity = ? AND version <= ? ORDER BY version DESC LIMIT 1",
        entity,
        version,
    )
    state = states.unpack(*kept) if kept else State()
    for entry in log.of_entity(sql, entity, state.version, version):
        state, _ = merge(state, read_header(entry.header), read_change(entry.change))
    return state


def row(entity: str, position: int, state: State) -> Row:
    return entity, names.type_of(entity), position, int(state.deleted), state.encoded_fields, states.pack(state)


def past_row(entity: str, state: State) -> Row | None:
    """What to keep of this version, if anything."""
    if state.version % KEPT_EVERY or state.erased:
        return None
    return entity, state.version, state.encoded_fields, states.pack(state)


def save(sql: Sql, current: Sequence[Row], past: Sequence[Row]) -> None:
    sql.insert("snapshots", COLUMNS, current, replace_on=["entity"])
    sql.insert("past_snapshots", PAST_COLUMNS, past, replace_on=["entity", "version"])
