"""Where the event loop meets the database: reads on a small pool of threads, and writes by group commit.

Whatever is waiting is committed in one transaction. Nobody is answered or signalled before that is on disk, and a
refused request does not disturb the others in its group. One writer thread does this, unless the group is small and a
local file can take it at once: changing threads would then cost about as much as the commit.
"""

import asyncio
import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

from substrate.errors import NotOpen, SubstrateError, TooLarge, Unavailable
from substrate.model.limits import StoreLimits
from substrate.model.records import Receipt
from substrate.storage import erasure, origins, snapshots
from substrate.storage.append import Append, Batch
from substrate.storage.database import Corrupt, Database, Sql, WouldWait, savepoint
from substrate.storage.gathering import Gathering

T = TypeVar("T")

_READ_THREADS = 4
_GROUP_REQUESTS = 256
_SMALL_WRITES, _SMALL_BYTES = 64, 256 * 2**10
_QUEUED_REQUESTS = 4096  # further writers wait their turn


class _Job(NamedTuple):
    work: Append | Callable[[Sql], Any]
    done: asyncio.Future[Any]


def now_ms() -> int:
    return time.time_ns() // 1_000_000


class Engine:
    """Belongs to the event loop that opened it."""

    def __init__(self, database: Database, limits: StoreLimits, loop: asyncio.AbstractEventLoop) -> None:
        self.database, self.limits, self._loop = database, limits, loop
        self.origin = _current_origin(database)
        self.on_append: Callable[[], None] = lambda: None
        self.on_commit: Callable[[int, float], None] | None = None  # observations and seconds; on any thread
        self._recent = snapshots.Recent()
        self.gathered = Gathering(self.peek)
        self._closed = False
        self._room = asyncio.Semaphore(_QUEUED_REQUESTS)
        self._arrived: list[_Job] = []  # in this round of the loop, while the thread had nothing to do
        self._handed_over = 0
        self._jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self._readers = ThreadPoolExecutor(_READ_THREADS, thread_name_prefix="substrate-read")
        self._writer = threading.Thread(target=self._commit_groups, name="substrate-write", daemon=True)
        self._writer.start()

    async def read(self, work: Callable[[Sql], T]) -> T:
        """Run `work` on one consistent view."""
        self._check_open()
        return await self._loop.run_in_executor(self._readers, self._read, work)

    async def peek(self, work: Callable[[Sql], T]) -> T:
        """Like `read`, for a few look-ups by key. In a local file those take less time than changing threads does."""
        await asyncio.sleep(0)  # a caller that loops must still let others run
        self._check_open()
        try:
            return self._read(work, at_once=True)
        except WouldWait:
            pass
        return await self.read(work)

    async def write(self, work: Callable[[Sql], T]) -> T:
        """Run `work`, which changes something other than the log, in the next commit."""
        result: T = await self._submit(work)
        return result

    async def append(self, request: Append) -> list[Receipt]:
        receipts: list[Receipt] = await self._submit(request)
        return receipts

    async def close(self) -> None:
        """Finish what is queued, then let go of the database."""
        if not self._closed:
            self._closed = True
            self._hand_over(self._take_arrived())
            self._jobs.put(None)
            await asyncio.to_thread(self._finish)

    def _finish(self) -> None:
        self._writer.join()
        self._readers.shutdown()
        self.database.close()

    def _check_open(self) -> None:
        if self._closed:
            raise NotOpen

    def _read(self, work: Callable[[Sql], T], *, at_once: bool = False) -> T:
        try:
            with self.database.read(at_once=at_once) as sql:
                return work(sql)
        except ValueError as error:
            raise _undecodable(error) from error

    async def _submit(self, work: Append | Callable[[Sql], Any]) -> Any:
        async with self._room:
            self._check_open()
            job = _Job(work, self._loop.create_future())
            if self._handed_over:
                self._hand_over([job])
            else:
                if not self._arrived:
                    self._loop.call_soon(self._commit_arrived)
                self._arrived.append(job)
            return await job.done

    def _take_arrived(self) -> list[_Job]:
        group, self._arrived = self._arrived, []
        return group

    def _hand_over(self, jobs: list[_Job]) -> None:
        self._handed_over += len(jobs)
        for job in jobs:
            self._jobs.put(job)

    def _commit_arrived(self) -> None:
        group = self._take_arrived()
        if group and _is_small(group):
            try:
                return self._answer(group, self._commit(group, at_once=True))
            except WouldWait:
                pass
        return self._hand_over(group)

    def _commit_groups(self) -> None:
        with suppress(SubstrateError):  # a process may have died between an erasure and its scrub
            self._scrub()
        while first := self._jobs.get():
            group = [first]
            while len(group) < _GROUP_REQUESTS and not self._jobs.empty():
                if not (job := self._jobs.get()):
                    self._jobs.put(None)
                    break
                group.append(job)
            outcomes = self._commit(group)
            self._scrub_for(group, outcomes)
            with suppress(RuntimeError):  # the loop was closed with the store still open, so nobody waits
                self._loop.call_soon_threadsafe(self._take_back, group, outcomes)

    def _take_back(self, group: list[_Job], outcomes: list[Any]) -> None:
        self._handed_over -= len(group)
        self._answer(group, outcomes)

    def _scrub(self) -> None:
        self._recent = snapshots.Recent()
        if self._read(erasure.needs_scrub):
            self.database.scrub()

    def _scrub_for(self, group: list[_Job], outcomes: list[Any]) -> None:
        """An erase gets its receipt only once the bytes are gone."""
        erases = [
            index
            for index, job in enumerate(group)
            if isinstance(job.work, Append) and job.work.erases and not isinstance(outcomes[index], Exception)
        ]
        try:
            if erases:
                self._scrub()
        except SubstrateError as error:
            for index in erases:
                outcomes[index] = Unavailable(f"The erasure is saved, and its content can no longer be read. {error}")

    def _commit(self, group: list[_Job], *, at_once: bool = False) -> list[Any]:
        """Each job's result, or its exception."""
        started = time.monotonic()
        try:
            with self.database.write(at_once=at_once) as sql:
                outcomes = self._apply(sql, [job.work for job in group])
        except WouldWait:
            raise
        except Exception as error:
            if isinstance(error, SubstrateError) and not isinstance(error, TooLarge):
                outcomes = [type(error)(str(error), **error.details) for _ in group]
            elif len(group) == 1:
                outcomes = [_undecodable(error) if isinstance(error, ValueError) else error]
            elif at_once:
                raise WouldWait from None
            else:  # a fault in one request rolled all of them back, so give each its own transaction
                return [self._commit([job])[0] for job in group]
        if self.on_commit:
            self.on_commit(_new_observations(outcomes), time.monotonic() - started)
        return outcomes

    def _apply(self, sql: Sql, works: list[Append | Callable[[Sql], Any]]) -> list[Any]:
        outcomes: dict[int, Any] = {}
        appends = {index: work for index, work in enumerate(works) if isinstance(work, Append)}
        if appends:
            batch = Batch(sql, self.origin, self.limits, now_ms(), list(appends.values()), self._recent)
            outcomes = {index: _outcome(batch.append, request) for index, request in appends.items()}
            batch.flush()
        for index, work in enumerate(works):
            if not isinstance(work, Append):
                outcomes[index] = _outcome(_isolated, sql, work)
        return [outcomes[index] for index in range(len(works))]

    def _answer(self, group: list[_Job], outcomes: list[Any]) -> None:
        for job, outcome in zip(group, outcomes, strict=True):
            if job.done.cancelled():
                continue
            if isinstance(outcome, Exception):
                job.done.set_exception(outcome)
            else:
                job.done.set_result(outcome)
        if any(isinstance(job.work, Append) for job in group):
            self.on_append()


