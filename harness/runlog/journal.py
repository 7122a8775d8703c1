"""Writing a run under a lease. Each commit is fenced: once another process has the run, nothing more is written.

Records are folded as they are added and written together by `commit`, which the loop calls before it acts or waits.
A commit also expects the run's count of orders, and moves the budget by what the run's own cost has moved.
"""

import asyncio
import copy
import time
from collections.abc import Callable

from harness.errors import LeaseLost
from harness.record.base import Entry, Record
from harness.record.fields import RunFields
from harness.record.kinds.lifecycle import Intent, Renewed
from harness.record.state import State
from harness.runlog.budget import charge
from harness.runlog.lease import Lease
from harness.runlog.log import RunLog
from harness.runlog.run import Run
from substrate import EntityDeleted, ExpectationFailed, FieldPinned, Gone, Unavailable
from substrate.backoff import delays

OUTAGE_SECONDS = 60  # how long an outcome is held while the store is away
_WATCH_SECONDS = 30

Listener = Callable[[Entry], None]


class Journal:
    def __init__(self, log: RunLog, lease: Lease, state: State, listener: Listener | None) -> None:
        """Replay `state` only once the lease is held, since after that nobody can add anything but orders."""
        self.log = log
        self.lease = lease
        self.state = state
        self._listener = listener
        self._pending: list[Record] = []
        self._keys_used = 0
        self._position = 0  # of the latest write to the run that this process knows
        self._charged = state.fields.microdollars
        self._active_since = time.monotonic() - state.fields.active_seconds

    @property
    def active_seconds(self) -> float:
        return time.monotonic() - self._active_since

    def add(self, *records: Record) -> None:
        for record in records:
            record.apply(self.state)
            self._pending.append(record)

    async def declare(self, names: list[str], reserve_microdollars: int = 0) -> bool:
        """Commit the intent to start these. False if an order came first: decide again. Raises `OverBudget`."""
        fields = self.state.fields
        intent = RunFields(in_flight=list(dict.fromkeys([*fields.in_flight, *names])))
        if reserve_microdollars:
            intent.microdollars = fields.microdollars + reserve_microdollars
            intent.reserved = reserve_microdollars
        return await self._commit(intent)

    async def commit(self) -> None:
        while not await self._commit(RunFields()):
            pass  # each round has taken in an order

    async def conclude(self, halted: Record) -> bool:
        """Commit the record that gives up the lease. False if an order came first: decide again."""
        if saved := await self._save([*self._pending, halted], self.state.fields.microdollars):
            halted.apply(self.state)
        return saved

    async def await_order(self) -> None:
        """Return once someone else has written to the run, or a while has passed. Then call `read_orders`."""
        try:
            page = await self.log.store.events(after=self._position, entity=self.log.entity, wait=_WATCH_SECONDS)
            self._position = page.next
        except Unavailable:
            await asyncio.sleep(1)

    async def read_orders(self) -> Run:
        try:
            run = await self.log.get()
        except Gone as error:
            raise self._lost(f"cannot be written ({error})") from None
        stored = run.typed
        if stored.lease != self.lease.token:
            raise self._lost("was taken over")
        self.state.update(RunFields(orders=stored.orders, stop=stored.stop, limits=stored.limits))
        return run

    async def reload(self) -> None:
        """Forget what was added and not committed."""
        self.state = await self.log.replay()
        self._pending = []

    async def _commit(self, intent: RunFields) -> bool:
        extra = intent
        if self.lease.seconds_to_renewal() <= 0:
            extra = intent | self.lease.renewed() | RunFields(active_seconds=round(self.active_seconds, 3))
        if not (self._pending or extra):
            return True
        # The last record carries the intent and the renewal, which keeps a turn to two observations.
        *earlier, last = self._pending or [Intent() if intent else Renewed()]
        microdollars = intent.microdollars if intent.reserved else self.state.fields.microdollars
        if saved := await self._save([*earlier, last.setting(extra)], microdollars, reserving=bool(intent.reserved)):
            self.state.update(extra)
        return saved

    async def _save(self, records: list[Record], microdollars: int, *, reserving: bool = False) -> bool:
        if not await self._write(records, microdollars - self._charged, reserving=reserving):
            self.lease.expedite()
            return False
        self._pending = []
        self._charged = microdollars
        if self._listener:
            for record in records:
                self._listener(Entry.of(self.log.id, record))
        return True

    async def _write(self, records: list[Record], microdollars: int, *, reserving: bool) -> bool:
        budget = self.state.setup.budget
        fence = RunFields(lease=self.lease.token, orders=self.state.fields.orders)
        give_up_at = time.monotonic() + OUTAGE_SECONDS
        outage, contention = delays(0.008, 2, jitter=1), delays(0.004, 0.1, jitter=1)
        attempt: list[Record] | None = None
        while True:
            try:
                # After an outage the very same writes go again, so that their keys can tell if they were saved.
                if attempt is None:
                    attempt = await self._with_charge(records, microdollars, reserving=reserving)
                    keys = self.lease.token, self._keys_used
                    self._keys_used += sum(1 + len(record.also) for record in attempt)
                self._position = await self.log.append_as_holder(attempt, fence, keys)
                return True
            except Unavailable:
                if time.monotonic() >= give_up_at:
                    raise
                await asyncio.sleep(next(outage))
            except (ExpectationFailed, EntityDeleted, FieldPinned) as error:
                attempt = None
                refused = error.details.get("entity")
                if isinstance(error, EntityDeleted) and (kept := _without_closing(records, refused)) != records:
                    records = kept
                elif budget and refused == budget:  # another run charged it first
                    if time.monotonic() >= give_up_at:
                        raise Unavailable(
                            f"Too many runs are charging {budget} at once. Run fewer at a time."
                        ) from None
                    await asyncio.sleep(next(contention))
                elif await self.log.recover(await self.read_orders()) or isinstance(error, ExpectationFailed):
                    return False
                else:
                    raise self._lost(f"cannot be written ({error})") from None

    async def _with_charge(self, records: list[Record], microdollars: int, *, reserving: bool) -> list[Record]:
        if not (budget := self.state.setup.budget) or not (microdollars or reserving):
            return records
        charged = await charge(self.log.store, budget, self.log.id, microdollars, reserving=reserving)
        return [*records[:-1], records[-1].setting(RunFields(), charged)]

    def _lost(self, cause: str) -> LeaseLost:
        return LeaseLost(f"{self.log.entity} {cause}, so this process has stopped executing it.")


def _without_closing(records: list[Record], deleted: object) -> list[Record]:
    """A deleted checkpoint needs no closing: the run's own record says how it ended."""
    kept = list(map(copy.copy, records))
    for record in kept:
        if record.also:
            record.also = [write for write in record.also if (write["entity"], write["kind"]) != (deleted, "closed")]
    return kept
