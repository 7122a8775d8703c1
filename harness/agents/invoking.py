"""Running other people's code, plain or async, so that it cannot block the loop or outlast its time."""

import asyncio
import contextlib
import contextvars
import inspect
import itertools
import threading
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

T = TypeVar("T")

MAX_YIELDED = 10_000


async def bounded(work: Coroutine[Any, Any, T], seconds: float) -> T | BaseException:
    deadline = asyncio.timeout(seconds)
    try:
        async with deadline:
            return await work
    except (Exception, SystemExit, asyncio.CancelledError) as error:
        # A cancellation that nobody aimed at this call came from something that the tool awaited.
        if (task := asyncio.current_task()) and task.cancelling():
            raise asyncio.CancelledError from error
        return TimeoutError() if deadline.expired() else error


async def invoke(function: Callable[..., Any], arguments: dict[str, Any]) -> Any:
    if inspect.iscoroutinefunction(function):
        value = function(**arguments)
    else:
        value = await in_thread(lambda: function(**arguments))
    value = await value if inspect.isawaitable(value) else value
    # An async wrapper may hand on a coroutine that it forgot to await. Nothing in that has run yet.
    return await value if inspect.iscoroutine(value) else value


def is_generator(value: Any) -> bool:
    return inspect.isgenerator(value) or inspect.isasyncgen(value)


async def exhaust(generator: Any) -> list[Any]:
    """Run a plain or async generator to its end, and return what it yielded."""
    if inspect.isgenerator(generator):
        items: list[Any] = await in_thread(lambda: list(itertools.islice(generator, MAX_YIELDED + 1)))
    else:
        items = []
        async with contextlib.aclosing(generator):
            async for item in generator:
                items.append(item)
                if len(items) > MAX_YIELDED:
                    break
    if len(items) > MAX_YIELDED:
        raise ValueError(f"The tool was stopped after it had yielded {MAX_YIELDED:,} items.")
    return items


async def in_thread(function: Callable[[], Any]) -> Any:
    """Unlike in an executor, a call that hangs neither holds up later ones nor keeps the process from ending."""
    loop = asyncio.get_running_loop()
    finished: asyncio.Future[tuple[Any, BaseException | None]] = loop.create_future()

    def work() -> None:
        outcome: tuple[Any, BaseException | None]
        try:
            outcome = (function(), None)
        except BaseException as error:
            outcome = (None, error)
        with contextlib.suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(lambda: None if finished.done() else finished.set_result(outcome))

    threading.Thread(target=contextvars.copy_context().run, args=(work,), name="tool", daemon=True).start()
    value, failure = await finished
    if failure is not None:
        raise failure
    return value
