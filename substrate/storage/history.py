"""An entity's past: its observations and earlier snapshots, through any number of forks.

A fork copies no history. Its own versions start after the inherited ones, and that gap is read from its source.
"""

from typing import NamedTuple

from substrate.errors import Gone, NotFound
from substrate.model import entries, states
from substrate.model.header import read_header
from substrate.model.limits import MAX_POSITION, PAGE_BYTES
from substrate.model.merge import State
from substrate.model.records import Observation, Page, Snapshot
from substrate.storage import log, snapshots
from substrate.storage.database import Sql


class Place(NamedTuple):
    """Where a version is stored, and how many versions from there on may be read from the same entity."""

    entity: str
    version: int
    reach: int


def unknown(entity: str) -> NotFound:
    return NotFound(f"There is no {entity}. Check the name, or list its type.", entity=entity)


def current(sql: Sql, entity: str) -> State:
    state = snapshots.load(sql, [entity])[entity]
    if not state.version:
        raise unknown(entity)
    return state


def visible(sql: Sql, entity: str) -> State:
    if (state := _not_erased(sql, entity)).deleted:
        raise Gone(f"{entity} is deleted. Restore it, or read its history or an earlier version.", entity=entity)
    return state


def _not_erased(sql: Sql, entity: str) -> State:
    if (state := current(sql, entity)).erased:
        raise Gone(f"{entity} was erased. Only the headers of its history remain.", entity=entity, erased=True)
    return state


def snapshot(sql: Sql, entity: str, version: int | None, observation: str | None, at_ms: int | None) -> Snapshot:
    if version is None and observation is None and at_ms is None:
        return states.snapshot(entity, visible(sql, entity))
    return states.snapshot(entity, past(sql, entity, version, observation, at_ms)[1])


def past(
    sql: Sql, entity: str, version: int | None, observation: str | None, at_ms: int | None = None
) -> tuple[str, State]:
    """The state at one point, or else now, and the entity whose own history holds that point."""
    latest = _not_erased(sql, entity)
    if observation is not None:
        version = _version_of(sql, entity, observation)
    elif at_ms is not None:
        version = _version_at(sql, entity, at_ms)
    if version is None or version == latest.version:
        return entity, latest
    if not (place := locate(sql, entity, version)):
        raise NotFound(f"{entity} has no version {version}. Its latest is {latest.version}.", entity=entity)
    return place.entity, snapshots.at_version(sql, place.entity, place.version)


def page(sql: Sql, entity: str, after: int, limit: int) -> Page[Observation]:
    state = current(sql, entity)
    latest = state.version
    items: list[Observation] = []
    room = PAGE_BYTES
    while after < latest and len(items) < limit and room > 0 and (place := locate(sql, entity, after + 1)):
        end = place.version + min(place.reach, limit - len(items))
        clauses = "entity = ? AND version >= ? AND version < ? ORDER BY version"
        found = log.page(sql, clauses, place.entity, place.version, end, bodies=True, room=room)
        for expected, entry in enumerate(found, place.version):
            if entry.version != expected:
                break
            after += 1
            if state.erased and entry.entity != entity:  # its source keeps what it had inherited
                entry = entry._replace(change=None, body=None, changed=b"[]")
            room -= len(entry.change or b"") + len(entry.body or b"")
            items.append(entries.observation(entry if entry.version == after else entry._replace(version=after)))
    return Page[Observation](items=items, next=after if items and after < latest else None)


def locate(sql: Sql, entity: str, version: int) -> Place | None:
    reach = MAX_POSITION
    statement = "SELECT version, header FROM log WHERE entity = ? AND version >= ? ORDER BY version LIMIT 1"
    while version > 0 and (row := sql.one(statement, entity, version)):  # each step goes to an older observation
        if row[0] == version:
            return Place(entity, version, reach)
        if not (inherits := read_header(row[1]).inherits):
            break
        reach = min(reach, row[0] - version)
        entity, version = inherits.entity, version - (row[0] - 1 - inherits.count)
    return None


def _version_of(sql: Sql, entity: str, observation: str) -> int:
    entry = log.by_id(sql, observation)
    place = entry and locate(sql, entity, entry.version)
    if not entry or not place or (place.entity, place.version) != (entry.entity, entry.version):
        raise NotFound(f"The history of {entity} has no observation {observation}. Take an id from it.", entity=entity)
    return entry.version


def _version_at(sql: Sql, entity: str, at_ms: int) -> int:
    statement = "SELECT version FROM log WHERE entity = ? AND recorded_at <= ? ORDER BY version DESC LIMIT 1"
    if not (row := sql.one(statement, entity, at_ms)):
        raise NotFound(f"{entity} did not exist yet at that time. Give a later one.", entity=entity)
    return int(row[0])
