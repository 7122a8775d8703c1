"""Threads that callers share fairly. A caller's work queues behind its own, and some threads are kept for newcomers."""

import threading
from collections import Counter, deque
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")


class _Job(NamedTuple):
    caller: Hashable
    work: Callable[[], Any]
    done: Future[Any]


class FairPool:
    """A caller runs at most `each` jobs at once. The last `reserved` threads go only to callers that run none."""

    def __init__(self, name: str, *, threads: int, each: int, reserved: int = 0) -> None:
        self._threads, self._each, self._reserved = threads, each, reserved
        self._executor = ThreadPoolExecutor(threads, thread_name_prefix=name)
        self._lock = threading.Lock()
        self._running: Counter[Hashable] = Counter()
        self._waiting: dict[Hashable, deque[_Job]] = {}

    def submit(self, caller: Hashable, work: Callable[[], T]) -> Future[T]:
        """Cancelling the future drops the work, unless it has begun."""
        job = _Job(caller, work, Future())
        with self._lock:
            self._waiting.setdefault(caller, deque()).append(job)
            if first := self._take():
                self._executor.submit(self._run, first)
        return job.done

    def shutdown(self) -> None:
        """Wait for all the work that was submitted."""
        self._executor.shutdown()

    def _run(self, job: _Job | None) -> None:
        while job:
            if job.done.set_running_or_notify_cancel():
                try:
                    job.done.set_result(job.work())
                except BaseException as error:
                    job.done.set_exception(error)
            with self._lock:
                self._running[job.caller] -= 1
                if not self._running[job.caller]:
                    del self._running[job.caller]
                job = self._take()

    def _take(self) -> _Job | None:
        """The next job of the caller that runs fewest, if it may start. Callers that run equally many take turns."""
        if not self._waiting:
            return None
        caller = min(self._waiting, key=self._running.__getitem__)
        running = self._running[caller]
        free = self._threads - self._running.total() - (self._reserved if running else 0)
        if free <= 0 or running >= self._each:
            return None
        jobs = self._waiting.pop(caller)
        job = jobs.popleft()
        if jobs:
            self._waiting[caller] = jobs
        self._running[caller] += 1
        return job
