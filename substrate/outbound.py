"""What every HTTP client in the three packages shares: which certificates it trusts, and how it reports a bad setup."""

import os
import ssl
from collections.abc import Iterator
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
