"""When to try again: waits that double up to a cap, and waiting out a store that is unavailable."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterator
from typing import ParamSpec, TypeVar

from substrate import Unavailable
from substrate.backoff import delays

P = ParamSpec("P")
Result = TypeVar("Result")

MAX_BACKOFF_SECONDS = 30.0
MAX_ASKED_SECONDS = 300.0
_OUTAGE_SECONDS = (0.1, 5.0)

logger = logging.getLogger("consumers")


class TryLater(Exception):
    """Raised by a handler when the event is fine, but something it needs is down. It uses up no attempt."""

    def __init__(self, reason: str, *, seconds: float | None = None) -> None:
        super().__init__(reason)
        self.seconds = seconds


class NotAccepted(Exception):
    """Raised by a handler for a failure that it foresaw. It uses up an attempt, and is logged without a traceback."""


class Halt(Exception):
    """Raised by a handler to end the consumer. The event stays unhandled."""


def backoff(first_seconds: float, most_seconds: float = MAX_BACKOFF_SECONDS) -> Iterator[float]:
    """A consumer's waits. A first wait that is longer than the cap is kept as it is."""
    return delays(first_seconds, max(most_seconds, first_seconds))


def wait_after(error: BaseException, usual_seconds: float) -> float:
    """A handler may ask for a longer wait than the usual one, up to a cap, but not for a shorter one."""
    asked = error.seconds if isinstance(error, TryLater) else None
    return max(usual_seconds, min(asked or 0, MAX_ASKED_SECONDS))


async def patiently(call: Callable[P, Awaitable[Result]], /, *args: P.args, **kwargs: P.kwargs) -> Result:
    """Repeat a call for as long as the store is unavailable."""
    waits = backoff(*_OUTAGE_SECONDS)
    while True:
        try:
            return await call(*args, **kwargs)
        except Unavailable as error:
            logger.warning("Waiting for the store. %s", error)
            await asyncio.sleep(next(waits))
