"""Group commit: waiting requests share a transaction, and nobody is answered before it is on disk.

One thread makes every commit, so the event loop never waits for a lock or for the disk to sync.
"""

import asyncio
import queue
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple, cast

from substrate.errors import NotOpen, SubstrateError
from substrate.storage.commit.append import Append
from substrate.storage.commit.groups import Groups, ScrubThrough, Work
from substrate.storage.commit.turns import Turns, weight_of


class _Job(NamedTuple):
    work: Work | ScrubThrough
    done: asyncio.Future[Any]
    caller: str | None


class Writer:
    def __init__(self, groups: Groups, loop: asyncio.AbstractEventLoop) -> None:
        self._groups, self._loop = groups, loop
        self.on_append: Callable[[], None] = lambda: None
        self.erases = 0  # how many requests to erase have been answered, for whoever keeps content in memory
        self._stopped = False
        self._jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self._turns = Turns[_Job]()  # the jobs that the thread has taken from the queue, and not yet begun
        self._committed: tuple[list[_Job], list[Any]] | None = None  # the thread's last group, until reported
        self._thread = threading.Thread(target=self._run, name="substrate-write", daemon=True)
        self._thread.start()

    # On the loop

    def submit(self, work: Work | ScrubThrough, caller: str | None = None) -> asyncio.Future[Any]:
        """A caller's jobs are committed in order. The caller of an `Append` is its writer."""
        if self._stopped:
            raise NotOpen
        job = _Job(work, self._loop.create_future(), work.writer.id if isinstance(work, Append) else caller)
        self._jobs.put(job)
        return job.done

    def stop(self) -> None:
        """Tell the thread to end once it has committed every submitted job. `join` waits for that."""
        self._stopped = True
        self._jobs.put(None)

    def join(self) -> None:
        self._thread.join()

    def _answer(self, group: list[_Job], outcomes: list[Any]) -> None:
        appended = False
        for (work, done, _), outcome in zip(group, outcomes, strict=True):
            if isinstance(work, Append):
                appended = True
                self.erases += work.erases
            if not done.done():
                done.set_exception(outcome) if isinstance(outcome, Exception) else done.set_result(outcome)
        if appended:
            self.on_append()

    # On the thread

    def _run(self) -> None:
        with suppress(SubstrateError):  # a process may have died between an erasure and its scrub
            self._groups.scrub_if_owed()
        while group := self._next_group():
            if isinstance(first := group[0].work, ScrubThrough):
                self._report()
                self._committed = group, [self._scrub(first)]
            else:
                # Under load, the previous group is reported once this one is staged. The loop then sends its replies
                # while this thread waits for the disk, instead of competing with it for the interpreter.
                # That gives about 10% more writes over HTTP, measured as in `postgres/session.py` but over 20 pairs.
                works = cast(list[Work], [job.work for job in group])
                outcomes = self._groups.commit_at_once(works, self._report) if self._committed else None
                self._report()
                self._committed = group, outcomes or self._groups.commit(works)
            if self._jobs.empty() and not self._turns:
                self._report()
        self._report()

    def _next_group(self) -> list[_Job]:
        """Empty once the writer is stopped and every job is done."""
        while not self._turns or not self._jobs.empty():
            if not (job := self._jobs.get()):
                self._jobs.put(None)
                break
            self._turns.add(job, job.caller, weight_of(job.work))
        return self._turns.take()

    def _scrub(self, request: ScrubThrough) -> Exception | None:
        try:
            self._groups.scrub(request)
        except Exception as error:  # The thread must outlive any fault, or every later write would hang.
            return error
        return None

    def _report(self) -> None:
        committed, self._committed = self._committed, None
        if committed:
            with suppress(RuntimeError):  # the loop was closed with the store still open, so nobody waits
                self._loop.call_soon_threadsafe(self._answer, *committed)
