"""Performing one tool call. It ends in an outcome to record, whatever the function does."""

import asyncio
import contextlib
import contextvars
import inspect
import logging
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from harness.text import describe, render
from harness.tools import Tool, ToolContext

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Result:
    content: str
    is_error: bool = False


async def perform(tool: Tool, given: Any, context: Callable[[], ToolContext], seconds: float) -> Result | None:
    """The call's result, or None if time ran out: its effect is then unknown."""
    try:
        arguments = tool.validate(given)
    except Exception as error:
        return Result(render(f"Not run: the arguments for {tool.name} are not valid. {error}"), is_error=True)
    if tool.context_parameter:
        arguments[tool.context_parameter] = context()
    deadline = asyncio.timeout(seconds)
    try:
        async with deadline:
            if inspect.iscoroutinefunction(tool.function):
                value = tool.function(**arguments)
            else:
                value = await _in_thread(lambda: tool.function(**arguments))
            return Result(render(await value if inspect.isawaitable(value) else value))
    except (Exception, SystemExit, asyncio.CancelledError) as error:
        # A cancellation that nobody aimed at this call came from something that the tool awaited.
        if (task := asyncio.current_task()) and task.cancelling():
            raise asyncio.CancelledError from error
        if deadline.expired():
            return None
        log.debug("The tool %s raised", tool.name, exc_info=True)
        return Result(render(describe(error)), is_error=True)


async def _in_thread(function: Callable[[], Any]) -> Any:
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
