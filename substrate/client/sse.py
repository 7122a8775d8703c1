"""Following a server's events. A stream that breaks or falls silent is resumed, with no event lost or repeated."""

import asyncio
import time
from collections.abc import AsyncGenerator

import httpx2

from substrate.client import link, requests
from substrate.errors import Unavailable
from substrate.model import jsontext
from substrate.model.arguments import StreamQuery
from substrate.model.events import Event

IDLE_SECONDS = 45.0  # three of the server's keep-alives
MAX_FRAME_BYTES = 64 * 2**20

_PAUSE_SECONDS = 0.1


async def follow(server: link.Link, wanted: StreamQuery) -> AsyncGenerator[Event, None]:
    failing_since = None
    while True:
        query = requests.query(wanted)
        request = link.Request("GET", "/v1/events/stream", query, reply_seconds=IDLE_SECONDS, quick=False)
        async with server.stream(request) as response:
            if not response.headers.get("content-type", "").startswith("text/event-stream"):
                raise server.stranger(response)
            try:
                async for frame in httpx2.EventSource(response, MAX_FRAME_BYTES):
                    failing_since = None
                    if frame.id:
                        wanted.after = int(frame.id)
                    if frame.data:
                        yield Event.model_validate(jsontext.decode(frame.data.encode()))
            except httpx2.SSEError:
                raise Unavailable("The stream holds a frame that never ends. Check the store's address.") from None
            except httpx2.RequestError:
                pass  # the stream broke or fell silent, and the next one starts after the last whole frame
        failing_since = failing_since or time.monotonic()
        if time.monotonic() - failing_since > link.RETRY_SECONDS:
            raise Unavailable(f"Streams from {server.url} stay empty. Check that no proxy buffers them.")
        await asyncio.sleep(_PAUSE_SECONDS)