def _is_small(group: list[_Job]) -> bool:
    writes = size = 0
    for work, _ in group:
        if not isinstance(work, Append) or work.arrivals:
            return False
        for draft in work.drafts:
            writes, size = writes + 1, size + draft.size
            if draft.write.op == "erase":
                return False
    return writes <= _SMALL_WRITES and size <= _SMALL_BYTES


def _new_observations(outcomes: list[Any]) -> int:
    lists = (outcome for outcome in outcomes if isinstance(outcome, list))
    return sum(isinstance(each, Receipt) and not each.replayed for outcome in lists for each in outcome)


def _undecodable(cause: ValueError) -> Corrupt:
    """Arguments are checked before they get here, so a value that does not decode came from the database."""
    error = Corrupt("A stored row cannot be decoded. Nothing was written. Run `substrate verify` to find the damage.")
    error.__cause__ = cause
    return error


def _outcome(work: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return work(*arguments)
    except Unavailable:
        raise
    except SubstrateError as refusal:
        return refusal


def _isolated(sql: Sql, work: Callable[[Sql], T]) -> T:
    with savepoint(sql):
        return work(sql)


def _current_origin(database: Database) -> origins.Origin:
    with database.read() as sql:
        known = origins.every(sql)
    if not known:
        with database.write() as sql:  # another process may be opening the same new database
            known = origins.every(sql) or [origins.begin(sql, 1)]
    return known[-1]
