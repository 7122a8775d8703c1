"""Checking a request signed by RFC 9421 with Ed25519: it is whole, fresh, and accepted once by any process.

    if is_signed(scope):
        signed = await verify_request(scope, body, find_key, engine, public_url)

`body` is the request's bytes as they came, empty if it has none. `await find_key(principal_id)` gives the public key
in hex (`keys.public_key` makes that of what users give), or None for a principal that is unknown, revoked, expired or
without a key. `public_url` is that of `serve --public-url`. Call it once a request: a second call is a replay.

`signed.proof` is set only for a POST /v1/observations whose writes are stored as they were sent, and goes to
`Append(proof=...)` with the tier `signed`. Whatever another request adds to the log has no proof, so it must not have
that tier. A bad signature raises `Unauthorized`; an array over several entities raises `Invalid`.
"""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from hashlib import sha256
from typing import Any, NamedTuple
from urllib.parse import quote, urlsplit

import http_sf
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from http_message_signatures import HTTPMessageSignaturesException, HTTPMessageVerifier, MappingKeyResolver, algorithms
from starlette.datastructures import Headers
from starlette.types import Scope

from substrate.errors import Invalid, Unauthorized
from substrate.model import proofs
from substrate.storage.clock import now_ms
from substrate.storage.engine import Engine
from substrate.storage.tables import nonces

MAX_AGE_SECONDS = 300
MAX_AHEAD_SECONDS = 60

_COMPONENTS = ("@method", "@target-uri")
_URL_CHARACTERS = "%/?:@!$&'()*+,;="
_HOW = 'Sign "@method", "@target-uri" and, with a body, "content-digest", and give created, keyid and nonce.'


class Signed(NamedTuple):
    principal: str
    proof: bytes | None


@dataclass
class _Message:
    method: str
    url: str
    headers: Headers


class _Verifier(HTTPMessageVerifier):
    def validate_created_and_expires(self, sig_input: Any, max_age: Any = None) -> None:
        """Left to `_fresh_until`, which reads the clock that nonces expire by."""


def is_signed(scope: Scope) -> bool:
    return not {b"signature", b"signature-input"}.isdisjoint(dict(scope["headers"]))


def check_public_url(url: str) -> str:
    try:
        parts = urlsplit(url.strip())
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and url.isascii()
    except ValueError:
        usable = False
    if not usable or any(mark in url.strip() for mark in "?#@ "):
        raise Invalid(f"The public URL {url!r:.80} is not usable. Write it like https://state.example.com.")
    host = parts.netloc.lower().removesuffix(":443" if parts.scheme == "https" else ":80")
    return f"{parts.scheme}://{host}{parts.path.rstrip('/')}"


async def verify_request(
    scope: Scope,
    body: bytes,
    find_key: Callable[[str], Awaitable[str | None]],
    engine: Engine,
    public_url: str | None = None,
) -> Signed:
    headers = Headers(scope=scope)
    message = _Message(scope["method"], _target(scope, headers, public_url), headers)
    parameters, signature = _read(headers, bool(body))
    expires_ms = _fresh_until(parameters, now_ms() // 1000) * 1000 + 999
    principal = parameters["keyid"]
    # An unknown name is refused in the same words as a wrong key, so that names cannot be probed.
    refusal = Unauthorized(
        "The signature is not accepted. Check that keyid is a principal with this key, neither revoked nor expired, "
        f"and that the signed target is {message.url!r:.200}. Behind a proxy, the server needs --public-url."
    )
    if not (found := await find_key(principal)):
        raise refusal
    public_key = bytes.fromhex(found)
    keys = {principal: Ed25519PublicKey.from_public_bytes(public_key)}
    resolver = MappingKeyResolver(public_keys=keys, private_keys={})
    verifier = _Verifier(signature_algorithm=algorithms.ED25519, key_resolver=resolver)
    try:
        results = verifier.verify(message, require_components=_COMPONENTS)
    except (HTTPMessageSignaturesException, InvalidSignature):
        raise refusal from None
    try:
        (result,) = await asyncio.to_thread(verifier.verify_body, message, results, body)
    except HTTPMessageSignaturesException as error:
        raise Unauthorized(f"The body is not the one that was signed: {error!s:.120}. {_HOW}") from None

    base = "\n".join(f"{name}: {value}" for name, value in result.covered_components.items())
    nonce = sha256(f"{principal}\n{result.nonce or base}".encode()).digest()
    if not await engine.write(lambda sql: nonces.spend(sql, nonce, expires_ms, now_ms())):
        raise Unauthorized("This signed request was received before. Sign each attempt afresh, with a new nonce.")
    if message.method != "POST" or not message.url.partition("?")[0].endswith(proofs.WRITE_PATH):
        return Signed(principal, None)
    if not await engine.compute(proofs.check_request, body, size=len(body), caller=principal):
        return Signed(principal, None)
    return Signed(principal, proofs.Proof(public_key, base, signature, body).encode())


def _target(scope: Scope, headers: Headers, public_url: str | None) -> str:
    """The URL as the client wrote it. The decoded path would lose the difference between / and %2F."""
    target = scope["raw_path"] + (b"?" + scope["query_string"] if scope["query_string"] else b"")
    return (public_url or f"{scope['scheme']}://{headers.get('host', '')}") + quote(target, safe=_URL_CHARACTERS)


def _read(headers: Headers, has_body: bool) -> tuple[dict[str, Any], bytes]:
    """The one signature's parameters and bytes, not yet trusted."""
    try:
        ((components, parameters),) = _members(headers, "signature-input")
        ((signature, _),) = _members(headers, "signature")
        covered = [name for name, _ in components]
    except (ValueError, TypeError):
        raise Unauthorized(f"Signature-Input and Signature must hold one signature, by RFC 9421. {_HOW}") from None
    for name in (*_COMPONENTS, "content-digest") if has_body else _COMPONENTS:
        if name not in covered:
            raise Unauthorized(f'The signature does not cover "{name}". {_HOW}')
    if not isinstance(parameters.get("keyid"), str):
        raise Unauthorized(f"The signature has no keyid, which is the principal's id. {_HOW}")
    return parameters, signature


def _members(headers: Headers, name: str) -> list[Any]:
    parsed: Any = http_sf.parse(", ".join(headers.getlist(name)).encode(), tltype="dictionary")
    return list(parsed.values())


def _fresh_until(parameters: dict[str, Any], now: int) -> int:
    created, expires = parameters.get("created"), parameters.get("expires", now)
    if type(created) is not int or type(expires) is not int:
        raise Unauthorized(f"The signature's created, and any expires, must be whole seconds since 1970. {_HOW}")
    if not -MAX_AHEAD_SECONDS <= now - created <= MAX_AGE_SECONDS:
        raise Unauthorized(
            f"The signature is dated {abs(now - created):,} seconds {'ago' if created < now else 'ahead'}; the limits "
            f"are {MAX_AGE_SECONDS} ago and {MAX_AHEAD_SECONDS} ahead. Check the clocks, and sign it afresh."
        )
    if expires < now:
        raise Unauthorized("The signature has expired. Sign the request afresh.")
    return created + MAX_AGE_SECONDS
