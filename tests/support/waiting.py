import asyncio
import inspect
import time

PATIENCE_SECONDS = 60
# For a test that must act before a real deadline and then wait for it: the seconds to try, until it is in time.
LONGER_AND_LONGER = (1, 4, 16, PATIENCE_SECONDS)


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
