"""An instance's Ed25519 key: the origin derived from it, and the heads that it signs."""

from hashlib import sha256

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from substrate.model.records import Head

KEY_BYTES = 32


def public_key_of(private_key: bytes) -> bytes:
    return Ed25519PrivateKey.from_private_bytes(private_key).public_key().public_bytes_raw()


def origin_of(public_key: bytes) -> str:
    return sha256(public_key).hexdigest()[:32]


def sign_head(private_key: bytes, position: int, chain: bytes) -> Head:
    public_key = public_key_of(private_key)
    origin = origin_of(public_key)
    signature = Ed25519PrivateKey.from_private_bytes(private_key).sign(_head_bytes(origin, position, chain.hex()))
    return Head(
        origin=origin, public_key=public_key.hex(), position=position, chain=chain.hex(), signature=signature.hex()
    )


def is_genuine(head: Head) -> bool:
    """Whether the origin that the head names signed it."""
    try:
        public_key = bytes.fromhex(head.public_key)
        signed = _head_bytes(head.origin, head.position, head.chain)
        Ed25519PublicKey.from_public_bytes(public_key).verify(bytes.fromhex(head.signature), signed)
    except (InvalidSignature, ValueError):
        return False
    return origin_of(public_key) == head.origin


def _head_bytes(origin: str, position: int, chain: str) -> bytes:
    return f"substrate-head-1\n{origin}\n{position}\n{chain}".encode()
