"""The kit's webhook endpoint. It accepts only what is signed, answers at once, and holds a bounded number of events.

Dropping an event here loses nothing: the next one shows the gap, and the consumer pages for it.
"""

import asyncio
import socket
from collections import deque
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

import uvicorn
from pydantic import TypeAdapter
from standardwebhooks import Webhook, WebhookVerificationError
from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from substrate import Event, Invalid

BODY_BYTES = 4 * 2**20
HELD_EVENTS = 1000
_BODY_SECONDS = 15
_CONNECTIONS = 32
_EVENTS: TypeAdapter[Event | list[Event]] = TypeAdapter(Event | list[Event])


class Inbox:
    """An ASGI application that collects verified events."""

    def __init__(self) -> None:
        self.reached = False
        self._verifier: Webhook | None = None
        self._subscribed = asyncio.Event()
        self._held: deque[Event] = deque(maxlen=HELD_EVENTS)
        self._arrived = asyncio.Event()

    def expect(self, secret: str | None) -> None:
        """With None, requests wait for the secret: a first delivery can overtake the reply that holds it."""
        self._verifier = Webhook(secret) if secret else None
        if secret:
            self._subscribed.set()

    async def take(self) -> Event:
        while not self._held:
            self._arrived.clear()
            await self._arrived.wait()
        return self._held.popleft()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            async with asyncio.timeout(_BODY_SECONDS):
                response = await self._accept(Request(scope, receive))
        except (TimeoutError, ClientDisconnect):
            response = _refusal(408, "The request took too long.")
        await response(scope, receive, send)

    async def _accept(self, request: Request) -> Response:
        if request.method != "POST":
            return _refusal(405, "This is a webhook receiver. It takes POST.", allow="POST")
        body = bytearray()
        async for chunk in request.stream():
            body += chunk
            if len(body) > BODY_BYTES:
                return _refusal(413, f"The body is over {BODY_BYTES:,} bytes.")
        while self._verifier is None:
            self._subscribed.clear()
            await self._subscribed.wait()
        try:
            self._verifier.verify(bytes(body), dict(request.headers), json_parse=False)
            events = _EVENTS.validate_json(body)
        except WebhookVerificationError as error:
            return _refusal(401, f"The signature is not accepted: {error}.")
        except ValueError:
            return _refusal(400, "The body is not an event or a batch of events.")
        self._held.extend(events if isinstance(events, list) else [events])
        self._arrived.set()
        self.reached = True
        return Response(status_code=204)


@asynccontextmanager
async def listening(app: ASGIApp, address: str) -> AsyncIterator[str]:
    """Serve an application on `host:port` for the block. Gives its URL, since port 0 picks a free port."""
    host, _, port = address.rpartition(":") if isinstance(address, str) else ("", "", "")
    if not (host and port.isdecimal() and int(port) < 2**16) or "/" in host:
        raise Invalid(f"listen is {address!r:.80}. Give a host and a port, such as 127.0.0.1:8801.")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        bound = socket.create_server((host.strip("[]"), int(port)), family=family)
    except OSError as error:
        raise Invalid(f"Cannot listen on {address}: {error.strerror}. Choose another address.") from None
    config = uvicorn.Config(
        app,
        interface="asgi3",
        lifespan="off",
        ws="none",
        log_config=None,
        proxy_headers=False,
        limit_concurrency=_CONNECTIONS,
        timeout_graceful_shutdown=1,
    )
    server = _Server(config)
    with bound:
        serving = asyncio.create_task(server.serve([bound]))
        try:
            yield f"http://{host}:{bound.getsockname()[1]}/"
        finally:
            server.should_exit = True
            await serving


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # signals belong to the program that runs the consumer


def _refusal(status: int, reason: str, **headers: str) -> Response:
    return PlainTextResponse(reason, status, {"connection": "close", **headers})
