"""Appending to the log: look up the key, check the write, merge it, chain it.

A `Batch` is one transaction's worth. It reads what it needs in a few queries, works in memory, and inserts in a few
more, so a large group costs about as many statements as one write.
"""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from substrate.errors import SubstrateError
from substrate.model import admission, entries, jsontext, times
from substrate.model.admission import Draft
from substrate.model.entries import Entry
from substrate.model.header import (
    CHAIN_START,
    SALT_BYTES,
    Change,
    Header,
    Inherited,
    Payload,
    extend_chain,
    read_change,
    read_header,
)
from substrate.model.limits import StoreLimits
from substrate.model.merge import State, merge
from substrate.model.records import Receipt, Writer
from substrate.model.writes import ForkSource, locate
from substrate.storage import history, log, snapshots
from substrate.storage.database import Sql, chunks, marks, savepoint
from substrate.storage.origins import Origin


class Append(NamedTuple):
    """One caller's request: writes that commit whole or not at all."""

    writer: Writer
    drafts: list[Draft]


class Batch:
    def __init__(self, sql: Sql, origin: Origin, limits: StoreLimits, now_ms: int, requests: Sequence[Append]) -> None:
        self._sql, self._origin, self._limits, self._now_ms = sql, origin, limits, now_ms
        last = sql.one("SELECT position, chain FROM log ORDER BY position DESC LIMIT 1")
        self._position, self._chain = last or (0, CHAIN_START)
        self._states = snapshots.load(sql, list({d.write.entity for request in requests for d in request.drafts}))
        self._keys = _used_keys(sql, requests)
        self._pending: list[tuple[Entry, State]] = []

    def append(self, request: Append) -> list[Receipt]:
        """Stage a request. If it is refused, the batch is as it was."""
        receipts = []
        with self._whole_or_nothing(request.drafts):
            for index, draft in enumerate(request.drafts):
                try:
                    receipts.append(self._append(request.writer, draft))
                except SubstrateError as error:
                    raise locate(error, index, len(request.drafts)) from None
        return receipts

    def flush(self) -> None:
        """Insert what is staged. The transaction's owner commits."""
        pending, self._pending = self._pending, []
        self._sql.insert("log", Entry._fields, [entry for entry, _ in pending])
        latest = {entry.entity: (entry.position, state) for entry, state in pending}
        past = [snapshots.past_row(entry.entity, state) for entry, state in pending]
        current = [snapshots.row(entity, position, state) for entity, (position, state) in latest.items()]
        snapshots.save(self._sql, current, list(filter(None, past)))

    def _append(self, writer: Writer, draft: Draft) -> Receipt:
        write = draft.write
        key = (writer.id, write.idempotency_key) if write.idempotency_key else None
        if key and (first := self._keys.get(key)):
            admission.check_replay(draft, first)
            return entries.receipt(first, read_header(first.header), replayed=True)

        before = self._states[write.entity]
        shadowed = admission.admit(write, before)
        change, inherits = read_change(draft.change), None
        if write.op == "unpin":
            change["copied"] = {name: before.fields[name] for name in write.unset if name in before.fields}
        elif write.source:
            change["copied"], inherits = self._inherit(write.source)
        encoded = jsontext.encode(change) if "copied" in change else draft.change
        payload = Payload(os.urandom(SALT_BYTES), encoded, draft.body)
        origin, position = self._origin.origin, max(self._position + 1, self._origin.first_position)
        header = Header(
            v=1,
            origin=origin,
            seq=position,
            entity=write.entity,
            op=write.op,
            writer=writer.id,
            tier=writer.tier,
            recorded_at=self._now_ms,
            digest=payload.digest(),
            kind=write.kind,
            observed_at=None if write.observed_at is None else times.to_ms(write.observed_at),
            caused_by=write.caused_by,
            frontier={other: seq for other, seq in before.frontier.items() if other != origin},
            shadowed=shadowed,
            inherits=inherits,
        )
        after, changed = merge(before, header, change)
        admission.check_size(write.entity, before, after, self._limits)

        header_bytes = header.encode()
        entry = Entry(
            position,
            after.version,
            *entries.indexed(header),
            foreign_id=None,
            key_owner=writer.id if key else None,
            idempotency_key=write.idempotency_key,
            changed=jsontext.encode(changed),
            chain=extend_chain(self._chain, position, header_bytes),
            header=header_bytes,
            salt=payload.salt,
            change=payload.change,
            proof=payload.proof,
            body=payload.body,
        )
        self._position, self._chain, self._states[write.entity] = position, entry.chain, after
        self._pending.append((entry, after))
        if key:
            self._keys[key] = entry
        return entries.receipt(entry, header, replayed=False)

    def _inherit(self, source: ForkSource) -> tuple[Change, Inherited]:
        self.flush()  # the source may have been written in this very batch
        admission.refuse_deleted(source.entity, history.current(self._sql, source.entity))
        owner, state = history.past(self._sql, source.entity, source.version, source.observation)
        return state.fields, Inherited(entity=owner, count=state.version, frontier=dict(state.frontier))

    @contextmanager
    def _whole_or_nothing(self, drafts: Sequence[Draft]) -> Iterator[None]:
        if len(drafts) == 1:  # a lone write is refused before it changes anything
            yield
            return
        with ExitStack() as undo:
            if any(draft.write.source for draft in drafts):  # a fork flushes part of its array early
                self.flush()
                undo.enter_context(savepoint(self._sql))
            before = self._position, self._chain, dict(self._states), dict(self._keys), list(self._pending)
            try:
                yield
            except SubstrateError:
                self._position, self._chain, self._states, self._keys, self._pending = before
                raise


def _used_keys(sql: Sql, requests: Sequence[Append]) -> dict[tuple[str | None, str | None], Entry]:
    wanted = defaultdict(list)
    for request in requests:
        for draft in request.drafts:
            if draft.write.idempotency_key:
                wanted[request.writer.id].append(draft.write.idempotency_key)
    return {
        (entry.key_owner, entry.idempotency_key): entry
        for owner, keys in wanted.items()
        for some in chunks(keys)
        for entry in log.select(
            sql, f"key_owner = ? AND idempotency_key IN ({marks(len(some))})", owner, *some, bodies=True
        )
    }
