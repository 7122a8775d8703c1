"""A request's body: received within limits of size and time, and parsed in another process if that is much work."""

import asyncio
import os
from typing import Any

from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope

from substrate.appending import assemble
from substrate.errors import TooLarge
from substrate.http.inputs import header
from substrate.http.protocol import RECEIVED
from substrate.http.replies import RequestTimeout
from substrate.model import jsontext
from substrate.model.admission import Draft
from substrate.model.drafted import Drafted
from substrate.model.header import SALT_BYTES, Payload
from substrate.model.limits import StoreLimits
from substrate.model.records import Writer

SILENT_SECONDS = 30.0
LEAST_BYTES_A_SECOND = 4096
LARGE_BYTES = 2**20

_ANYONE = Writer(id="anyone", tier="local")  # drafts do not depend on their writer
_SMALL_BYTES = 8 * 2**10
_FEW_VALUES = 4096  # Checking these takes a few milliseconds.


def may_be_large(scope: Scope) -> bool:
    """Judged before the body is read."""
    if (length := header(scope, b"content-length")) is not None:
        return int(length) > LARGE_BYTES
    return RECEIVED not in scope


def is_much_work(body: bytes) -> bool:
    """The work goes with the number of values, and each value follows one of three signs."""
    if len(body) <= _SMALL_BYTES:
        return False
    return len(body) > LARGE_BYTES or sum(map(body.count, b",[{")) > _FEW_VALUES


def check_length(scope: Scope, most_bytes: int) -> None:
    if int(header(scope, b"content-length") or 0) > most_bytes:
        raise _too_large(most_bytes)


async def read(scope: Scope, receive: Receive, most_bytes: int) -> bytes:
    """Reading stops as soon as the body passes the limit, falls silent, or comes too slowly."""
    loop = asyncio.get_running_loop()
    started = loop.time()
    chunks: list[bytes] = []
    size = 0
    while True:
        if RECEIVED in scope:  # Most bodies come with their head, and need no timer.
            message = await receive()
        else:
            try:
                async with asyncio.timeout_at(min(loop.time(), started + size / LEAST_BYTES_A_SECOND) + SILENT_SECONDS):
                    message = await receive()
            except TimeoutError:
                raise RequestTimeout(
                    f"The body stopped, or came at under {LEAST_BYTES_A_SECOND:,} bytes a second. Nothing was done. "
                    "Check the connection and Content-Length, then send it again."
                ) from None
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        chunks.append(message.get("body", b""))
        size += len(chunks[-1])
        if size > most_bytes:
            raise _too_large(most_bytes)
        if not message.get("more_body"):
            # Joining releases the interpreter lock when there is much to copy.
            return b"".join(chunks) if size <= LARGE_BYTES else await asyncio.to_thread(b"".join, chunks)


def parse_within(body: bytes, most_values: int) -> Any:
    """Refuse more values than the route has any use for, since the event loop would have to go through them."""
    parsed = jsontext.parse(body)
    unseen, left = [parsed], most_values
    while unseen:
        if isinstance(value := unseen.pop(), dict | list):
            if (left := left - len(value)) < 0:
                raise TooLarge(
                    f"The request holds more than {most_values:,} JSON values, which is the limit on this route. "
                    "Nothing was done. Send it in smaller parts, or send large content as text."
                )
            unseen += value.values() if isinstance(value, dict) else value
    return parsed


def parse_writes(body: bytes, limits: StoreLimits) -> Drafted:
    parsed = jsontext.parse(body)
    array = isinstance(parsed, list)
    drafts = assemble(_ANYONE, parsed if array else [parsed], limits).drafts
    return Drafted([_with_digest(draft) for draft in drafts], array=array)


def _with_digest(draft: Draft) -> Draft:
    """Otherwise a large body would be hashed under the write lock."""
    salt = os.urandom(SALT_BYTES)
    return draft._replace(salted=(salt, Payload(salt, draft.change, draft.body).digest()))


def _too_large(most_bytes: int) -> TooLarge:
    return TooLarge(f"The request is larger than the limit of {most_bytes:,} bytes. Send it in smaller parts.")
