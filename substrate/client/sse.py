"""Following a server's events. A stream that breaks or falls silent is resumed, with no event lost or repeated."""

import asyncio
import time
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing, suppress
from typing import Any

import httpx

from substrate.client import link
from substrate.errors import Unavailable
from substrate.model import jsontext
from substrate.model.events import Event

IDLE_SECONDS = 45.0  # three of the server's keep-alives

_PAUSE_SECONDS = 0.1
_MAX_FRAME_BYTES = 64 * 2**20


async def follow(server: link.Link, after: int | None, scope: Mapping[str, Any]) -> AsyncGenerator[Event, None]:
    failing_since = None
    while True:
        query = {**scope, "after": after}
        request = link.Request("GET", "/v1/events/stream", query, reply_seconds=IDLE_SECONDS, quick=False)
        async with server.stream(request) as response, aclosing(_frames(response)) as frames:
            if not response.headers.get("content-type", "").startswith("text/event-stream"):
                raise server.stranger(response)
            async for frame in frames:
                failing_since = None
                if b"id" in frame:
                    after = int(frame[b"id"])
                if b"data" in frame:
                    yield Event.model_validate(jsontext.decode(frame[b"data"]))
        failing_since = failing_since or time.monotonic()
        if time.monotonic() - failing_since > link.RETRY_SECONDS:
            raise Unavailable(f"Streams from {server.url} stay empty. Check that no proxy buffers them.")
        await asyncio.sleep(_PAUSE_SECONDS)


async def _frames(response: httpx.Response) -> AsyncGenerator[dict[bytes, bytes], None]:
    """Whole frames only, until the stream ends or breaks.

    Split as bytes: httpx's own lines would also break at a U+2028 inside a value.
    """
    pending = b""
    with suppress(httpx.RequestError):
        async for chunk in response.aiter_bytes():
            *frames, pending = (pending + chunk).split(b"\n\n")
            for frame in frames:
                lines = (line.partition(b":") for line in frame.split(b"\n"))
                yield {name: value for name, _, value in lines}
            if len(pending) > _MAX_FRAME_BYTES:
                raise Unavailable("The stream holds a frame that never ends. Check the store's address.")
