"""One signed request to one receiver: bounded in time and in reply size, never redirected and never retried."""

import asyncio
import hashlib
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from functools import cache
from typing import NamedTuple

import httpx2
from standardwebhooks import Webhook

from substrate import outbound
from substrate.access.addresses import AddressGuard
from substrate.errors import Forbidden
from substrate.model.events import Event

TIMEOUT_SECONDS = 15.0
BATCH_BYTES = 1_000_000  # under the 1 MiB at which common proxies refuse a body
REPLY_BYTES = 64 * 2**10
# Drop an idle connection early: one that a firewall has silently forgotten would use up an event's only attempt.
_IDLE_SECONDS = 1.0

_certificates = cache(outbound.certificates)


class Outcome(NamedTuple):
    """`error` is None on success. It never quotes the reply, which could echo a payload."""

    status: int | None
    error: str | None


def batches(events: Sequence[Event], previous: int, max_batch: int) -> Iterator[list[Event]]:
    """The events, each naming the one before it, in groups that fit one request."""
    batch: list[Event] = []
    size = 0
    for event in events:
        linked = event.following(previous)
        previous = event.position
        if batch and (len(batch) == max_batch or size + len(linked.encoded) > BATCH_BYTES):
            yield batch
            batch, size = [], 0
        batch.append(linked)
        size += len(linked.encoded) + 1
    if batch:
        yield batch


class Sender:
    """A connection of its own to one receiver."""

    def __init__(self, url: str, secret: str, *, batched: bool, addresses: AddressGuard | None = None) -> None:
        self._addresses = addresses
        self._url, self._signer, self._batched = httpx2.URL(url), Webhook(secret), batched
        self._pinned = self._url
        # A bare transport has no redirects, cookies or proxies, and does not log the URL.
        self._transport = httpx2.AsyncHTTPTransport(
            verify=_certificates() if self._url.scheme == "https" else False,
            limits=httpx2.Limits(max_connections=None, keepalive_expiry=_IDLE_SECONDS),
        )

    async def aclose(self) -> None:
        await self._transport.aclose()

    async def send(self, events: Sequence[Event]) -> Outcome:
        request = self._request(events)
        status = None
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                await self._pin(request)
                response = await outbound.on_a_live_connection(self._transport.handle_async_request, request)
                status = response.status_code
                await _discard(response)
        except Exception as error:  # whatever a receiver provokes, it costs one attempt and no more
            if status is None:
                return Outcome(None, _describe(error))
        if 200 <= status < 300:
            return Outcome(status, None)
        hint = " Redirects are not followed: subscribe the final URL." if 300 <= status < 400 else ""
        return Outcome(status, f"The receiver answered {status}.{hint}")

    async def _pin(self, request: httpx2.Request) -> None:
        """Connect to the very address that was checked. The Host header and the certificate keep the name."""
        if self._addresses:
            host = self._url.raw_host.decode()
            if (address := await self._addresses.pin(host)) != self._pinned.host:
                self._pinned = self._url.copy_with(host=address)
            request.url, request.extensions["sni_hostname"] = self._pinned, host

    def _request(self, events: Sequence[Event]) -> httpx2.Request:
        if self._batched:
            id = "batch_" + hashlib.sha256(" ".join(event.id for event in events).encode()).hexdigest()[:32]
            kind, body = "application/cloudevents-batch+json", b"[%b]" % b",".join(event.encoded for event in events)
        else:
            id, kind, body = events[0].id, "application/cloudevents+json", events[0].encoded
        now = datetime.now(UTC)
        headers = {
            "content-type": kind,
            "user-agent": "substrate",
            "webhook-id": id,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": self._signer.sign(id, now, body),
        }
        return httpx2.Request("POST", self._url, headers=headers, content=body)


async def _discard(response: httpx2.Response) -> None:
    """Read a short reply to its end, which lets the connection be used again. A long one is cut off."""
    try:
        async for _ in response.aiter_raw():
            if response.num_bytes_downloaded > REPLY_BYTES:
                break
    finally:
        await response.aclose()


def _describe(error: Exception) -> str:
    if isinstance(error, Forbidden):
        return str(error)
    if isinstance(error, TimeoutError):
        return f"No answer within {TIMEOUT_SECONDS:g} s."
    if isinstance(error, httpx2.ConnectError):
        return f"Could not connect: {str(error)[:200] or 'the connection was closed'}."
    return f"The connection ended without an HTTP answer ({type(error).__name__})."
