"""Child processes for pure work that takes long, such as parsing a large body.

A thread would not do: one call into a JSON library holds the interpreter lock until it returns, and a Python loop
makes every other thread wait for that lock after each of its system calls. A result comes back through a pipe in small
frames, and other threads run between them.

A process starts when it is first needed. It ends when it has been idle for a while, or with its parent.
"""

import asyncio
import os
import pickle
import select
import sys
import traceback
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar, cast

from substrate.errors import SubstrateError, Unavailable
from substrate.storage.children import Child
from substrate.storage.pools import FairPool

T = TypeVar("T")

_PROCESSES = 2
_IDLE_SECONDS = 60
_NICENESS = 5  # so that the server comes first where processors are few
_BROKEN = (OSError, EOFError, pickle.UnpicklingError)


class Processes:
    def __init__(self) -> None:
        self._pool = FairPool("substrate-process", threads=_PROCESSES, each=1)
        self._idle: list[Child] = []

    async def run(self, caller: Hashable, work: Callable[..., T], *arguments: Any) -> T:
        """`work` is a function of a module. It may run twice, so it must change nothing."""
        return cast(T, await asyncio.wrap_future(self._pool.submit(caller, partial(self._run, work, arguments))))

    def close(self) -> None:
        """Blocks until the work under way is done."""
        self._pool.shutdown()
        while self._idle:
            self._idle.pop().end()

    def _run(self, work: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        with suppress(IndexError, *_BROKEN):  # There may be no idle process, or it may have ended.
            return self._ask(self._idle.pop(), work, arguments)
        try:
            return self._ask(Child(serve), work, arguments)
        except _BROKEN as error:
            raise Unavailable(
                "The server's process for large requests failed. Nothing was written. "
                "Check the server's memory, or send smaller requests."
            ) from error

    def _ask(self, process: Child, work: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        try:
            pickle.dump((work, arguments), process.questions)
            process.questions.flush()
            result, error = pickle.load(process.answers)
        except BaseException:
            process.end()
            raise
        self._idle.append(process)
        if error:
            raise error
        return result


def serve() -> None:
    """The child's whole life."""
    os.nice(_NICENESS)
    with suppress(*_BROKEN):  # The parent has gone.
        while select.select([sys.stdin], [], [], _IDLE_SECONDS)[0]:
            pickle.dump(_outcome(*pickle.load(sys.stdin.buffer)), sys.stdout.buffer)
            sys.stdout.buffer.flush()


def _outcome(work: Callable[..., Any], arguments: tuple[Any, ...]) -> tuple[Any, Exception | None]:
    try:
        return work(*arguments), None
    except SubstrateError as refusal:
        return None, refusal.with_traceback(None)
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        return None, RuntimeError(f"{type(error).__name__} at {place.filename}:{place.lineno}")
