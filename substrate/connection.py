"""Choosing a kind of connection from the store's address."""

import os

from substrate.errors import Invalid
from substrate.model.limits import StoreLimits
from substrate.store import Store

DEFAULT_STORE = "substrate.db"


def connect(
    store: str | os.PathLike[str] | None = None,
    *,
    token: str | None = None,
    writer: str | None = None,
    limits: StoreLimits | None = None,
) -> Store:
    """A store to open with `async with`: a path or an HTTP URL. Default: `SUBSTRATE_STORE`, else substrate.db.

    `token` (default `SUBSTRATE_TOKEN`) is the credential for HTTP. `writer` and `limits` apply to direct access; a
    server takes the writer from the token, and has its own limits.
    """
    address = store_address(store)
    # Imported here so that a command pays only for the kind it uses.
    if is_http(address):
        from substrate.client.store import HttpStore

        return HttpStore(address, token=token or os.environ.get("SUBSTRATE_TOKEN"))
    if "://" in address:
        raise Invalid(f"A store cannot be reached by {address.partition('://')[0]}://. Give a path or an HTTP URL.")
    from substrate.local import LocalStore

    return LocalStore.at(address, writer=writer, limits=limits)


def store_address(given: str | os.PathLike[str] | None) -> str:
    return os.fspath(given or os.environ.get("SUBSTRATE_STORE") or DEFAULT_STORE)


def is_http(address: str) -> bool:
    return address.lower().startswith(("http://", "https://"))
