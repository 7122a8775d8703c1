"""The worker: executes queued runs, and takes over those whose lease has expired.

It lists the unfinished runs once and then only follows signals. Its timers are set to the expiry of each lease, so an
idle worker asks the store nothing. It saves no cursor: the snapshots say all that is left to do.
"""

import asyncio
import contextlib
import logging
from datetime import UTC, datetime

from harness import AgentMismatch, LeaseLost, Runs
from substrate import Event, Invalid, NotFound, Unavailable

RETRY_SECONDS = 5

log = logging.getLogger(__name__)


class Worker:
    def __init__(self, runs: Runs, *, concurrency: int = 4, drain_seconds: float = 25) -> None:
        if concurrency < 1 or not drain_seconds >= 0:
            raise Invalid("A worker needs a concurrency of 1 or more, and drain_seconds of 0 or more.")
        self._runs, self._concurrency, self._drain_seconds = runs, concurrency, drain_seconds
        self._ready: dict[str, None] = {}  # runs to look at, in order of arrival
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._busy: dict[str, asyncio.Task[None]] = {}
        self._stopping = False

    async def run(self, stop: asyncio.Event | None = None) -> None:
        """Work until `stop` is set, then drain. Fails at once if the agents or the model's key are missing."""
        agents = ", ".join(self._runs.agents)
        await self._runs.connect_model()
        log.info("Worker ready for %s, %d at a time", agents, self._concurrency)
        watching = asyncio.create_task(self._watch())
        stopped = asyncio.create_task((stop or asyncio.Event()).wait())
        try:
            await asyncio.wait([watching, stopped], return_when=asyncio.FIRST_COMPLETED)
            self._stopping = True
            self._runs.drain()
            if self._busy:
                log.info("Draining: up to %g s for the steps under way", self._drain_seconds)
                await asyncio.wait(self._busy.values(), timeout=self._drain_seconds)
            if watching.done():
                watching.result()
        finally:
            self._stopping = True
            tasks = [watching, stopped, *self._busy.values()]
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            for timer in self._timers.values():
                timer.cancel()

    async def _watch(self) -> None:
        store = self._runs.store
        while True:
            try:
                # The position comes first, so that nothing falls between the list and the signals.
                position = (await store.info()).position
                await self._list_unfinished()
                async with contextlib.aclosing(store.follow(after=position, types=["run"])) as events:
                    async for event in events:
                        self._notice(event)
            except Unavailable as error:
                log.warning("The store is away; trying again in %d s: %s", RETRY_SECONDS, error)
            await asyncio.sleep(RETRY_SECONDS)

    async def _list_unfinished(self) -> None:
        where, after = {"status": {"$in": ["queued", "running"]}}, None
        while True:
            page = await self._runs.store.list("run", where=where, order="$updated", after=after)
            for snapshot in page.items:
                self._look_at(snapshot.entity.partition("/")[2])
            if (after := page.next) is None:
                return

    def _notice(self, event: Event) -> None:
        if expiry := event.fields.get("lease_expires_at"):
            with contextlib.suppress(TypeError, ValueError):
                self._look_in(event.entity_id, _seconds_until(datetime.fromisoformat(expiry)))
                return
        if "status" in event.changed or event.op != "observe":
            self._look_at(event.entity_id)

    def _look_in(self, id: str, seconds: float) -> None:
        self._cancel_timer(id)
        self._timers[id] = asyncio.get_running_loop().call_later(seconds, self._look_at, id)

    def _look_at(self, id: str) -> None:
        self._cancel_timer(id)
        self._ready[id] = None
        self._fill_slots()

    def _cancel_timer(self, id: str) -> None:
        if timer := self._timers.pop(id, None):
            timer.cancel()

    def _fill_slots(self) -> None:
        while not self._stopping and len(self._busy) < self._concurrency:
            id = next((id for id in self._ready if id not in self._busy), None)
            if id is None:
                return
            del self._ready[id]
            self._busy[id] = asyncio.create_task(self._attend(id))

    async def _attend(self, id: str) -> None:
        try:
            await self._execute_if_due(id)
        except NotFound:
            pass
        except (AgentMismatch, LeaseLost) as error:
            log.warning("%s", error)
        except Exception as error:
            log.error("Run %s was interrupted: %s", id, error, exc_info=not isinstance(error, Unavailable))
            self._look_in(id, RETRY_SECONDS)
        finally:
            del self._busy[id]
            self._fill_slots()

    async def _execute_if_due(self, id: str) -> None:
        run = await self._runs.get(id)
        if run.available_at is None:
            return
        if (seconds := _seconds_until(run.available_at)) > 0:
            self._look_in(id, seconds)
            return
        log.info("Run %s %s", id, "is queued" if run.status == "queued" else "has an expired lease")
        # If another worker is first, its write is the signal that sets the next timer.
        if halted := await self._runs.pick_up(run):
            log.info("Run %s: %s (%s) at turn %s", id, halted.status, halted.reason, halted.fields["turns"])


def _seconds_until(moment: datetime) -> float:
    return (moment - datetime.now(UTC)).total_seconds()
