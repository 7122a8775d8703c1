"""Reads on threads. Each caller's reads queue behind its own, and its look-ups by key pass its scans."""

import asyncio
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


class _Abandoned(Exception):
    """Nobody waits for this read any more."""


class _Reading:
    """One read, which stops at its next statement once it is abandoned."""

    abandoned = False

    def watching(self, work: Callable[[Sql], T], sql: Sql) -> T:
        # Replaced on the transaction itself, so that its other methods come through here too.
        sql.all = partial(self._all, sql.all)  # type: ignore[method-assign]
        try:
            return work(sql)
        finally:
            del sql.all

    def _all(self, query: Callable[..., list[Row]], statement: str, *parameters: Any) -> list[Row]:
        if self.abandoned:
            raise _Abandoned
        return query(statement, *parameters)


class Readers:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._pool = FairPool("substrate-read", threads=THREADS, each=THREADS_EACH, reserved=_RESERVED_THREADS)
        self._spare = FairPool("substrate-probe", threads=1, each=1)

    async def read(self, work: Callable[[Sql], T], caller: str | None, *, by_key: bool) -> T:
        reading = _Reading()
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
            with self._database.read(at_once=at_once) as sql:
                return work(sql)
        except ValueError as error:
            raise undecodable(error) from error

    def shutdown(self) -> None:
        self._pool.shutdown()
        self._spare.shutdown()
