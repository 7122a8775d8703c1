"""Every write carries an idempotency key, its caller's or one made here, so sending it again never doubles it."""

import re
import secrets
import time
from collections.abc import Sequence
from typing import Any

from substrate.client.link import Link, Request
from substrate.errors import Conflict, Invalid, NotFound, NotOpen, SubstrateError, Unavailable
from substrate.model.writes import Write
from substrate.operations import WRITE

# The writes were checked here before they were sent, so only an earlier server can refuse one of their keys.
_UNKNOWN_KEY = re.compile(r"^(?:Write \d+ of \d+: )?Unknown key '([\w.]+)'")


async def send(link: Link, writes: Sequence[Write]) -> Any:
    """The server's reply. If the writes may have been saved without one, the error says so and gives their keys."""
    # Ordered by time, since random keys scatter over the server's index and slow it down.
    stem = f"auto-{time.time_ns():016x}{secrets.token_hex(8)}"
    keyed = [
        write if write.idempotency_key else write.model_copy(update={"idempotency_key": f"{stem}-{index}"})
        for index, write in enumerate(writes)
    ]
    body = b",".join(write.__pydantic_serializer__.to_json(write, exclude_defaults=True) for write in keyed)
    request = Request(WRITE.method, WRITE.path, body=b"[%b]" % body)
    try:
        return await link.call(request)
    except SubstrateError as error:
        if isinstance(error, Invalid) and (lacked := _UNKNOWN_KEY.search(str(error))):
            raise Invalid(
                f"{link.url} runs an earlier Substrate, which lacks {lacked[1]}. Nothing was written. "
                "Upgrade that server, or write without it.",
                **error.details,
            ) from None
        keys = [write.idempotency_key for write in keyed]
        if request.in_doubt and isinstance(error, NotOpen):
            raise NotOpen(
                "The write may have been saved: this store was closed before its reply came. "
                "Connect again, then read the entity or send it again with the same keys.",
                idempotency_keys=keys,
            ) from None
        # A conflict is found after the keys are looked up, so it proves that no earlier attempt was saved.
        if not request.in_doubt or isinstance(error, Conflict | NotFound | Invalid):
            raise
        cause = f"{link.url} gave no reply to it, and sending it again ended in: {error.code}"
        raise Unavailable(
            f"The write may have been saved: {cause}. Read the entity, or send it again with the same keys.",
            idempotency_keys=keys,
        ) from error
