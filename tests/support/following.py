import asyncio
from contextlib import asynccontextmanager, suppress

from substrate import Unavailable


async def write(store, count, type="task"):
    """Write `count` observations, and return their positions."""
    receipts = await store.write_all([{"entity": f"{type}/{n}", "fields": {"n": n}} for n in range(count)])
    return [receipt.position for receipt in receipts]


@asynccontextmanager
async def running(work):
    """Run a coroutine for the block, then cancel it. Its error, if it had one, is raised."""
    task = asyncio.create_task(work)
    try:
        yield task
    finally:
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task


class Outage:
    """While `on`, the named async methods raise `Unavailable`. `refused` counts how often."""

    def __init__(self, monkeypatch, owner, *methods):
        self.on, self.refused = False, 0
        for name in methods:
            monkeypatch.setattr(owner, name, self._guarded(getattr(owner, name)))

    def _guarded(self, method):
        async def guarded(*arguments, **options):
            if self.on:
                self.refused += 1
                raise Unavailable("The storage is away.")
            return await method(*arguments, **options)

        return guarded
