"""Principals and policies are entities under `_` types, so each change is logged. Tokens stay outside the log.

A revoked principal's id is never given out again, so nobody inherits its threads, its keys or its name in history.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from substrate.appending import assemble
from substrate.errors import Conflict, ExpectationFailed, Invalid, NotFound
from substrate.model import jsontext, times
from substrate.model.principals import THREAD, NewPrincipal, Policy, Principal, TypePolicy
from substrate.model.records import Receipt, Writer
from substrate.storage.clock import now_ms
from substrate.storage.database import Sql
from substrate.storage.engine import Engine
from substrate.storage.tables import credentials, cursors, snapshots, subscriptions

PRINCIPALS = "_principal"
POLICIES = "_policy"


def as_principal(entity: str, fields: Mapping[str, Any]) -> Principal:
    return Principal.model_validate({**fields, "id": entity.partition("/")[2]})


def as_policy(entity: str, fields: Mapping[str, Any]) -> Policy:
    return Policy.model_validate({**fields, "type": entity.partition("/")[2]})


def principal(sql: Sql, id: str) -> Principal | None:
    entity = f"{PRINCIPALS}/{id}"
    state = snapshots.load(sql, [entity])[entity]
    return as_principal(entity, state.fields) if state.version else None


def guest_modes(sql: Sql) -> dict[str, str]:
    """The types that are not closed to guests."""
    rows = sql.all("SELECT entity, fields FROM snapshots WHERE type = ?", POLICIES)
    modes = {entity.partition("/")[2]: jsontext.decode(fields).get("guests", "closed") for entity, fields in rows}
    return {type: mode for type, mode in modes.items() if mode != "closed"}


async def create_principal(engine: Engine, writer: Writer, new: NewPrincipal) -> Principal:
    if new.expires_at and times.to_ms(new.expires_at) <= now_ms():
        raise Invalid(f"expires_at is {times.to_text(new.expires_at)}, which has passed. Give a later time, or none.")
    fields = {**new.model_dump(mode="json", exclude={"id"}), "revoked": False}
    if new.public_key is not None:
        from substrate import keys

        fields["public_key"] = keys.public_key(new.public_key)
    entity = f"{PRINCIPALS}/{new.id}"
    token = credentials.new_token()
    write = {"entity": entity, "kind": "created", "fields": fields, "expect": {"version": 0}}
    keep = credentials.Credential("principal", new.id)
    try:
        await _commit(engine, writer, write, then=lambda sql, _: credentials.add(sql, token, keep))
    except ExpectationFailed:
        raise Conflict(
            f"The id {new.id} is taken. An id is never used twice, even once it is revoked. Choose another."
        ) from None
    return as_principal(entity, {**fields, "token": token})


async def revoke_principal(engine: Engine, writer: Writer, id: str) -> None:
    def end_what_it_had(sql: Sql, receipts: list[Receipt]) -> None:
        credentials.remove(sql, id)
        subscriptions.remove_all(sql, id)
        cursors.remove_all(sql, id)

    write = {"entity": f"{PRINCIPALS}/{id}", "kind": "revoked", "fields": {"revoked": True}}
    try:
        await _commit(engine, writer, {**write, "expect": {"fields": {"revoked": False}}}, then=end_what_it_had)
    except ExpectationFailed:
        if not await engine.read(partial(principal, id=id)):
            raise NotFound(f"There is no principal {id}. List the principals to see their ids.") from None


async def set_policy(engine: Engine, writer: Writer, new: TypePolicy) -> Policy:
    if new.type.startswith("_"):
        raise Invalid(f"Types that start with _ are the store's own. Choose another than {new.type}.")
    if new.type == THREAD and new.guests != "closed":
        raise Invalid("Threads are for their participants alone. Open another type to guests.")
    entity = f"{POLICIES}/{new.type}"
    fields = new.model_dump()
    await _commit(engine, writer, {"entity": entity, "fields": fields})
    return as_policy(entity, fields)


async def _commit(
    engine: Engine, writer: Writer, write: Mapping[str, Any], then: Callable[[Sql, list[Receipt]], None] | None = None
) -> None:
    """`then` shares the write's transaction."""
    await engine.append(assemble(writer, [write], engine.limits, internal=True)._replace(then=then))
