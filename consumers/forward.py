"""Forwards events to a receiver that cannot catch up by itself: signed, in order, and tried again until accepted.

A receiver that is down or busy is waited for, however long it takes. An event that it keeps refusing is parked.
"""

import asyncio
import base64
import hashlib
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from functools import partial

import httpx2
from standardwebhooks import Webhook

from consumers.kit.retries import Halt, NotAccepted, TryLater
from substrate import Event, Invalid, outbound
from substrate.operator_token import is_loopback

TIMEOUT_SECONDS = 15.0
_CONNECT_SECONDS = 5.0
_REPLY_BYTES = 64 * 2**10
_SECRET_BYTES = 16
_BUSY = {429, 502, 503, 504}


@asynccontextmanager
async def forwarding(url: str, secret: str) -> AsyncIterator[Callable[[Event], Awaitable[None]]]:
    """A consumer's handler that sends each event to `url`."""
    address, signer = check_url(url), _signer(secret)
    async with _client(address) as client:

        async def send(event: Event) -> None:
            now = datetime.now(UTC)
            headers = {
                "content-type": "application/cloudevents+json",
                "user-agent": "substrate",
                "webhook-id": event.id,
                "webhook-timestamp": str(int(now.timestamp())),
                "webhook-signature": signer.sign(event.id, now, event.encoded),
            }
            _judge(await _post(client, client.build_request("POST", address, headers=headers, content=event.encoded)))

        yield send


def _client(address: httpx2.URL) -> httpx2.AsyncClient:
    timeout = httpx2.Timeout(None, connect=_CONNECT_SECONDS)
    limits = httpx2.Limits(keepalive_expiry=1)
    with outbound.checking_environment():
        trusted = outbound.certificates()
        # A proxy cannot reach this machine's loopback, and its refusals would park every event.
        direct = httpx2.AsyncHTTPTransport(verify=trusted, limits=limits) if is_loopback(address.host) else None
        return httpx2.AsyncClient(verify=trusted, timeout=timeout, limits=limits, transport=direct)


async def _post(client: httpx2.AsyncClient, request: httpx2.Request) -> httpx2.Response:
    response = None
    try:
        async with asyncio.timeout(TIMEOUT_SECONDS):
            response = await outbound.on_a_live_connection(partial(client.send, stream=True), request)
            async for _ in response.aiter_raw():
                if response.num_bytes_downloaded > _REPLY_BYTES:
                    break
    except (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError) as error:
        raise TryLater(f"Could not connect: {str(error) or 'no answer'}.") from None
    except (TimeoutError, httpx2.HTTPError) as error:
        if response is None:
            raise NotAccepted(f"The receiver gave no answer ({type(error).__name__}).") from None
    finally:
        if response is not None:
            await response.aclose()
    return response


def _judge(response: httpx2.Response) -> None:
    if response.is_success:
        return
    answer = f"The receiver answered {response.status_code}."
    if response.status_code == 410:
        raise Halt(f"{answer} It wants no more events. Run this again to go on from the same event.")
    if response.status_code in _BUSY:
        raise TryLater(answer, seconds=retry_after(response.headers.get("retry-after", ""), datetime.now(UTC)))
    raise NotAccepted(answer + (" Redirects are not followed: give the final URL." if response.is_redirect else ""))


def retry_after(header: str, now: datetime) -> float | None:
    """The seconds that a Retry-After header asks for, as a number or as a date."""
    if header.isascii() and header.isdigit():
        return float(header)
    try:
        moment = parsedate_to_datetime(header)
    except (ValueError, OverflowError):
        return None
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - now).total_seconds()


def check_url(text: str) -> httpx2.URL:
    with suppress(httpx2.InvalidURL, ValueError):
        url = httpx2.URL(text)
        port_fits = url.port is None or 0 < url.port < 2**16
        if url.scheme in ("http", "https") and url.host and port_fits and " " not in text:
            return url
    raise Invalid("The URL is not an HTTP address. Give a whole one without spaces, such as http://127.0.0.1:8801/.")


def default_name(url: str, *scope: str) -> str:
    """The same for the same receiver and scope. It leaves out the URL's path, which often is a credential."""
    digest = hashlib.sha256("\n".join([url, *scope]).encode(errors="backslashreplace")).hexdigest()[:8]
    return f"forward-{check_url(url).host.replace(':', '.')[:60]}-{digest}"


def _signer(secret: str) -> Webhook:
    encoded = secret.strip().removeprefix("whsec_")
    with suppress(ValueError):
        key = base64.b64decode(encoded + "=" * (-len(encoded) % 4), validate=True)
        if len(key) >= _SECRET_BYTES:
            return Webhook(key)
    raise Invalid(
        f"The secret must be whsec_ and then at least {_SECRET_BYTES} bytes in base64."
        " Make one with: echo whsec_$(openssl rand -base64 32)"
    )
