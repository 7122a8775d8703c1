"""The evidence kept with a signed observation, which can be checked with nothing but that observation.

    fault(header, payload)  ->  None, or what is wrong, in words such as "its proof is missing"

A proof is one line of JSON (the public key, the RFC 9421 signature base and its signature), then the request's body.
It shows that the holder of that key, under the writer's name, asked for exactly this content on this entity. Whose
key it is rests on the store that took the request.
"""

import re
from typing import Any, NamedTuple, Self

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from substrate.errors import Invalid, SubstrateError, TooLarge
from substrate.model import admission, jsontext, names, times
from substrate.model.header import Header, Payload, read_change
from substrate.model.limits import UNLIMITED
from substrate.model.writes import UPDATES, Write

WRITE_PATH = "/v1/observations"
MAX_KEPT_BYTES = 32 * 2**20

_DIGEST = re.compile(r'"content-digest"(;|$)')


class Proof(NamedTuple):
    public_key: bytes
    base: str
    signature: bytes
    body: bytes

    def encode(self) -> bytes:
        line = {"public_key": self.public_key.hex(), "base": self.base, "signature": self.signature.hex()}
        return jsontext.encode(line) + b"\n" + self.body

    @classmethod
    def decode(cls, data: bytes) -> Self:
        line, _, body = data.partition(b"\n")
        parts = jsontext.decode(line)
        return cls(bytes.fromhex(parts["public_key"]), parts["base"], bytes.fromhex(parts["signature"]), body)


def check_request(body: bytes) -> bool:
    """Refuse what a signed request may not hold, and return whether its writes get a proof.

    What else is wrong with it is for the store to say.
    """
    writes = _writes(body)
    named = [write.get("entity") for write in writes if isinstance(write, dict)]
    entities = sorted({names.entity_name(name) for name in named if isinstance(name, str) and "/" in name})
    if len(entities) > 1:
        raise Invalid(
            f"A signed request covers one entity, but this array writes to {entities[0]} and {entities[1]}. "
            "Nothing was written. Send one array for each entity, or use a token to commit them together."
        )
    for write in writes:
        if isinstance(write, dict) and write.get("op") == "erase" and (len(writes) > 1 or _expects_fields(write)):
            raise Invalid(
                "An erase keeps its proof, which would hold what it erases. Nothing was written. "
                "Send a signed erase alone, and expect a version rather than fields or where."
            )
    if not all(map(_is_provable, writes)):
        return False
    if len(writes) > 1 and len(writes) * len(body) > MAX_KEPT_BYTES:
        raise TooLarge(
            f"Each of these {len(writes):,} signed writes would keep the whole request of {len(body):,} bytes as its "
            f"proof; the limit is {MAX_KEPT_BYTES:,} bytes in all. Nothing was written. Send shorter arrays."
        )
    return True


def fault(header: Header, payload: Payload) -> str | None:
    """Why the payload's proof does not show that the header's writer signed this observation; None if it does."""
    if not payload.proof:
        return "it is marked as signed, but its proof is missing"
    try:
        return _fault(header, payload, Proof.decode(payload.proof))
    except InvalidSignature:
        return "its signature does not hold"
    except (SubstrateError, ValueError, TypeError, LookupError, AttributeError):  # a peer may send any bytes
        return "its proof cannot be read"


def _fault(header: Header, payload: Payload, proof: Proof) -> str | None:
    import http_sf  # here, since most stores hold no proof
    from http_message_signatures import ContentDigest, HTTPMessageSignaturesException

    Ed25519PublicKey.from_public_bytes(proof.public_key).verify(proof.signature, proof.base.encode())
    covered = dict(line.split(": ", 1) for line in proof.base.split("\n"))
    if covered['"@method"'] != "POST" or not covered['"@target-uri"'].partition("?")[0].endswith(WRITE_PATH):
        return "its proof is of a request that is not a write"
    parsed: Any = http_sf.parse(covered['"@signature-params"'].encode(), tltype="list")
    if parsed[0][1]["keyid"] != header.writer:
        return "it was signed in the name of another writer"
    try:
        if not ContentDigest.verify_components({k: v for k, v in covered.items() if _DIGEST.match(k)}, proof.body):
            return "its signature does not cover the request's body"
    except HTTPMessageSignaturesException:
        return "the request in its proof is not the one that was signed"
    if not any(_asked_for(Write.of(write), header, payload) for write in filter(_is_provable, _writes(proof.body))):
        return "it is not among the writes that its writer signed"
    return None


def _asked_for(write: Write, header: Header, payload: Payload) -> bool:
    observed_at = write.observed_at and times.to_ms(write.observed_at)
    stated = write.entity, write.op, write.kind, observed_at, write.caused_by
    if stated != (header.entity, header.op, header.kind, header.observed_at, header.caused_by):
        return False
    (draft,) = admission.draft([write], UNLIMITED)
    change = read_change(payload.change)
    if write.op in ("unpin", "fork"):
        change.pop("copied", None)  # taken from a snapshot by the store
    return jsontext.same(read_change(draft.change), change) and jsontext.same(
        write.body, jsontext.decode(payload.body or b"null")
    )


def _expects_fields(write: dict[str, Any]) -> bool:
    return isinstance(expect := write.get("expect"), dict) and bool(expect.get("fields") or expect.get("where"))


def _is_provable(write: Any) -> bool:
    """Whether every peer can check a proof of it. The first release refuses a key that it lacks, even an empty one."""
    if not isinstance(write, dict):
        return True
    has_where = isinstance(expect := write.get("expect"), dict) and "where" in expect
    return not has_where and write.keys().isdisjoint([*UPDATES, "scrub"])


def _writes(body: bytes) -> list[Any]:
    given = jsontext.parse(body)
    return given if isinstance(given, list) else [given]
