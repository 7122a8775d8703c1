import asyncio
import inspect
import json
import time
from contextlib import suppress
from dataclasses import dataclass

import h11
from standardwebhooks import Webhook

from tests.support.processes import free_port
from tests.support.waiting import until


@dataclass
class Received:
    target: str
    headers: dict
    body: bytes
    at: float

    @property
    def events(self):
        parsed = json.loads(self.body)
        return parsed if isinstance(parsed, list) else [parsed]

    @property
    def positions(self):
        return [event["data"]["position"] for event in self.events]


class Receiver:
    """A webhook receiver on a loopback socket, to enter with `async with`. `stop` and `start` keep its port.

    Give it the `secret`, or let `subscribe` do so: `events` checks every request with the `standardwebhooks` verifier.
    `answer(request)`, plain or async, gives a status, `(status, headers, body)`, or raw bytes to send before closing.
    """

    def __init__(self, answer=lambda request: 204, secret=None):
        self.answer, self.secret = answer, secret
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}/hook"
        self.requests = []
        self.most_at_once = self._at_once = 0
        self._connections = set()

    async def __aenter__(self):
        await self.start()
        return self

    async def __aexit__(self, *exception):
        await self.stop()

    async def start(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", self.port)

    async def stop(self):
        self._server.close()
        for connection in self._connections:
            connection.cancel()
        await asyncio.gather(*self._connections, return_exceptions=True)

    async def subscribe(self, store, **options):
        subscription = await store.subscribe(self.url, **options)
        self.secret = subscription.secret
        return subscription

    @property
    def events(self):
        """Every event so far, as a dict. Raises if a signature is wrong."""
        for request in self.requests:
            Webhook(self.secret).verify(request.body, request.headers, json_parse=False)
        return [event for request in self.requests for event in request.events]

    @property
    def positions(self):
        return [event["data"]["position"] for event in self.events]

    async def saw(self, position):
        """Wait for the event at this position, and return all positions so far."""
        await until(lambda: any(position in request.positions for request in self.requests[::-1]))
        return self.positions

    async def _serve(self, reader, writer):
        self._connections.add(asyncio.current_task())
        try:
            with suppress(ConnectionError, h11.ProtocolError, asyncio.CancelledError):
                while request := await _read(reader):
                    if not await self._respond(request, writer):
                        break
        finally:
            writer.close()
            self._connections.discard(asyncio.current_task())

    async def _respond(self, request, writer):
        self.requests.append(request)
        self._at_once += 1
        self.most_at_once = max(self.most_at_once, self._at_once)
        try:
            answer = self.answer(request)
            answer = await answer if inspect.isawaitable(answer) else answer
        finally:
            self._at_once -= 1
        writer.write(
            answer if isinstance(answer, bytes) else _reply(*answer if isinstance(answer, tuple) else [answer])
        )
        await writer.drain()
        return not isinstance(answer, bytes)


async def _read(reader):
    parser, body = h11.Connection(h11.SERVER), b""
    while not isinstance(part := parser.next_event(), h11.EndOfMessage):
        if part is h11.NEED_DATA:
            parser.receive_data(await reader.read(2**16))
        elif isinstance(part, h11.Request):
            target, headers = part.target.decode(), {name.decode(): value.decode() for name, value in part.headers}
        elif isinstance(part, h11.Data):
            body += part.data
        else:
            return None
    return Received(target, headers, bytes(body), time.monotonic())


def _reply(status, headers=None, body=b""):
    lines = "".join(f"{name}: {value}\r\n" for name, value in {"content-length": len(body), **(headers or {})}.items())
    return f"HTTP/1.1 {status} Answer\r\n{lines}\r\n".encode() + body


async def hang(request):
    """An `answer` that never comes."""
    await asyncio.Event().wait()
