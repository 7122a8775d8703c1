"""What every HTTP client in the three packages shares: its certificates, its report of a bad setup, and resending."""

import os
import ssl
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager

import httpx2

from substrate.errors import Invalid


def certificates(*, trust_env: bool = True) -> ssl.SSLContext:
    """Those that the environment names, or else certifi's. Loading them takes tens of milliseconds."""
    if trust_env and any(map(os.environ.get, ("SSL_CERT_FILE", "SSL_CERT_DIR"))):
        return httpx2.create_ssl_context()
    import certifi  # httpx2 would trust the system's certificates, which a slim container may not have

    return ssl.create_default_context(cafile=certifi.where())


@contextmanager
def checking_environment() -> Iterator[None]:
    """Make a client in this block, since that is when the proxy and certificate variables are read."""
    try:
        yield
    except (ImportError, OSError, ValueError, httpx2.InvalidURL) as error:
        raise Invalid(
            f"The environment's proxy or certificates cannot be used ({error}). "
            "Check HTTP_PROXY, HTTPS_PROXY, ALL_PROXY, NO_PROXY and SSL_CERT_FILE."
        ) from None


async def on_a_live_connection(
    send: Callable[[httpx2.Request], Awaitable[httpx2.Response]], request: httpx2.Request
) -> httpx2.Response:
    """Send a request that is safe to repeat, through a client that has one request in flight at a time.

    A server may close a kept connection at any moment. If one that was reused ends without an answer, the request goes
    out once more, on a new connection. What happens on a new connection is final.
    """
    reused = True

    async def trace(step: str, details: object) -> None:
        nonlocal reused
        reused = reused and not step.endswith("connect_tcp.started")

    request.extensions["trace"] = trace
    try:
        return await send(request)
    except (httpx2.ReadError, httpx2.WriteError, httpx2.RemoteProtocolError) as error:
        # A malformed answer raises the same class as a closed connection, so only the text tells them apart.
        answered = isinstance(error, httpx2.RemoteProtocolError) and "disconnected" not in str(error)
        if answered or not reused:
            raise
    return await send(request)
