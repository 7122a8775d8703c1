"""Reads on threads. Each caller's reads queue behind its own, and its look-ups by key pass its scans."""

import asyncio
import time
from collections.abc import Callable
from contextvars import copy_context
from functools import partial
from typing import Any, TypeVar

from substrate.storage.database import Database, Row, Sql, undecodable
from substrate.storage.pools import FairPool

T = TypeVar("T")

THREADS = 12  # and so many connections at most
THREADS_EACH = 3
_RESERVED_THREADS = 5
_LONG_SECONDS = 0.01
_SHARE_OF_LONG_READS = 1 / 3  # of one processor, for all of them, while there is short work
_LONGEST_PAUSE_SECONDS = 0.05


class _Abandoned(Exception):
    """Nobody waits for this read any more."""


class Traffic:
    """The short work that long reads give way to. Only the event loop changes the counts."""

    def __init__(self) -> None:
        self.look_ups = 0  # ever
        self.writes = 0  # under way
        self.long_reads: set[object] = set()


class _Reading:
    """One read. Between its statements it stops if it was abandoned, and pauses if it is long and others are busy."""

    abandoned = False

    def __init__(self, traffic: Traffic) -> None:
        self._traffic = traffic
        self._look_ups = traffic.look_ups

    def watching(self, work: Callable[[Sql], T], sql: Sql) -> T:
        self._long_from = time.monotonic() + _LONG_SECONDS
        self._cpu_seconds = 0.0
        # Replaced on the transaction itself, so that its other methods come through here too.
        sql.all = partial(self._all, sql.all)  # type: ignore[method-assign]
        try:
            return work(sql)
        finally:
            del sql.all
            self._traffic.long_reads.discard(self)

    def _all(self, query: Callable[..., list[Row]], statement: str, *parameters: Any) -> list[Row]:
        if self.abandoned:
            raise _Abandoned
        if time.monotonic() > self._long_from:
            self._give_way()
        return query(statement, *parameters)

    def _give_way(self) -> None:
        """A write needs the interpreter lock dozens of times, and would wait for a running scan at each of them."""
        traffic = self._traffic
        traffic.long_reads.add(self)
        now = time.thread_time()
        if self._cpu_seconds and (traffic.writes or traffic.look_ups != self._look_ups):
            self._look_ups = traffic.look_ups
            pause = (now - self._cpu_seconds) * (len(traffic.long_reads) / _SHARE_OF_LONG_READS - 1)
            time.sleep(min(pause, _LONGEST_PAUSE_SECONDS))
        self._cpu_seconds = now


class Readers:
    def __init__(self, database: Database) -> None:
        self._database = database
        self.traffic = Traffic()
        self._pool = FairPool("substrate-read", threads=THREADS, each=THREADS_EACH, reserved=_RESERVED_THREADS)
        self._spare = FairPool("substrate-probe", threads=1, each=1)

    async def read(self, work: Callable[[Sql], T], caller: str | None, *, by_key: bool) -> T:
        reading = _Reading(self.traffic)
        job = self._pool.submit(
            (caller, by_key), partial(copy_context().run, self.here, partial(reading.watching, work))
        )
        try:
            return await asyncio.wrap_future(job)
        finally:
            reading.abandoned = True

    async def probe(self, work: Callable[[Sql], T]) -> T:
        return await asyncio.wrap_future(self._spare.submit(None, partial(self.here, work)))

    def here(self, work: Callable[[Sql], T], *, at_once: bool = False) -> T:
        """Read on the calling thread."""
        try:
            with self._database.read(at_once=at_once, patient=False) as sql:
                return work(sql)
        except ValueError as error:
            raise undecodable(error) from error

    def shutdown(self) -> None:
        self._pool.shutdown()
        self._spare.shutdown()
