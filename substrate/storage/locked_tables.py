"""Reads that meet a table which a scrub has locked. They wait on the event loop, so the reading threads stay free."""

import asyncio

from substrate.storage.database import Database


class LockedTables:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._opened: asyncio.Task[None] | None = None  # One thread waits in the database for all of them.

    async def wait(self) -> None:
        if self._opened is None or self._opened.done():
            self._opened = asyncio.create_task(asyncio.to_thread(self._database.wait_for_tables))
        await asyncio.shield(self._opened)

    async def close(self) -> None:
        """Wait until the database is no longer in use here."""
        if self._opened:
            await asyncio.gather(self._opened, return_exceptions=True)
