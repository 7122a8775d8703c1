"""Signing one attempt at a request, by RFC 9421. Each call takes a new time and nonce, so a resend is no replay."""

import secrets

import httpx2
from http_message_signatures import HTTPMessageSigner, MappingKeyResolver, algorithms

from substrate.keys import SigningKey


def sign(request: httpx2.Request, key: SigningKey) -> None:
    resolver = MappingKeyResolver(public_keys={}, private_keys={key.principal: key.private})
    HTTPMessageSigner(signature_algorithm=algorithms.ED25519, key_resolver=resolver).sign(
        request,
        key_id=key.principal,
        label="sig",
        nonce=secrets.token_urlsafe(16),
        covered_component_ids=("@method", "@target-uri"),
        body=request.content or None,
    )
