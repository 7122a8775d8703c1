"""The consumer kit: every event of a scope is handled in order and at least once, or else parked where it can be seen.

The cursor passes an event only after that. Signals merely make it prompt: the log is paged at the start, on a gap and
after a silence, so a lost signal delays an event and never loses it.
"""

import asyncio
import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import aclosing, suppress

from consumers.kit.parking import PARKED, Parking
from consumers.kit.retries import Halt, NotAccepted, TryLater, backoff, logger, patiently, wait_after
from consumers.kit.tasks import together
from substrate import CursorAhead, Event, Invalid, Snapshot, Store, SubstrateError, Unavailable

SILENCE_SECONDS = 30.0
SAVE_SECONDS = 0.1  # the least time between two saves of the cursor
_PARTING_SECONDS = 2.0  # for each last call to the store, which may be down


class Consumer:
    """Calls `handle(event)` for each event in a scope, and saves its place in the store under `name`.

    With no saved cursor it starts after position `after`, or from now if that is None. An event whose handler raises
    is tried `attempts` times, with waits that double from `backoff_seconds`, and is then parked.
    """

    def __init__(
        self,
        store: Store,
        name: str,
        handle: Callable[[Event], Awaitable[object] | None],
        *,
        types: Sequence[str] | None = None,
        entity: str | None = None,
        after: int | None = 0,
        attempts: int = 5,
        backoff_seconds: float = 0.5,
    ) -> None:
        if not isinstance(name, str) or not name.isprintable() or not name:
            raise Invalid(f"A consumer's name is {name!r:.80}. Give a line of text, such as 'triage'.")
        if not callable(handle):
            raise Invalid("handle is not a function. Pass the function itself, without calling it.")
        if inspect.isgeneratorfunction(handle) or inspect.isasyncgenfunction(handle):
            raise Invalid("handle is a generator, so calling it would run none of its code. Remove its yield.")
        if not (
            isinstance(attempts, int)
            and attempts > 0
            and isinstance(backoff_seconds, int | float)
            and backoff_seconds > 0
        ):
            raise Invalid("attempts must be a whole number from 1, and backoff_seconds a number above 0.")
        self._store, self._name, self._handle = store, name, handle
        self._types, self._entity, self._after = types, entity, after
        self._attempts, self._backoff_seconds = attempts, backoff_seconds
        self._parking = Parking(store, name)
        self._position = 0
        self._saved: int | None = None
        self._running = False
        self._moved = asyncio.Event()
        self._one_at_a_time = asyncio.Lock()

    async def run(self, *, listen: str | None = None, url: str | None = None) -> None:
        """Handle events until cancelled, waiting out any outage of the store.

        With `listen` (`host:port`) events arrive by webhook; `url` is how the server reaches that port, if it differs.
        """
        if url is not None and listen is None:
            raise Invalid("url is where the server reaches listen. Give listen too.")
        if self._running:
            raise Invalid(f"The consumer {self._name!r} is running already. Call run() once.")
        self._running = True
        try:
            await patiently(self._find_place)
            try:
                await together(self._keep_saving(), self._by_webhook(listen, url) if listen else self._by_stream())
            finally:
                await in_parting(self._save())
        finally:
            self._running = False

    def parked(self) -> AsyncIterator[Snapshot]:
        """The records of this consumer's parked events, oldest first."""
        return self._parking.records()

    async def retry_parked(self) -> int:
        """Give each parked event a new round of attempts. Returns how many were handled."""
        handled = 0
        async for record in self.parked():
            if (event := await self._parking.event(record)) is None:
                logger.warning("%s names no event of this store, and stays parked.", record.entity)
            elif await self._handle_or_park(event):
                await self._parking.release(event)
                handled += 1
        return handled

    # Following

    async def _by_stream(self) -> None:
        while True:
            await patiently(self._stream_until_silent)

    async def _stream_until_silent(self) -> None:
        await self._catch_up()
        async with aclosing(self._store.follow(after=self._position, types=self._types, entity=self._entity)) as events:
            while event := await _unless_silent(anext(events, None)):
                await self._take(event)

    async def _by_webhook(self, listen: str, url: str | None) -> None:
        # Imported here so that a consumer on a stream does not load a web server.
        from consumers.kit.listener import Inbox, listening
        from consumers.kit.webhook import OwnSubscription

        inbox = Inbox()
        async with listening(inbox, listen) as own_url:
            subscription = OwnSubscription(self._store, self._name, inbox, url or own_url, self._types, self._entity)
            try:
                await patiently(subscription.open)
                await together(subscription.watch(), self._take_deliveries(inbox.take))
            finally:
                await in_parting(subscription.close())

    async def _take_deliveries(self, delivered: Callable[[], Awaitable[Event]]) -> None:
        while True:
            await patiently(self._catch_up)
            while event := await _unless_silent(delivered()):
                if event.previousposition is None or int(event.previousposition) > self._position:
                    break
                await self._take(event)

    async def _catch_up(self) -> None:
        while True:
            page = await self._store.events(after=self._position, types=self._types, entity=self._entity)
            for event in page.items:
                await self._take(event)
            self._advance(page.next)
            if not page.items:
                return

    # Handling

    async def _take(self, event: Event) -> None:
        if event.position <= self._position:
            return
        # Parking writes an event. A consumer of everything that saw those could fail on them, and so on for ever.
        if event.entity_type != PARKED or self._types or self._entity:
            await self._handle_or_park(event)
        self._advance(event.position)
        await asyncio.sleep(0)  # a handler that never waits would put off saving and cancellation for a whole page

    async def _handle_or_park(self, event: Event) -> bool:
        waits, failures = backoff(self._backoff_seconds), 0
        async with self._one_at_a_time:
            while (error := await self._try(event)) is not None:
                reason = f"{type(error).__name__}: {error}"
                failures += not isinstance(error, TryLater | Unavailable)
                if failures == self._attempts:
                    # A parking record is listed already, and parking that too could go on for ever.
                    listed = event.entity_type == PARKED
                    record = event.entity if listed else await self._parking.park(event, reason, failures)
                    trace = None if isinstance(error, NotAccepted) else error
                    logger.error("Gave up on event %d: see %s. %s", event.position, record, reason, exc_info=trace)
                    return False
                seconds = wait_after(error, next(waits))
                logger.warning("%s tries event %d again in %.1f s. %s", self._name, event.position, seconds, reason)
                await asyncio.sleep(seconds)
        return True

    async def _try(self, event: Event) -> BaseException | None:
        try:
            if inspect.isawaitable(result := self._handle(event)):
                await result
        except Halt:
            raise
        except (Exception, asyncio.CancelledError) as error:
            # A handler may turn our cancellation into an error, or let one of its own tasks' escape.
            if (task := asyncio.current_task()) and task.cancelling():
                raise asyncio.CancelledError from error
            return error
        return None

    # The cursor

    async def _find_place(self) -> None:
        self._saved = await self._store.cursor(self._name)
        start = self._after if self._saved is None else self._saved
        self._position = (await self._store.info()).position if start is None else start
        try:
            # A scope or a position that the store refuses must not leave a cursor behind.
            await self._store.events(after=self._position, types=self._types, entity=self._entity, limit=1)
        except CursorAhead as error:
            raise CursorAhead(f"The consumer {self._name!r} cannot start. {error}", **error.details) from None
        await self._save()

    def _advance(self, position: int) -> None:
        if position > self._position:
            self._position = position
            self._moved.set()

    async def _keep_saving(self) -> None:
        while True:
            await self._moved.wait()
            self._moved.clear()
            await patiently(self._save)
            await asyncio.sleep(SAVE_SECONDS)

    async def _save(self) -> None:
        if (position := self._position) != self._saved:
            await self._store.save_cursor(self._name, position)
            self._saved = position


async def _unless_silent(arrival: Awaitable[Event | None]) -> Event | None:
    with suppress(TimeoutError):
        async with asyncio.timeout(SILENCE_SECONDS):
            return await arrival
    return None


async def in_parting(step: Awaitable[None]) -> None:
    """Tidy up if the store allows. If not, the next start repeats a few events and removes the subscription."""
    try:
        async with asyncio.timeout(_PARTING_SECONDS):
            await step
    except (SubstrateError, TimeoutError) as error:
        logger.warning("Could not tidy up before stopping. %s", error)
