"""Talking to one MCP server. Each exchange has its own connection, and ends the process that it started.

A failure before a call is sent is a plain error. Once it is sent, anything but an answer is an unknown effect.
"""

import asyncio
import json
import os
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import anyio
import httpx2
from mcp import Client, MCPError, StdioServerParameters, types
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client

from harness import ToolError
from harness.text import describe
from substrate import Invalid, Unavailable
from substrate.loop_thread import LoopThread

_MAX_PAGES = 100
_MAX_EVENT_BYTES = 16 * 2**20
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
# The SDK reports a missing or unreadable answer under these codes, as if the server had sent them.
_NO_ANSWER = (types.CONNECTION_CLOSED, types.REQUEST_TIMEOUT, types.PARSE_ERROR, types.INVALID_REQUEST)


class ServerError(Exception):
    """The server answered with an error. Unlike `ToolError`, this does not promise that nothing happened."""


@dataclass
class _Exchange:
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


class Server:
    def __init__(
        self,
        command: Sequence[str | os.PathLike[str]] | None,
        env: Mapping[str, str] | None,
        cwd: str | os.PathLike[str] | None,
        url: str | None,
        headers: Mapping[str, str] | None,
        connect_seconds: float,
    ) -> None:
        self._headers, self._connect_seconds = dict(headers or {}), connect_seconds
        self._target: StdioServerParameters | httpx2.URL
        for name, value in {**(env or {}), **self._headers}.items():
            # The value may be a secret, which the libraries' own errors would quote.
            if not isinstance(value, str) or (name in self._headers and not _fits_header(value)):
                raise Invalid(f"The value for {name} cannot be sent. Give text; for a header, one trimmed ASCII line.")
        if url is not None and command is None and env is None and cwd is None:
            self._target = _address(url)
        elif command is not None and url is None and headers is None:
            if isinstance(command, str | os.PathLike) or not command:
                raise Invalid("An MCP command is a list of the program and its arguments: ['python', 'server.py'].")
            program, *arguments = (os.fspath(word) for word in command)
            folder = Path(cwd or ".").resolve()
            self._target = StdioServerParameters(command=program, args=arguments, env=dict(env or {}), cwd=folder)
        else:
            raise Invalid("Give mcp_tools either command (with env and cwd) or url (with headers).")

    def __str__(self) -> str:
        # This reaches transcripts, so it leaves out arguments, paths and queries: they often hold keys.
        target = self._target
        name = target.netloc.decode() if isinstance(target, httpx2.URL) else Path(target.command).name
        return f"the MCP server ({name})"

    def list_tools(self) -> list[types.Tool]:
        abandon: Future[None] = Future()
        try:
            exchange = self._start(_list_tools, self._connect_seconds, self._connect_seconds, abandon).result()
        finally:
            abandon.set_result(None)
        if exchange.answer is None:
            raise Unavailable(f"The tools of {self} could not be listed: {exchange.cause}. Check its command or url.")
        return list(exchange.answer)

    async def call(self, name: str, arguments: dict[str, Any], connect_seconds: float) -> str:
        abandon: Future[None] = Future()
        work = self._start(lambda client: client.call_tool(name, arguments), connect_seconds, None, abandon)
        finished = asyncio.wrap_future(work)
        try:
            exchange = await asyncio.shield(finished)
        except asyncio.CancelledError:
            abandon.set_result(None)
            await asyncio.wait([finished])
            raise
        if exchange.answer is not None:
            if exchange.answer.is_error:
                raise ServerError(_text(exchange.answer) or "The tool failed and gave no reason.")
            return _text(exchange.answer)
        if not exchange.sent:
            raise ToolError(f"Not run: {self} could not be reached: {exchange.cause}.")
        if exchange.refused:
            raise ServerError(f"The call got an error from {self}: {exchange.cause}")
        raise TimeoutError(f"The call was sent to {self}, and no answer came: {exchange.cause}.")

    def _start(
        self,
        ask: Callable[[Client], Awaitable[Any]],
        connect_seconds: float,
        answer_seconds: float | None,
        abandon: Future[None],
    ) -> Future[_Exchange]:
        """Use a thread and a loop of its own: the caller's loop may be blocked, or be cancelled during the clean-up."""

        async def converse() -> _Exchange:
            exchange = _Exchange()
            with anyio.move_on_after(connect_seconds) as scope:
                asyncio.wrap_future(abandon).add_done_callback(lambda _: scope.cancel())
                try:
                    async with self._connect(exchange) as client:
                        await anyio.lowlevel.checkpoint()
                        scope.deadline = anyio.current_time() + (answer_seconds or float("inf"))
                        exchange.sent, exchange.status = True, 0
                        exchange.answer = await ask(client)
                except Exception as error:
                    exchange.failure = _first(error)
            return exchange

        thread = LoopThread("mcp", daemon=False)  # the program must not exit before the server's process is ended
        work = thread.submit(converse())
        work.add_done_callback(lambda _: thread.stop())
        return work

    @asynccontextmanager
    async def _connect(self, exchange: _Exchange) -> AsyncIterator[Client]:
        async def note_status(response: httpx2.Response) -> None:
            if response.request.method == "POST":
                exchange.status = response.status_code

        async with AsyncExitStack() as stack:
            if isinstance(self._target, httpx2.URL):
                http = httpx2.AsyncClient(
                    headers=self._headers,
                    timeout=httpx2.Timeout(self._connect_seconds, read=None),
                    trust_env=self._target.host not in _LOOPBACK,
                    event_hooks={"response": [note_status]},
                )
                await stack.enter_async_context(http)
                transport = streamable_http_client(
                    str(self._target), http_client=http, max_sse_event_size=_MAX_EVENT_BYTES
                )
            else:
                transport = stdio_client(self._target, errlog=sys.__stderr__ or sys.stderr)
            # A result that does not match the tool's output schema is kept, since the tool has run all the same.
            yield await stack.enter_async_context(Client(transport, validate_tool_results=False))


def _address(url: str) -> httpx2.URL:
    try:
        if (address := httpx2.URL(url)).scheme in ("http", "https") and address.host:
            return address
    except httpx2.InvalidURL:
        pass
    raise Invalid("The url of an MCP server must look like https://host/mcp.")


def _fits_header(value: str) -> bool:
    return value.isascii() and value.isprintable() and value == value.strip()


async def _list_tools(client: Client) -> list[types.Tool]:
    tools: list[types.Tool] = []
    cursor = None
    for _ in range(_MAX_PAGES):
        page = await client.list_tools(cursor=cursor)
        tools += page.tools
        if not (cursor := page.next_cursor):
            return tools
    raise ValueError(f"the list has more than {_MAX_PAGES} pages")


def _first(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error


def _text(result: types.CallToolResult) -> str:
    parts = [_block_text(block) for block in result.content]
    if result.structured_content is not None and not any(block.type == "text" for block in result.content):
        parts.append(json.dumps(result.structured_content, ensure_ascii=False))
    return "\n".join(parts)


def _block_text(block: types.ContentBlock) -> str:
    if isinstance(block, types.TextContent):
        return block.text
    if isinstance(block, types.ResourceLink):
        return f"[Resource: {block.uri}]"
    if isinstance(block, types.EmbeddedResource) and isinstance(block.resource, types.TextResourceContents):
        return block.resource.text
    return f"[Left out: {block.type} content, which is not text.]"
