"""Standard input and output, and streamable HTTP. Over HTTP nothing outlives a request, so no caller meets another."""

import asyncio
import io
import threading
from concurrent.futures import Future
from typing import Any

import anyio
from mcp.server.stdio import stdio_server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.server.transport_security import TransportSecuritySettings
from starlette.types import Message, Scope, Send

from substrate.mcp.resources import Subscriptions
from substrate.mcp.server import build
from substrate.mcp.tools import Caller
from substrate.store import Store

_LINE_CHARACTERS = 32 * 2**20
# Checking Host protects servers that trust their network. Here a caller gets only what its credential allows.
_ANY_HOST = TransportSecuritySettings(enable_dns_rebinding_protection=False)


class _Input(anyio.AsyncFile[str]):
    """Reads in a daemon thread. The SDK's own reader would keep a signalled process alive until the next line came."""

    async def readline(self, *unused: Any) -> str:
        line: Future[str] = Future()
        line.set_running_or_notify_cancel()

        def read() -> None:
            try:
                line.set_result(self.wrapped.readline(_LINE_CHARACTERS))
            except OSError as error:
                line.set_exception(error)

        threading.Thread(target=read, daemon=True).start()
        return await asyncio.wrap_future(line)


async def serve_stdio(store: Store) -> None:
    """Serve until standard input ends, or until cancelled."""
    subscriptions = Subscriptions(store)
    server = build(Caller(store), subscriptions)
    lines = io.TextIOWrapper(io.BufferedReader(io.FileIO(0, closefd=False)), encoding="utf-8-sig", errors="replace")
    try:
        async with stdio_server(stdin=_Input(lines)) as (incoming, outgoing):
            await server.run(incoming, outgoing, server.create_initialization_options())
    finally:
        await subscriptions.stop()


async def answer_http(caller: Caller, scope: Scope, body: bytes, send: Send) -> None:
    """Answer one request whose body has been read. `caller.interruptible` notices a client that leaves."""
    unread: asyncio.Queue[Message] = asyncio.Queue()
    unread.put_nowait({"type": "http.request", "body": body})
    headers = [(name, value) for name, value in scope["headers"] if name != b"content-length"]
    manager = StreamableHTTPSessionManager(
        build(caller), stateless=True, security_settings=_ANY_HOST, max_request_body_size=len(body)
    )
    async with manager.run():
        await manager.handle_request({**scope, "headers": headers}, unread.get, send)
