"""Which observations from a peer are new, and whether they may follow what this instance holds.

An observation is accepted only after every one that its writer had seen. So a frontier never hides a gap.
An erased entity is exempt: nothing merges into it any more, and its erase may have come ahead of the rest.
"""

from collections.abc import Callable, Iterator, Sequence

from substrate.errors import IdCollision, MissingPredecessor, PayloadMissing
from substrate.model.header import Header
from substrate.model.limits import MAX_POSITION
from substrate.model.merge import State
from substrate.model.replicas import Arrival
from substrate.storage.database import Sql, chunks, marks
from substrate.storage.tables import origins


def new(sql: Sql, arrivals: Sequence[Arrival], states: Callable[[str], State]) -> Iterator[Arrival]:
    """Yield the arrivals to store, without erased payloads. The caller merges each before it asks for the next."""
    own = origins.every(sql)
    held, current = _held(sql, own, arrivals), own[-1].origin
    erasing = {each.header.entity for each in arrivals if each.header.op == "erase"}
    for arrival in arrivals:
        header, state = arrival.header, states(arrival.header.entity)
        erased = state.erased or header.entity in erasing
        if arrival.payload is None and (header.op == "erase" or not erased):
            raise PayloadMissing(
                f"Observation {header.id} of {header.entity} came without its payload, which no erase accounts for. "
                "Nothing was applied. Run `substrate verify` on the instance that sent it, or sync with another peer.",
                observation=header.id,
                entity=header.entity,
            )
        if held.get(header.id) == arrival.encoded:
            continue
        if header.id in held or header.origin == current:
            raise _collision(header, header.origin)
        if not erased:
            _check_order(header, state, current)
        held[header.id] = arrival.encoded
        yield arrival._replace(payload=None, change={}) if erased and header.op != "erase" else arrival


def _held(sql: Sql, own: list[origins.Origin], arrivals: Sequence[Arrival]) -> dict[str, bytes]:
    """The headers already stored under the arrivals' ids. This instance's own ids are looked up by position."""
    ends = [each.first_position for each in own[1:]] + [MAX_POSITION]
    spans = {each.origin: range(each.first_position, end) for each, end in zip(own, ends, strict=True)}
    headers = [each.header for each in arrivals]
    ours = {header.seq: header.id for header in headers if header.seq in spans.get(header.origin, ())}
    held: dict[str, bytes] = {}
    for ids in chunks([header.id for header in headers]):
        held.update(sql.all(f"SELECT foreign_id, header FROM log WHERE foreign_id IN ({marks(len(ids))})", *ids))
    for positions in chunks(list(ours)):
        rows = sql.all(f"SELECT position, header FROM log WHERE position IN ({marks(len(positions))})", *positions)
        held.update((ours[position], header) for position, header in rows)
    return held


def _check_order(header: Header, state: State, current: str) -> None:
    if state.frontier.get(header.origin, 0) > header.previous:  # Two observations claim the same predecessor.
        raise _collision(header, header.origin)
    for origin, seq in {header.origin: header.previous, **header.frontier}.items():
        if state.frontier.get(origin, 0) >= seq:
            continue
        if origin == current:
            raise _collision(header, origin)
        raise MissingPredecessor(
            f"Observation {header.id} of {header.entity} follows {origin}-{seq}, which has not arrived. "
            "Nothing was applied. Send the earlier pages first, then this one again.",
            observation=header.id,
            entity=header.entity,
            missing=f"{origin}-{seq}",
        )


def _collision(header: Header, origin: str) -> IdCollision:
    return IdCollision(
        f"Observation {header.id} of {header.entity} contradicts what this instance holds from origin {origin}: "
        "two stores write under that origin, so one is a copied database file. Nothing was applied. Stop using the "
        "copy, and export what only it holds. To clone a store, use `substrate backup` and `substrate restore`.",
        observation=header.id,
        entity=header.entity,
        origin=origin,
    )
