"""A run's log under a lease. Each commit is fenced: once another process has the run, nothing more is written.

Entries are folded as they are added and written together by `commit`, which the loop calls before it acts or waits.
Whoever changes a run's course from outside must change its `lease` too, or the holder will not notice.
"""

import asyncio
import secrets
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Self

from pydantic import ValidationError

from harness.errors import AgentMismatch, LeaseLost
from harness.model import Json
from harness.setup import Setup
from harness.state import Entry, State
from harness.status import Run
from substrate import EntityDeleted, ExpectationFailed, FieldPinned, Store, Unavailable

RENEWALS_A_LEASE = 3
OUTAGE_SECONDS = 60  # how long an outcome is held while the store is away
_PAGE = 1000

Listener = Callable[[Entry], None]


class Lease:
    """The right to execute one run. Its token is new at each acquisition."""

    def __init__(self, seconds: float) -> None:
        self.token, self.seconds = secrets.token_hex(6), seconds
        self._renew_at = 0.0

    def taken(self) -> Json:
        return {"status": "running", "reason": None, "detail": None, "lease": self.token, **self.renewed()}

    def renewed(self) -> Json:
        self._renew_at = time.monotonic() + self.seconds / RENEWALS_A_LEASE
        expiry = datetime.now(UTC) + timedelta(seconds=self.seconds)
        return {"lease_expires_at": expiry.isoformat(timespec="milliseconds").replace("+00:00", "Z")}

    def seconds_to_renewal(self) -> float:
        return self._renew_at - time.monotonic()

    async def acquire(self, store: Store, run: Run, *, force: bool) -> bool:
        """Take the run if it is still as seen. Without `force`, a renewal meanwhile also keeps it with its holder."""
        seen = ("status", "lease") if force else ("status", "lease", "lease_expires_at")
        try:
            await store.observe(
                run.entity,
                self.taken(),
                kind="taken_over" if run.status == "running" else "taken",
                expect={"fields": {name: run.fields.get(name) for name in seen}},
            )
        except ExpectationFailed:
            return False
        return True


class Journal:
    def __init__(self, store: Store, entity: str, lease: Lease, state: State, listener: Listener | None) -> None:
        self.store, self.entity, self.lease, self.state = store, entity, lease, state
        self._listener = listener
        self._pending: list[Entry] = []
        self._written = 0
        self._active_since = time.monotonic() - float(state.fields["active_seconds"])

    @classmethod
    async def open(cls, store: Store, entity: str, lease: Lease, setup: Setup, listener: Listener | None) -> Self:
        """Read the run. The lease is held already, so nothing can be added behind the reader."""
        return cls(store, entity, lease, await replay(store, entity, setup), listener)

    @property
    def active_seconds(self) -> float:
        return time.monotonic() - self._active_since

    def add(self, entry: Entry) -> None:
        self.state.apply(entry)
        self._pending.append(entry)

    def intend(self, names: list[str]) -> None:
        """Put these in flight. There is always something to commit then, so the fence is checked before they start."""
        self._set("intent", {"in_flight": list(dict.fromkeys([*self.state.in_flight, *names]))})

    async def commit(self) -> None:
        if self.state.fields["lease"] is not None and self.lease.seconds_to_renewal() <= 0:
            self._set("renewed", {**self.lease.renewed(), "active_seconds": round(self.active_seconds, 3)})
        entries, self._pending = self._pending, []
        if entries:
            await self._write([self._as_write(entry) for entry in entries])
        if self._listener:
            for entry in entries:
                self._listener(entry)

    async def reload(self) -> None:
        """Forget what was added and not committed."""
        self.state, self._pending = await replay(self.store, self.entity, self.state.setup), []

    def _set(self, kind: str, fields: Json) -> None:
        # Riding on an entry that is about to be written keeps a turn to two observations.
        if self._pending:
            self._pending[-1].fields.update(fields)
            self.state.apply(Entry(None, fields))
        else:
            self.add(Entry(kind, fields))

    def _as_write(self, entry: Entry) -> Json:
        self._written += 1
        return {
            "entity": self.entity,
            "kind": entry.kind,
            "fields": entry.fields,
            "body": entry.body,
            "expect": {"fields": {"lease": self.lease.token}},
            "idempotency_key": f"{self.lease.token}:{self._written}",
        }

    async def _write(self, writes: list[Json]) -> None:
        give_up_at, pause = time.monotonic() + OUTAGE_SECONDS, 0.05
        while True:
            try:
                await self.store.write_all(writes)
                return
            except (ExpectationFailed, EntityDeleted, FieldPinned) as error:
                cause = "was taken over" if isinstance(error, ExpectationFailed) else f"cannot be written ({error})"
                raise LeaseLost(f"{self.entity} {cause}, so this process has stopped executing it.") from None
            except Unavailable:
                if time.monotonic() >= give_up_at:
                    raise
            await asyncio.sleep(pause)
            pause = min(pause * 2, 2)


async def read_setup(store: Store, entity: str) -> Setup:
    first = (await store.history(entity, limit=1)).items[0]
    try:
        return Setup.model_validate(first.body)
    except ValidationError:
        raise AgentMismatch(f"{entity} was not made by `substrate run start`. Start a run under another id.") from None


async def replay(store: Store, entity: str, setup: Setup) -> State:
    state, after = State(setup), 0
    while after is not None:
        page = await store.history(entity, after=after, limit=_PAGE)
        for observation in page.items:
            if observation.writer.origin is None:  # another instance has no say in a run
                state.apply(Entry(observation.kind, observation.fields, observation.body))
        after = page.next
    return state
