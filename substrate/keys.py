"""Ed25519 keys as people keep them: PEM, OpenSSH, or for a public key, hex or base64. No refusal quotes a key."""

import base64
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from substrate import files
from substrate.errors import Invalid
from substrate.model.principals import principal_id
from substrate.textfiles import read_text

_MAX_FILE_BYTES = 2**16
_PEM = re.compile(r"-----BEGIN ([A-Z ]+)-----(.*?)-----END \1-----", re.DOTALL)
_PRINCIPAL = re.compile(r"^[ \t]*principal:[ \t]*(\S.*?)\s*$", re.IGNORECASE | re.MULTILINE)
_MAKE_ONE = "Make one with `substrate principals keygen ID FILE`."


class SigningKey(NamedTuple):
    principal: str
    private: Ed25519PrivateKey


def public_key(text: str) -> str:
    """The key as it is stored: 64 hex digits."""
    text = text.strip()
    key: object = None
    if "PRIVATE KEY" in text:
        raise Invalid("That is a private key, which must stay with its owner. Give the public key.")
    with suppress(ValueError, UnsupportedAlgorithm):
        if pem := _pem(text):
            key = serialization.load_pem_public_key(pem)
        elif text.startswith("ssh-"):
            key = serialization.load_ssh_public_key(text.encode())
        elif len(text) == 64:
            key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(text))
        else:
            raw = base64.b64decode(text.rstrip("=") + "=", altchars=b"-_", validate=True)
            key = Ed25519PublicKey.from_public_bytes(raw)
    if not isinstance(key, Ed25519PublicKey):
        raise Invalid(f"That is not an Ed25519 public key in hex, base64, PEM or OpenSSH form. {_MAKE_ONE}")
    return key.public_bytes_raw().hex()


def read_public_key(given: str) -> str:
    """From a file, or from the text itself."""
    path = os.path.expanduser(given)
    return public_key(read_text(path, _MAX_FILE_BYTES) if os.path.exists(path) else given)


def read_signing_key(given: str | os.PathLike[str], principal: str | None = None) -> SigningKey:
    """From a file, or from a file's text. The line `Principal: ID` in it says whose it is, unless `principal` does."""
    text = os.fspath(given)
    if "PRIVATE KEY" not in text:
        if not os.path.exists(os.path.expanduser(text)) and re.fullmatch(r"[\w+/=-]{43,}", text):
            raise Invalid(f"There is no such key file. Give its path, or all of its text. {_MAKE_ONE}")
        text = read_text(os.path.expanduser(text), _MAX_FILE_BYTES)
    pem, key = _pem(text), None
    load = serialization.load_ssh_private_key if b"OPENSSH" in pem else serialization.load_pem_private_key
    try:
        key = load(pem, None)
    except TypeError:
        raise Invalid("The key is protected by a passphrase. Give a copy without one.") from None
    except (ValueError, UnsupportedAlgorithm):
        pass
    if not isinstance(key, Ed25519PrivateKey):
        raise Invalid(f"The key is not an Ed25519 private key in PEM or OpenSSH form. {_MAKE_ONE}")
    if principal is None:
        if not (named := _PRINCIPAL.search(_PEM.sub("", text).replace("\\n", "\n").replace("\r", "\n"))):
            raise Invalid("The key does not say whose it is. Add the line `Principal: ID` to it, or give --writer ID.")
        principal = named[1]
    return SigningKey(principal_id(principal), key)


def generate(principal: str, path: Path) -> str:
    """Save a new private key where only its owner can read it, never over another file. Returns the public key."""
    key = Ed25519PrivateKey.generate()
    pem = key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    line = f"Principal: {principal_id(principal)}\n"
    try:
        files.write(path, line.encode() + pem, overwrite=False, private=True)
    except FileExistsError:
        raise Invalid(f"{path} exists already, and was left untouched. Name a new file.") from None
    except OSError as error:
        raise Invalid(f"Cannot save the key in {path}: {error.strerror}. Name another place.") from None
    return key.public_key().public_bytes_raw().hex()


def _pem(text: str) -> bytes:
    """The first PEM block, without what editors and secret stores do to its white space."""
    found = _PEM.search(text.replace("\\n", "\n"))
    if not found:
        return b""
    return f"-----BEGIN {found[1]}-----\n{''.join(found[2].split())}\n-----END {found[1]}-----\n".encode(
        errors="replace"
    )
