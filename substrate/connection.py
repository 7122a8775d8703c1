"""Choosing a kind of connection from the store's address."""

import os

from substrate.errors import Invalid
from substrate.model.limits import StoreLimits
from substrate.storage.addresses import is_postgres
from substrate.store import Store

DEFAULT_STORE = "substrate.db"


def connect(
    store: str | os.PathLike[str] | None = None,
    *,
    token: str | None = None,
    key: str | os.PathLike[str] | None = None,
    writer: str | None = None,
    limits: StoreLimits | None = None,
) -> Store:
    """A store to open with `async with`: a path, a `postgresql://` URL or an HTTP URL.

    The default is `SUBSTRATE_STORE`, else substrate.db.
    The credential for HTTP is `token`, or `key`: a private key's file or text, which signs each request. Default:
    `SUBSTRATE_KEY`, else `SUBSTRATE_TOKEN`. `writer` names the writer for direct access, or whose `key` it is. `limits`
    apply to direct access; a server has its own.
    """
    address = store_address(store)
    # Imported here so that a command pays only for the kind it uses.
    if is_http(address):
        from substrate.client.store import HttpStore

        if key and token:
            raise Invalid("A token and a key each say who is calling. Give one of them.")
        if not token and (key := key or os.environ.get("SUBSTRATE_KEY")):
            from substrate.keys import read_signing_key

            return HttpStore(address, key=read_signing_key(key, writer))
        return HttpStore(address, token=token or os.environ.get("SUBSTRATE_TOKEN"))
    if key:
        raise Invalid("A key signs requests to a server, but this store is a database. Give its URL, or no key.")
    if "://" in address and not is_postgres(address):
        scheme = address.partition("://")[0]
        raise Invalid(f"A store cannot be reached by {scheme}://. Give a path, an HTTP URL or a postgresql:// URL.")
    from substrate.local import LocalStore

    return LocalStore.at(address, writer=writer, limits=limits)


def store_address(given: str | os.PathLike[str] | None) -> str:
    return os.fspath(given or os.environ.get("SUBSTRATE_STORE") or DEFAULT_STORE)


def is_http(address: str) -> bool:
    return address.lower().startswith(("http://", "https://"))
