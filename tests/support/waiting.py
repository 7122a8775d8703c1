import asyncio
import inspect
import time

PATIENCE_SECONDS = 60


async def until(condition, seconds=PATIENCE_SECONDS):
    """Wait until `condition()`, plain or async, gives something true, and return that."""
    deadline = time.monotonic() + seconds
    while True:
        result = condition()
        if inspect.isawaitable(result):
            result = await result
        if result:
            return result
        assert time.monotonic() < deadline, f"still not true after {seconds} s: {inspect.getsource(condition).strip()}"
        await asyncio.sleep(0.02)


async def take(events, count):
    """The next `count` items of an asynchronous iterator."""
    async with asyncio.timeout(PATIENCE_SECONDS):
        return [await anext(events) for _ in range(count)]
