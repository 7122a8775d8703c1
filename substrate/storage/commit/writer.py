"""Group commit: whatever is waiting goes in one transaction, in order, and nobody is answered before it is on disk.

One thread makes every commit, so the event loop never waits for a lock or for the disk to sync.
"""

import asyncio
import queue
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from substrate.errors import SubstrateError
from substrate.storage.commit.append import Append
from substrate.storage.commit.groups import Groups, Work

_GROUP_REQUESTS = 256


class _Job(NamedTuple):
    work: Work
    done: asyncio.Future[Any]


class Writer:
    def __init__(self, groups: Groups, loop: asyncio.AbstractEventLoop) -> None:
        self._groups, self._loop = groups, loop
        self.on_append: Callable[[], None] = lambda: None
        self._jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self._committed: tuple[list[_Job], list[Any]] | None = None  # the thread's last group, until reported
        self._thread = threading.Thread(target=self._run, name="substrate-write", daemon=True)
        self._thread.start()

    # On the loop

    def submit(self, work: Work) -> asyncio.Future[Any]:
        job = _Job(work, self._loop.create_future())
        self._jobs.put(job)
        return job.done

    def stop(self) -> None:
        """Tell the thread to end once it has committed every submitted job. `join` waits for that."""
        self._jobs.put(None)

    def join(self) -> None:
        self._thread.join()

    def _answer(self, group: list[_Job], outcomes: list[Any]) -> None:
        appended = False
        for (work, done), outcome in zip(group, outcomes, strict=True):
            appended = appended or isinstance(work, Append)
            if not done.done():
                done.set_exception(outcome) if isinstance(outcome, Exception) else done.set_result(outcome)
        if appended:
            self.on_append()

    # On the thread

    def _run(self) -> None:
        with suppress(SubstrateError):  # a process may have died between an erasure and its scrub
            self._groups.scrub()
        while group := self._next_group():
            # Under load, the previous group is reported once this one is staged. The loop then sends its replies
            # while this thread waits for the disk, instead of competing with it for the interpreter.
            # That gives about 10% more writes over HTTP, measured as in `postgres/session.py` but over 20 pairs.
            works = [job.work for job in group]
            outcomes = self._groups.commit_at_once(works, self._report) if self._committed else None
            self._report()
            self._committed = group, outcomes or self._groups.commit(works)
            if self._jobs.empty():
                self._report()
        self._report()

    def _next_group(self) -> list[_Job]:
        group: list[_Job] = []
        while not group or (len(group) < _GROUP_REQUESTS and not self._jobs.empty()):
            if not (job := self._jobs.get()):
                self._jobs.put(None)
                break
            group.append(job)
        return group

    def _report(self) -> None:
        committed, self._committed = self._committed, None
        if committed:
            with suppress(RuntimeError):  # the loop was closed with the store still open, so nobody waits
                self._loop.call_soon_threadsafe(self._answer, *committed)
