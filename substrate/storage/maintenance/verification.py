"""`verify` and `rebuild`. Both go in short transactions with flat memory, so the store stays in use meanwhile."""

from collections.abc import Callable
from functools import partial
from typing import Protocol, TypeVar

from pydantic import ValidationError

from substrate.errors import Conflict, SubstrateError
from substrate.model import entries, identity, proofs, replicas
from substrate.model.entries import Entry
from substrate.model.header import CHAIN_START, Payload, extend_chain, read_change, read_header
from substrate.model.limits import MAX_PAGE, MAX_POSITION
from substrate.model.principals import OPERATOR
from substrate.model.records import Head, Rebuild, Verification
from substrate.storage.database import Corrupt, Sql
from substrate.storage.engine import Engine
from substrate.storage.maintenance import derivation, indexing
from substrate.storage.reads import search
from substrate.storage.tables import erasure, log, origins

T = TypeVar("T")

_RESTORE = "Restore the store from a backup."


class Readable(Protocol):
    """What `verify` needs of an engine."""

    origin: origins.Origin

    async def read(self, work: Callable[[Sql], T], *, caller: str | None = None) -> T: ...


class _Damage(SubstrateError):
    def __init__(self, position: int | None, problem: str) -> None:
        super().__init__(problem)
        self.position = position


class _Walk:
    """Follows the chain from the start."""

    def __init__(self) -> None:
        self.position, self.chain, self.count = 0, CHAIN_START, 0
        self._rows = MAX_PAGE

    async def to_end(self, engine: Readable) -> None:
        last = await engine.read(log.last_position)
        while self.position < last:
            try:
                await engine.read(partial(self._step, last=last), caller=OPERATOR)
            except Corrupt:
                if self._rows == 1:
                    raise self._damage(self.position + 1, "what is stored there cannot be read") from None
                self._rows = 1

    def _step(self, sql: Sql, last: int) -> None:
        known = origins.every(sql)
        clauses = "position > ? AND position <= ? ORDER BY position LIMIT ?"
        if not (page := log.page(sql, clauses, self.position, last, self._rows, bodies=True)):
            raise self._damage(self.position + 1, "it is missing")
        erased = erasure.erased(sql, {entry.entity for entry in page})
        for entry in page:
            here = origins.at(known, entry.position)
            if entry.position != (expected := max(self.position + 1, here.first_position)):
                raise self._damage(expected, "it is missing")
            if fault := _fault(entry, self.chain, here.origin, entry.entity in erased):
                raise self._damage(entry.position, fault)
            self.position, self.chain, self.count = entry.position, entry.chain, self.count + 1

    @staticmethod
    def _damage(position: int, fault: str) -> _Damage:
        return _Damage(position, f"The log is damaged at position {position}: {fault}. {_RESTORE}")


async def verify(engine: Readable, saved: Head | None) -> Verification:
    walk = _Walk()
    try:
        await walk.to_end(engine)
        if saved:
            await engine.read(partial(_check_head, head=saved))
        await engine.read(_check_not_cut)
        await _check_derived(engine)
        head = _sign(engine, walk)
    except _Damage as damage:
        return Verification(ok=False, observations=walk.count, damaged_position=damage.position, problem=str(damage))
    return Verification(ok=True, observations=walk.count, head=head)


async def rebuild(engine: Engine) -> Rebuild:
    try:
        await _Walk().to_end(engine)
        await engine.read(_check_not_cut)
    except _Damage as damage:
        raise Conflict(f"Nothing was rebuilt. {damage}") from None
    await engine.write(search.forget)
    after, count, repaired = "", 0, 0
    while True:
        entities, mended = await engine.write(partial(derivation.mend, after=after))
        if not entities:
            await indexing.rebuild(engine)
            return Rebuild(entities=count, repaired=repaired)
        after, count, repaired = entities[-1], count + len(entities), repaired + mended


def _sign(engine: Readable, walk: _Walk) -> Head:
    try:
        return identity.sign_head(engine.origin.private_key, walk.position, walk.chain)
    except ValueError:
        raise _Damage(None, f"The log is whole, but this instance's signing key is damaged. {_RESTORE}") from None


def _fault(entry: Entry, chain: bytes, origin: str, erased: bool) -> str | None:
    if extend_chain(chain, entry.position, entry.header) != entry.chain:
        return "its header does not match the hash chain"
    try:
        header = read_header(entry.header)
    except ValidationError:
        return "its header cannot be read"
    if (entry.foreign_id or entry.seal) and not replicas.is_sealed(entry.seal or b"", entry.header, header.origin):
        return "it does not bear its origin's signature"
    if erased and header.op != "erase":
        if any(part is not None for part in (entry.salt, entry.change, entry.body, entry.proof)):
            return "its entity was erased, but it has a payload"
    elif entry.salt is None or entry.change is None:
        return "its payload is missing"
    elif (payload := Payload(entry.salt, entry.change, entry.body, entry.proof)).digest() != header.digest:
        return "its payload does not match its digest"
    elif header.tier == "signed" and (fault := proofs.fault(header, payload)):
        return fault
    indexed = entries.indexed(header, read_change(entry.change))
    if header.id != (entry.foreign_id or f"{origin}-{entry.position}") or indexed != tuple(entry)[entries.INDEXED]:
        return "its columns do not match its header"
    return None


def _check_head(sql: Sql, head: Head) -> None:
    if not identity.is_genuine(head) or not 0 <= head.position <= MAX_POSITION:
        raise _Damage(None, "The saved head's signature is not valid. Use the head exactly as verify gave it.")
    if head.origin not in [each.origin for each in origins.every(sql)]:
        raise _Damage(None, f"The saved head is from another store, {head.origin}. Check the store and the head.")
    (chain,) = sql.one("SELECT chain FROM log WHERE position = ?", head.position) or (CHAIN_START,)
    if chain.hex() == head.chain:
        return
    last = sql.all("SELECT max(position) FROM log WHERE position <= ?", head.position)[0][0] or 0
    if last < head.position:
        raise _cut(last, f"the saved head is at {head.position}")
    raise _Damage(
        head.position,
        f"The log was rewritten at or before position {head.position}: it does not lead to the saved head. {_RESTORE}",
    )


def _check_not_cut(sql: Sql) -> None:
    last, newest = log.last_position(sql), sql.all("SELECT max(position) FROM snapshots")[0][0] or 0
    if newest > last:
        raise _cut(last, f"a snapshot was made at {newest}")


def _cut(last: int, evidence: str) -> _Damage:
    return _Damage(last + 1, f"The log was cut: it is missing from position {last + 1}, but {evidence}. {_RESTORE}")


async def _check_derived(engine: Readable) -> None:
    after, first = "", None
    while True:
        entities, found = await engine.read(partial(_first_differences, after=after), caller=OPERATOR)
        if not entities:
            break
        after, first = entities[-1], min(filter(None, [first, *found]), key=lambda each: each.position, default=None)
    if first:
        raise _Damage(
            first.position,
            f"The log is whole, but the stored {first.what} of {first.entity} at position {first.position} does not "
            "follow from it. Run `substrate rebuild`.",
        )
    if index := await indexing.first_wrong(engine.read):
        what = f"index on {index.field!r} of {index.type}"
        raise _Damage(None, f"The log is whole, but the {what} does not follow from it. Run `substrate rebuild`.")


def _first_differences(sql: Sql, after: str) -> tuple[list[str], list[derivation.Difference | None]]:
    entities = derivation.next_entities(sql, after)
    return entities, [next(derivation.differences(sql, entity), None) for entity in entities]
