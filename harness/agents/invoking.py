"""Running other people's code, plain or async, so that it cannot block the loop or outlast its time."""

import asyncio
import contextlib
import contextvars
import inspect
import threading
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

T = TypeVar("T")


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
        return await function(**arguments)
    value = await in_thread(lambda: function(**arguments))
    return await value if inspect.isawaitable(value) else value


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
