"""The cascading stop: a stopped run's unfinished descendants are stopped too.

It keeps no record of its own. Whether a run must stop is read from its ancestors, so a cascade that a crash cut short
is finished by the next worker. It needs no slot, since the slots may be full of the very runs that must stop.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

from consumers.kit.paging import listed
from consumers.kit.retries import backoff
from harness import Run, Runs
from harness.queries import reopened_after, stopped_at
from substrate import Event, NotFound, Unavailable

_AT_ONCE = 32
_STOP_SECONDS = 5  # `Runs.stop` waits for the run to halt, but only its record matters here

log = logging.getLogger(__name__)

Step = Callable[[str], Awaitable[None]]


class Cascade:
    def __init__(self, runs: Runs) -> None:
        self._runs = runs
        self._pending: dict[tuple[Step, str], None] = {}
        self._tasks: dict[tuple[Step, str], asyncio.Task[None]] = {}

    def notice(self, event: Event) -> None:
        """Take in an event of a run."""
        if event.truncated or event.fields.get("stop") or event.fields.get("status") == "stopped":
            self._add(self._descend_if_stopped, event.entity_id)
        if "parent" in event.changed and (event.truncated or event.fields.get("parent")):
            self.check(event.entity_id)

    def check(self, id: str) -> None:
        """Stop this run soon, if an ancestor was stopped."""
        self._add(self._stop_if_due, id)

    async def cause(self, run: Run) -> Run | None:
        """The ancestor whose stop has yet to reach this run."""
        if run.finished or run.typed.stop or not run.local:
            return None
        line = [run]
        while isinstance(parent := line[-1].typed.parent, str) and all(each.id != parent for each in line):
            try:
                ancestor = await self._runs.get(parent)
            except NotFound:
                return None
            if (position := stopped_at(ancestor)) is not None:
                # If someone has reopened one of them since, that later decision stands.
                reopened = [await reopened_after(self._runs.store, each, position) for each in line]
                return None if any(reopened) else ancestor
            line.append(ancestor)
        return None

    async def close(self) -> None:
        self._pending.clear()
        tasks = list(self._tasks.values())
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _stop_if_due(self, id: str) -> None:
        if ancestor := await self.cause(await self._runs.get(id)):
            log.info("Stopping run %s, since %s was stopped", id, ancestor.id)
            try:
                async with asyncio.timeout(_STOP_SECONDS):
                    await self._runs.stop(id, reason=f"Its ancestor {ancestor.id} was stopped.")
            except TimeoutError:
                self.check(id)

    async def _descend_if_stopped(self, id: str) -> None:
        if stopped_at(await self._runs.get(id)) is None:
            return
        seen, parents = {id}, [id]
        while parents:
            # Finished children are walked too: theirs may still be at work.
            async for snapshot in listed(self._runs.store, "run", {"parent": parents.pop()}):
                child = Run.of(snapshot)
                if child.id not in seen:
                    seen.add(child.id)
                    parents.append(child.id)
                    self.check(child.id)  # even if it is listed as finished, which may be a peer's word

    def _add(self, step: Step, id: str) -> None:
        self._pending[step, id] = None
        self._fill()

    def _fill(self) -> None:
        while len(self._tasks) < _AT_ONCE and (job := next((j for j in self._pending if j not in self._tasks), None)):
            del self._pending[job]
            self._tasks[job] = asyncio.create_task(_persist(*job))
            self._tasks[job].add_done_callback(partial(self._done, job))

    def _done(self, job: tuple[Step, str], task: asyncio.Task[None]) -> None:
        del self._tasks[job]
        if not task.cancelled() and (error := task.exception()):
            log.error("A stop could not be passed on at run %s: %s", job[1], error)
        self._fill()


async def _persist(step: Step, id: str) -> None:
    waits = backoff(0.5)
    with suppress(NotFound):
        while True:
            try:
                return await step(id)
            except Unavailable:
                await asyncio.sleep(next(waits))  # the worker reports the outage
