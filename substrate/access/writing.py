"""Writes by principals and guests. Each is checked in its transaction, and its answer tells only what they may read."""

import asyncio
import hashlib
import secrets
from collections.abc import Sequence
from functools import partial

from substrate.access.callers import Guest, Member
from substrate.appending import assemble
from substrate.errors import Forbidden, IdempotencyConflict, RateLimited, SubstrateError, Unauthorized, Unavailable
from substrate.model import names
from substrate.model.grants import Reach
from substrate.model.limits import StoreLimits
from substrate.model.records import Receipt
from substrate.model.writes import Write, WriteLike, check_guest_writes, locate
from substrate.storage.commit.append import Append, Batch
from substrate.storage.database import Sql
from substrate.storage.engine import Engine
from substrate.storage.tables import credentials, snapshots

SECRET_KEY_CHARACTERS = 32

# What a receipt shows to a principal that may write the entity but not read it.
_BLIND = {"version": 0, "changed": [], "shadowed": [], "fields": None}
# These errors reveal nothing of the entity, so such a principal gets them as they are.
_TELL_NOTHING = (Unauthorized, Forbidden, IdempotencyConflict, RateLimited, Unavailable)


async def write_as_member(
    engine: Engine, member: Member, given: Sequence[WriteLike], proof: bytes | None
) -> list[Receipt]:
    request = assemble(member.writer, given, engine.limits)
    writes = [draft.write for draft in request.drafts]
    existing: set[str] = set()

    def guard(batch: Batch, write: Write) -> None:
        member.check_write(batch.state, write)
        if batch.state(write.entity).version:
            existing.add(write.entity)

    def erasable(sql: Sql) -> Reach:
        return Reach(member.admin, partial(member.may_erase, partial(snapshots.fields, sql)))

    try:
        receipts = await engine.append(request._replace(proof=proof, guard=guard, erasable=erasable))
    except SubstrateError as error:
        index = error.details.get("index", 0)
        write = writes[index]
        if write.entity not in existing or member.read.covers(write.entity) or isinstance(error, _TELL_NOTHING):
            raise
        told = f"{write.entity} exists, and refuses this write. Nothing was written. To learn why, you need read."
        raise locate(type(error)(told, entity=write.entity), index, len(writes)) from None
    return [each if member.read.covers(each.entity) else each.model_copy(update=_BLIND) for each in receipts]


async def write_as_guest(engine: Engine, guest: Guest, given: Sequence[WriteLike]) -> list[Receipt]:
    request, created = await asyncio.to_thread(_assemble_for_guest, guest, given, engine.limits)
    tokens: dict[str, str] = {}

    def guard(batch: Batch, write: Write) -> None:
        if guest.check_write(batch.state, write, write.entity in created) == "own" and write.entity in created:
            tokens[write.entity] = credentials.new_token()

    def keep_tokens(sql: Sql, receipts: list[Receipt]) -> None:
        for entity, token in tokens.items():
            credentials.add(sql, token, credentials.Credential("guest", entity))

    # No writer's name has a control character, so a guest's idempotency keys cannot collide with a writer's.
    key_owner = f"\x1fguest {guest.entity or ''}"
    receipts = await engine.append(request._replace(key_owner=key_owner, guard=guard, then=keep_tokens))
    return [receipt.model_copy(update={"guest_token": tokens.get(receipt.entity)}) for receipt in receipts]


def _assemble_for_guest(guest: Guest, given: Sequence[WriteLike], limits: StoreLimits) -> tuple[Append, set[str]]:
    """The request, and the entities that it creates. This is slow for a body of many small values."""
    checked = check_guest_writes(given, limits)
    writes = [write if guest.entity and not bare else _anonymous(guest, write, bare) for write, bare in checked]
    created = {write.entity for write, (_, bare) in zip(writes, checked, strict=True) if bare}
    return assemble(guest.writer, writes, limits), created


def _anonymous(guest: Guest, write: Write, bare: bool) -> Write:
    """Give the write its id, and a key that no other guest's can equal.

    A guest has no name, so a retry is known by all it has: the address, the content, and a key too long to guess.
    """
    if len(write.idempotency_key or "") >= SECRET_KEY_CHARACTERS:
        mark = hashlib.sha256(f"{guest.address}\n{write.model_dump_json()}".encode()).hexdigest()
        id = mark[:24]
        key = mark[24:]
    else:
        id = secrets.token_hex(12)
        key = None
    entity = f"{names.type_of(write.entity)}/{id}" if bare else write.entity
    return write.model_copy(update={"entity": entity, "idempotency_key": key})
