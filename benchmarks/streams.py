"""Many readers of the event stream in one process. Each notes which events came, and when."""

import asyncio
import re
import socket
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import cast

import httptools

from benchmarks.load import PATIENCE_SECONDS, get, require

_EVENT = re.compile(rb"^id: (\d+)\ndata: ", re.MULTILINE)
_RECEIVE_BUFFER_BYTES = 64 * 2**10  # fixed, or the kernel would take megabytes on behalf of a reader that stalls


class Reader(asyncio.Protocol):
    def __init__(self) -> None:
        self._parser = httptools.HttpResponseParser(self)
        self._partial = b""
        self.status: asyncio.Future[int] = asyncio.get_running_loop().create_future()
        self.positions: list[int] = []
        self.arrivals: list[float] = []

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_headers_complete(self) -> None:
        self.status.set_result(self._parser.get_status_code())

    def on_body(self, body: bytes) -> None:
        whole, _, self._partial = (self._partial + body).rpartition(b"\n\n")
        for position in _EVENT.findall(whole):
            self.positions.append(int(position))
            self.arrivals.append(time.perf_counter())


@asynccontextmanager
async def reading(port: int, token: str, count: int, query: str = "") -> AsyncIterator[list[Reader]]:
    """`count` open streams."""
    loop = asyncio.get_running_loop()
    readers: list[Reader] = []
    try:
        async with asyncio.timeout(PATIENCE_SECONDS):
            for _ in range(count):
                line = socket.socket()
                line.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _RECEIVE_BUFFER_BYTES)
                line.connect(("127.0.0.1", port))
                transport, reader = await loop.create_connection(Reader, sock=line)
                readers.append(reader)
                transport.write(get(f"/v1/events/stream{query}", token).wire)
                require((status := await reader.status) == 200, f"A stream was refused with {status}.")
        yield readers
    finally:
        for reader in readers:
            reader.transport.close()


async def received(readers: Sequence[Reader], positions: list[int]) -> None:
    """Wait until every reader has had exactly these events, in this order."""
    async with asyncio.timeout(PATIENCE_SECONDS):
        for reader in readers:
            while len(reader.positions) < len(positions):
                require(not reader.transport.is_closing(), "The server ended a stream.")
                await asyncio.sleep(0.005)
            require(reader.positions == positions, "A stream skipped, repeated or reordered events.")
