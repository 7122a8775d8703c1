"""Delivers every subscription: in order, one request in flight, one attempt for each event.

Each subscription has a task and a connection of its own, so a receiver that hangs delays only itself. Progress is
saved for all of them together, a few times a second; after a crash, what was not yet saved is sent again. Of the
processes that share a database, one delivers and the others stand by. One that loses the lock stops at once.

An idle subscription waits on the feed, which wakes it only for an event within its scope and its owner's grants.
"""

import asyncio
import logging
import time
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing, asynccontextmanager, suppress
from functools import partial

from substrate import registry
from substrate.access.addresses import AddressGuard
from substrate.access.callers import Member
from substrate.access.events import Pages
from substrate.access.guarded import GuardedStore, Shared
from substrate.errors import SubstrateError, Unauthorized
from substrate.local import LocalStore
from substrate.model import times
from substrate.model.events import Event, EventPage
from substrate.model.limits import DEFAULT_PAGE
from substrate.model.principals import OPERATOR
from substrate.storage.clock import now_ms
from substrate.storage.database import Lock, Sql
from substrate.storage.tables import subscriptions
from substrate.storage.tables.subscriptions import Attempt, Target
from substrate.webhooks.sending import Sender, batches

TICK_SECONDS = 0.1  # how often progress is saved, and changed subscriptions are looked for
OUTAGE_SECONDS = 1.0
STOP_SECONDS = 1.0  # how long a request in flight may go on once the server stops
IDLE_SECONDS = 60.0  # how often an idle subscription moves its cursor past what did not concern it

logger = logging.getLogger(__name__)


@asynccontextmanager
async def delivering(store: LocalStore, addresses: AddressGuard | None = None) -> AsyncIterator[None]:
    """Deliver the store's webhooks for as long as the block runs."""
    deliverer = _Deliverer(Shared(store, addresses or AddressGuard()))
    task = asyncio.create_task(deliverer.run(), name="webhooks")
    try:
        yield
    finally:
        deliverer.stopping.set()
        await task


class _Deliverer:
    """Keeps one lane running for each stored subscription, and saves what the lanes have done."""

    def __init__(self, shared: Shared) -> None:
        self._shared, self._store = shared, shared.store
        self._lanes: dict[str, _Lane] = {}
        self._matched: int | None = None  # the count of changes at which the lanes last matched the subscriptions
        self.stopping = asyncio.Event()

    async def run(self) -> None:
        while not self.stopping.is_set():
            await self._rest(await _survive(self._deliver_if_free()))

    async def _deliver_if_free(self) -> None:
        if (lock := await asyncio.to_thread(self._store.engine.database.try_lock, "webhooks")) is None:
            return
        with lock:
            try:
                while lock.held and not self.stopping.is_set():
                    saved = await _survive(self._save())
                    await self._rest(await _survive(self._match(lock)) and saved)
            finally:
                await self._finish(lock)

    async def _rest(self, healthy: bool) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(TICK_SECONDS if healthy else OUTAGE_SECONDS):
                await self.stopping.wait()

    async def _match(self, lock: Lock) -> None:
        changes = await self._store.engine.peek(subscriptions.changes)
        if changes == self._matched:
            return
        epochs = await self._store.engine.read(subscriptions.epochs)
        for id, lane in list(self._lanes.items()):
            if id not in epochs:
                lane.stop(now=True)
            elif epochs[id] != lane.target.epoch:
                lane.stop()
            # A new lane starts from the saved progress, so the old one is kept until its progress is saved.
            if lane.task.done() and lane.progress == lane.saved:
                del self._lanes[id]
        for id in epochs.keys() - self._lanes.keys():
            if target := await self._store.engine.read(partial(subscriptions.target, id=id)):
                self._lanes[id] = _Lane(self._shared, target, lock)
        if not any(lane.stopped for lane in self._lanes.values()):
            self._matched = changes

    async def _save(self) -> None:
        unsaved = [
            (lane, lane.progress, list(lane.attempts)) for lane in self._lanes.values() if lane.progress != lane.saved
        ]

        def save(sql: Sql) -> None:
            for lane, progress, attempts in unsaved:
                subscriptions.save(sql, lane.target, progress, attempts)

        if unsaved:
            await self._store.engine.write(save)
        for lane, progress, _ in unsaved:
            lane.saved = progress
            while lane.attempts and lane.attempts[0].attempt <= progress.attempts:
                lane.attempts.popleft()

    async def _finish(self, lock: Lock) -> None:
        for now in (not lock.held, True):
            for lane in self._lanes.values():
                lane.stop(now=now)
            if self._lanes:
                await asyncio.wait([lane.task for lane in self._lanes.values()], timeout=STOP_SECONDS)
        if lock.held:
            await _survive(self._save())
        else:  # the node that took over may have saved later progress, which must not be overwritten
            logger.warning("This node has lost the lock for webhooks, and stands by.")
        self._lanes.clear()
        self._matched = None


