"""The operator's token: generated once into a file that only its owner can read, and found again by local clients.

A server that uses the file leaves a pointer to it, named by its port, and holds a lock on the pointer while it lives.
So the token is offered only to a loopback address where a server of this user is listening, never to whatever took
the port after a crash.
"""

import fcntl
import hashlib
import ipaddress
import json
import logging
import os
import re
import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from substrate import files, textfiles
from substrate.errors import Invalid, Unavailable, Unreadable
from substrate.storage.addresses import is_postgres, shown

log = logging.getLogger(__name__)

_TOKEN = re.compile(r"[!-~]{1,1000}")


def check_token(token: str, what: str = "The token") -> str:
    """The token without the white space that copying adds. A refusal never quotes it."""
    if not isinstance(token, str) or not _TOKEN.fullmatch(token.strip()):
        raise Invalid(f"{what} must be 1 to 1,000 ASCII characters without spaces. Set it again.")
    return token.strip()


def token_file(database: str) -> Path:
    if is_postgres(database):
        return _state() / "tokens" / f"{hashlib.sha256(shown(database).encode()).hexdigest()[:16]}.token"
    return Path(f"{database}.token").expanduser()


def stored_token(path: Path) -> str:
    """The token in `path`, which is generated if there is none."""
    try:
        if not path.exists():
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with suppress(FileExistsError):  # Of two servers that start together, the first one wins.
                files.write(path, f"sub_{secrets.token_urlsafe(32)}\n".encode(), overwrite=False, private=True)
        elif path.stat().st_mode & 0o077:
            path.chmod(0o600)
        return _read(path)
    except OSError as error:
        raise Unavailable(f"Cannot keep the token in {path}: {error.strerror}. Fix that, or give --token.") from None


@contextmanager
def announced(path: Path, host: str, port: int) -> Iterator[None]:
    """For this block, local clients of the server bound to this address find the token in `path`."""
    with ExitStack() as stack:
        try:
            pointer = _pointer(port)
            pointer.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with files.writing(pointer, private=True) as file:
                held = os.dup(file.fileno())  # This copy keeps the lock after the file is closed.
                stack.callback(os.close, held)
                fcntl.flock(held, fcntl.LOCK_EX)
                file.write(json.dumps({"host": host, "token_file": str(path.resolve())}).encode())
            stack.callback(pointer.unlink, missing_ok=True)
        except (OSError, RuntimeError) as error:
            log.warning("Local clients will need SUBSTRATE_TOKEN, since the token cannot be announced: %s", error)
        yield


def find_token(host: str, port: int) -> str | None:
    """The token of this user's own server at this address, if one is running there."""
    if not is_loopback(host):
        return None
    try:
        with _pointer(port).open() as file:
            with suppress(BlockingIOError):
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                return None  # nobody holds it, so that server is gone
            server = json.load(file)
        wildcard = "::" if ":" in host else "0.0.0.0"
        if server["host"] in (host, wildcard) or (host == "localhost" and server["host"] in ("127.0.0.1", "::1", "::")):
            return _read(Path(server["token_file"]))
    except (OSError, RuntimeError, ValueError, KeyError, Invalid, Unreadable):
        pass
    return None


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _read(path: Path) -> str:
    return check_token(textfiles.decode(path.read_bytes(), str(path)), f"The token in {path}")


def _pointer(port: int) -> Path:
    return _state() / "servers" / f"{port}.json"


def _state() -> Path:
    state = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state"
    return Path(state) / "substrate"
