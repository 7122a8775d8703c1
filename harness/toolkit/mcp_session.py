"""One session with an MCP server. It connects at first use, and again if the connection has been lost.

It has a thread and a loop of its own: the caller's loop may be blocked, or be cancelled during the clean-up.
"""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import anyio
import httpx2
from mcp import Client, MCPError, types

from harness.text import describe
from substrate.loop_thread import LoopThread

Connect = Callable[[], AbstractAsyncContextManager[Client]]
Question = Callable[[Client], Awaitable[Any]]

_FAREWELL_SECONDS = 5
# The SDK reports a missing or unreadable answer under these codes, as if the server had sent them.
_NO_ANSWER = (types.CONNECTION_CLOSED, types.REQUEST_TIMEOUT, types.PARSE_ERROR, types.INVALID_REQUEST)


@dataclass
class Exchange:
    """How far one exchange got."""

    sent: bool = False
    status: int = 0  # of the latest POST
    answer: Any = None
    failure: BaseException | None = None

    @property
    def cause(self) -> str:
        if self.status >= 400:
            return f"HTTP {self.status}" + (f", {self.failure}" if isinstance(self.failure, MCPError) else "")
        return describe(self.failure) if self.failure else "it did not answer in time"

    @property
    def refused(self) -> bool:
        if self.status >= 400:
            return self.status < 500 and self.status != 408
        return isinstance(self.failure, MCPError) and self.failure.code not in _NO_ANSWER


# The SDK sends each request in the context of the task that made it, so parallel calls keep their statuses apart.
_exchange: ContextVar[Exchange] = ContextVar("exchange")


async def note_status(response: httpx2.Response) -> None:
    if response.request.method == "POST" and (exchange := _exchange.get(None)):
        exchange.status = response.status_code


class _Connection:
    """A task holds it open, since the SDK must be entered and left in one task."""

    def __init__(self, connect: Connect) -> None:
        self.opening = Exchange()
        self.calls = 0  # under way
        self.ending = asyncio.Event()
        self._client: asyncio.Future[Client] = asyncio.get_running_loop().create_future()
        self._scope = anyio.CancelScope()
        self.task = asyncio.create_task(self._hold(connect))

    async def _hold(self, connect: Connect) -> None:
        _exchange.set(self.opening)
        with self._scope:
            try:
                async with connect() as client:
                    self._client.set_result(client)
                    await self.ending.wait()
            except Exception as error:
                self.opening.failure = _first(error)

    async def opened(self) -> bool:
        either: list[asyncio.Future[Any]] = [self._client, self.task]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        return not self.task.done()

    async def ask(self, question: Question, exchange: Exchange) -> None:
        async def work() -> None:
            _exchange.set(exchange)
            try:
                exchange.answer = await question(self._client.result())
            except Exception as error:
                exchange.failure = _first(error)

        asking = asyncio.create_task(work())
        self.calls += 1
        try:
            await asyncio.wait([asking, self.task], return_when=asyncio.FIRST_COMPLETED)
            if not asking.done():
                exchange.failure = ConnectionError("the connection has closed")
        finally:
            self.calls -= 1
            asking.cancel()

    def end(self) -> None:
        """Begin to close. The SDK ends a server's process even when the time for a farewell is over."""
        if not self.ending.is_set():
            self.ending.set()
            self._scope.deadline = anyio.current_time() + (_FAREWELL_SECONDS if self._client.done() else 0)


class Session:
    def __init__(self, connect: Connect, *, daemon: bool) -> None:
        self._connect = connect
        self._thread = LoopThread("mcp", daemon=daemon)
        self._connection: _Connection | None = None
        self._connecting = asyncio.Lock()
        self._asking: set[asyncio.Task[Any]] = set()

    def ask(self, question: Question, connect_seconds: float, answer_seconds: float | None = None) -> Future[Exchange]:
        """Cancelling the future gives up this question, and leaves the session open."""
        return self._thread.submit(self._ask(question, connect_seconds, answer_seconds))

    def close(self) -> Future[None]:
        closing = self._thread.submit(self._close())
        closing.add_done_callback(lambda _: self._thread.stop())
        return closing

    async def _ask(self, question: Question, connect_seconds: float, answer_seconds: float | None) -> Exchange:
        task = asyncio.current_task()
        assert task
        self._asking.add(task)
        task.add_done_callback(self._asking.discard)
        exchange = Exchange()
        try:
            async with asyncio.timeout(connect_seconds), self._connecting:
                connection = await self._living_connection()
            if isinstance(connection, Exchange):
                return connection
            exchange.sent = True
            async with asyncio.timeout(answer_seconds):
                await connection.ask(question, exchange)
        except TimeoutError:
            if self._connection and not exchange.sent:  # It hangs, so the next call starts afresh.
                self._connection.end()
        return exchange

    async def _living_connection(self) -> _Connection | Exchange:
        """Or the exchange that shows why there is none."""
        if (old := self._connection) and not old.ending.is_set() and not old.task.done():
            if old.calls:
                return old
            # A call sent to a server that has gone meanwhile would be in doubt, so a harmless request goes first.
            probe = Exchange()
            await old.ask(lambda client: client.session.list_tools(), probe)
            if probe.answer is not None:
                return old
            if probe.status == 429 or probe.status >= 500:  # The session may well outlast this.
                return probe
        await self._disconnect()
        self._connection = new = _Connection(self._connect)
        try:
            return new if await new.opened() else new.opening
        except asyncio.CancelledError:
            new.end()  # It holds no state yet.
            raise

    async def _disconnect(self) -> None:
        if self._connection:
            self._connection.end()
            await asyncio.wait([self._connection.task])

    async def _close(self) -> None:
        for task in self._asking:
            task.cancel()
        await self._disconnect()


def _first(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error