class _Lane:
    """Sends one subscription's events, until its cursor is moved, it is removed or the server stops."""

    def __init__(self, shared: Shared, target: Target, lock: Lock) -> None:
        self._shared, self._store, self.target, self._lock = shared, shared.store, target, lock
        self.progress = self.saved = target.progress
        self.attempts: deque[Attempt] = deque(maxlen=subscriptions.KEPT_DELIVERIES)
        self.stopped = self._sending = self._failing = False
        self.task = asyncio.create_task(self._run(), name=f"webhook {target.id}")

    def stop(self, *, now: bool = False) -> None:
        """Send nothing more. Unless `now`, a request in flight may finish, so that the next cannot overtake it."""
        self.stopped = True
        if now or not self._sending:
            self.task.cancel()

    async def _run(self) -> None:
        while not self.stopped:
            if not await _survive(self._follow()):
                await asyncio.sleep(OUTAGE_SECONDS)

    async def _follow(self) -> None:
        target = self.target
        try:
            member = await self._member()
            owner = GuardedStore(self._shared, member) if member else None
            read = self._reader(member)
            addresses = self._shared.addresses if owner else None
            sender = Sender(target.url, target.secret, batched=target.max_batch > 1, addresses=addresses)
            async with aclosing(sender):
                while not self.stopped:
                    await self._send_page(await read(), sender, owner)
        except Unauthorized:
            self.stopped, self.progress = True, self.progress._replace(gone=True)
            logger.warning("Subscription %s ends, since its owner has expired or is revoked.", target.id)

    async def _member(self) -> Member | None:
        """The subscription's owner. None for the operator."""
        if self.target.owner == OPERATOR:
            return None
        if not (principal := await self._store.engine.read(partial(registry.principal, id=self.target.owner))):
            raise Unauthorized("There is no such principal.")
        return Member(principal)

    def _reader(self, member: Member | None) -> Callable[[], Awaitable[EventPage]]:
        """What waits for the next events that the owner may read."""
        scope, limit = self.target.scope, max(DEFAULT_PAGE, self.target.max_batch)
        if member is None:
            return lambda: self._store.feed.page(scope, self.progress.cursor, limit, IDLE_SECONDS)
        # Unlike a stream, this need not keep checking its owner: a revocation removes the subscription.
        pages, expires_at = Pages(self._store, member, recheck_seconds=IDLE_SECONDS), member.principal.expires_at

        def read() -> Awaitable[EventPage]:
            left = (times.to_ms(expires_at) - now_ms()) / 1000 if expires_at else IDLE_SECONDS
            return pages.next(scope, self.progress.cursor, limit, min(left, IDLE_SECONDS))

        return read

    async def _send_page(self, page: EventPage, sender: Sender, owner: GuardedStore | None) -> None:
        target = self.target
        # An unsubscribe or a seek changes the epoch. Checking it after the read keeps later events from being sent.
        if page.items and await self._store.engine.read(partial(subscriptions.epoch, id=target.id)) != target.epoch:
            self.stopped = True
        for batch in batches(page.items, self.progress.previous, target.max_batch):
            # With a slow receiver the page is old by now, and the owner may have been removed from a thread since.
            unseen = owner and not await owner.still_sees(batch)
            self.stopped |= not self._lock.held
            if unseen or self.stopped:
                return
            await self._attempt(sender, batch)
        self.progress = self.progress.passing(page.next)

    async def _attempt(self, sender: Sender, batch: list[Event]) -> None:
        attempted_at, started = time.time_ns() // 10**6, time.monotonic()
        self._sending = True
        try:
            status, error = await sender.send(batch)
        finally:
            self._sending = False
        attempt = Attempt(
            subscription=self.target.id,
            attempt=self.progress.attempts + 1,
            first_position=batch[0].position,
            last_position=batch[-1].position,
            events=len(batch),
            ok=int(error is None),
            status=status,
            error=error,
            duration_ms=round((time.monotonic() - started) * 1000),
            attempted_at=attempted_at,
        )
        self.attempts.append(attempt)
        self.progress = self.progress.after(attempt)
        if self.progress.gone:
            self.stopped = True
            logger.warning("Subscription %s ends, since its receiver answered 410.", self.target.id)
        elif error and not self._failing:
            logger.warning("Subscription %s is failing from position %d. %s", self.target.id, batch[0].position, error)
        self._failing = error is not None


async def _survive(step: Awaitable[None]) -> bool:
    """Whether the step went well. Delivery must outlive any fault, since nobody would notice that it had ended."""
    try:
        await step
    except SubstrateError as error:
        logger.warning("Webhooks are waiting for the storage. %s", error)
    except Exception:
        logger.exception("Webhook delivery failed unexpectedly, and will go on.")
    else:
        return True
    return False
