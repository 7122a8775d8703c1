"""A run's log under a lease. Each commit is fenced: once another process has the run, nothing more is written.

Entries are folded as they are added and written together by `commit`, which the loop calls before it acts or waits.
A commit also expects the run's count of orders, and moves the budget by what the run's own cost has moved.
"""

import asyncio
import contextlib
import random
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Self

from pydantic import ValidationError

from harness.errors import AgentMismatch, LeaseLost
from harness.providers.model import Json
from harness.record.setup import Setup
from harness.record.state import Entry, State
from harness.record.status import Run, read_run
from harness.runlog.budget import charge
from harness.runlog.lease import Lease
from harness.runlog.own_history import contents, reassert
from substrate import EntityDeleted, ExpectationFailed, FieldPinned, Gone, Store, Unavailable

OUTAGE_SECONDS = 60  # how long an outcome is held while the store is away
_WATCH_SECONDS = 30
_ORDERED = ("orders", "stop", "limits")

Listener = Callable[[Entry], None]


class Journal:
    def __init__(self, store: Store, entity: str, lease: Lease, state: State, listener: Listener | None) -> None:
        self.store, self.entity, self.lease, self.state = store, entity, lease, state
        self.id = entity.partition("/")[2]
        self._listener = listener
        self._pending: list[Entry] = []
        self._keys = 0
        self._position = 0  # of the latest write to the run that this process knows
        self._charged = state.microdollars
        self._active_since = time.monotonic() - float(state.fields["active_seconds"])

    @classmethod
    async def open(cls, store: Store, entity: str, lease: Lease, setup: Setup, listener: Listener | None) -> Self:
        """Read the run. The lease is held already, so only orders can be added behind the reader."""
        return cls(store, entity, lease, await replay(store, entity, setup), listener)

    @property
    def active_seconds(self) -> float:
        return time.monotonic() - self._active_since

    def add(self, *entries: Entry) -> None:
        for entry in entries:
            self.state.apply(entry)
            self._pending.append(entry)

    async def declare(self, names: list[str], reserve_microdollars: int = 0) -> bool:
        """Commit the intent to start these. False if an order came first: decide again. Raises `OverBudget`."""
        intent: Json = {"in_flight": list(dict.fromkeys([*self.state.in_flight, *names]))}
        if reserve_microdollars:
            intent |= {"microdollars": self.state.microdollars + reserve_microdollars, "reserved": reserve_microdollars}
        return await self._commit(intent)

    async def commit(self) -> None:
        while not await self._commit({}):
            pass  # each round has taken in an order

    async def conclude(self, entry: Entry) -> bool:
        """Commit the entry that gives up the lease. False if an order came first: decide again."""
        return await self._commit({}, entry)

    async def await_order(self) -> None:
        """Return once someone else has written to the run, or a while has passed. Then call `read_orders`."""
        try:
            page = await self.store.events(after=self._position, entity=self.entity, wait=_WATCH_SECONDS)
            self._position = page.next
        except Unavailable:
            await asyncio.sleep(1)

    async def read_orders(self) -> Run:
        try:
            run = await read_run(self.store, self.id)
        except Gone as error:
            raise self._lost(f"cannot be written ({error})") from None
        if run.fields.get("lease") != self.lease.token:
            raise self._lost("was taken over")
        self.state.apply(Entry(None, {name: run.fields[name] for name in _ORDERED}))
        return run

    async def reload(self) -> None:
        """Forget what was added and not committed."""
        self.state, self._pending = await replay(self.store, self.entity, self.state.setup), []

    async def _commit(self, intent: Json, final: Entry | None = None) -> bool:
        extra, pending = dict(intent), [*self._pending, final] if final else self._pending
        if final is None and self.lease.seconds_to_renewal() <= 0:
            extra |= {**self.lease.renewed(), "active_seconds": round(self.active_seconds, 3)}
        if not (pending or extra):
            return True
        # Riding on an entry that is about to be written keeps a turn to two observations.
        *entries, last = pending or [Entry("intent" if intent else "renewed")]
        entries.append(Entry(last.kind, {**last.fields, **extra}, last.body, last.also))
        microdollars = extra.get("microdollars", self.state.microdollars)
        if not await self._write(entries, microdollars - self._charged, reserving="reserved" in intent):
            self.lease.expedite()
            return False
        self.state.apply(final or Entry(None, extra))
        self._pending, self._charged = [], microdollars
        if self._listener:
            for entry in entries:
                self._listener(replace(entry, run=self.id))
        return True

    async def _write(self, entries: list[Entry], microdollars: int, *, reserving: bool) -> bool:
        budget, writes = self.state.setup.budget, None
        give_up_at, pause = time.monotonic() + OUTAGE_SECONDS, 0.002
        while True:
            try:
                # After an outage the very same writes go again, so that their keys can tell if they were saved.
                if writes is None:
                    also = []
                    if budget and (microdollars or reserving):
                        also = await charge(self.store, budget, self.id, microdollars, reserving=reserving)
                    writes = self._as_writes(entries, also)
                self._position = (await self.store.write_all(writes))[-1].position
                return True
            except (ExpectationFailed, EntityDeleted, FieldPinned) as error:
                refused = error.details.get("entity")
                if isinstance(error, EntityDeleted) and (kept := _without_closing(entries, refused)) != entries:
                    entries, writes = kept, None
                    continue
                if budget is None or refused != budget:
                    run = await self.read_orders()
                    if not (run.repairs or isinstance(error, ExpectationFailed)):
                        raise self._lost(f"cannot be written ({error})") from None
                    with contextlib.suppress(ExpectationFailed):  # the next commit finds out again
                        await reassert(self.store, run)
                    return False
                writes = None  # another run charged the budget first
                if time.monotonic() >= give_up_at:
                    raise Unavailable(f"Too many runs are charging {budget} at once. Run fewer at a time.") from None
                pause = min(pause * 2, 0.1)
            except Unavailable:
                if time.monotonic() >= give_up_at:
                    raise
                pause = min(pause * 4, 2)
            await asyncio.sleep(pause * random.random())

    def _as_writes(self, entries: list[Entry], also: list[Json]) -> list[Json]:
        expect = {"fields": {"lease": self.lease.token, "orders": self.state.fields["orders"]}}
        writes: list[Json] = [
            {"entity": self.entity, "kind": entry.kind, "fields": entry.fields, "body": entry.body, "expect": expect}
            for entry in entries
        ]
        writes += [*(write for entry in entries for write in entry.also), *also]
        first, self._keys = self._keys, self._keys + len(writes)
        return [{**write, "idempotency_key": f"{self.lease.token}:{n}"} for n, write in enumerate(writes, first)]

    def _lost(self, cause: str) -> LeaseLost:
        return LeaseLost(f"{self.entity} {cause}, so this process has stopped executing it.")


def _without_closing(entries: list[Entry], deleted: object) -> list[Entry]:
    """A deleted checkpoint needs no closing: the run's own entry records how it ended."""
    return [
        replace(entry, also=[write for write in entry.also if (write["entity"], write["kind"]) != (deleted, "closed")])
        for entry in entries
    ]


async def read_setup(store: Store, entity: str) -> Setup:
    first = (await store.history(entity, limit=1)).items[0]
    try:
        return Setup.model_validate(first.body)
    except ValidationError:
        raise AgentMismatch(f"{entity} was not made by `substrate run start`. Start a run under another id.") from None


async def replay(store: Store, entity: str, setup: Setup) -> State:
    state = State(setup)
    async for page in contents(store, entity):
        for each in page:
            state.apply(each)
    return state
