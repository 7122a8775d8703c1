"""Replication by a principal. `sync` says which entities go out and come in; `admin`, which ops may come in.

An entity travels whole or not at all, since a gap in it would make later frontiers untrue. So whoever may sync it gets
its corrections and its erasure, and its links wherever they lead.
"""

from collections.abc import Sequence

from substrate.access.callers import ADMIN_OPS, Caller, Member
from substrate.model.grants import Reach
from substrate.model.replicas import Arrival
from substrate.storage.commit.append import Batch
from substrate.storage.database import Sql

_ASK = "Ask the operator for a principal with sync on it."


def is_peer(caller: Caller) -> bool:
    return isinstance(caller, Member) and bool(caller.principal.sync)


def peer(caller: Caller, types: Sequence[str] = ()) -> Member:
    """Refuse a caller who may sync none of these types, since an empty page would hide the mistake."""
    if not isinstance(caller, Member):
        raise caller.refusal("sync")
    if not (any(map(caller.sync.touches, types)) if types else is_peer(caller)):
        raise caller.refusal(f"sync {', '.join(types) or 'anything'}", _ASK)
    return caller


def outgoing(member: Member, sql: Sql) -> Reach:
    member.sight(sql)
    return Reach(member.sync, member.sync.covers)


def incoming(member: Member, batch: Batch, arrival: Arrival) -> None:
    member.check_alive(batch.state)
    header = arrival.header
    if not member.sync.covers(header.entity):
        raise member.refusal(
            f"sync {header.entity}", "Nothing was applied. Leave its type out, or ask the operator for sync on it."
        )
    if header.op in ADMIN_OPS and not member.admin.covers(header.entity):
        raise member.refusal(
            f"bring in the {header.op} of {header.entity}",
            "Nothing was applied. Ask the operator for a principal with admin on it.",
        )
    # Whoever reads a fork also reads its source's history, so bringing one in takes access to the source.
    if (source := header.inherits and header.inherits.entity) and not (
        member.sync.covers(source) or member.read.covers(source)
    ):
        raise member.refusal(f"bring in a fork of {source}", f"Nothing was applied. {_ASK}")
