"""Replies: JSON for results, and an RFC 9457 problem for every error."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from starlette.types import Send

from substrate.errors import RateLimited, SubstrateError
from substrate.model import jsontext

Headers = Sequence[tuple[bytes, bytes]]

JSON = "application/json"
PROBLEM = "application/problem+json"


class UnknownRoute(SubstrateError):
    """Not a `NotFound`, so that a wrong base URL never reads as a missing entity."""

    code, status = "unknown_route", 404


class MethodNotAllowed(SubstrateError):
    code, status = "method_not_allowed", 405


@dataclass(slots=True)
class Reply:
    value: Any
    status: int = 200
    headers: Headers = ()
    media_type: str = JSON

    async def send(self, send: Send) -> None:
        body, headers = b"", [*self.headers]
        if self.status != 204:
            body = self.value if isinstance(self.value, bytes) else jsontext.encode(self.value)
            headers += [(b"content-type", self.media_type.encode()), (b"content-length", b"%d" % len(body))]
        await send({"type": "http.response.start", "status": self.status, "headers": headers})
        await send({"type": "http.response.body", "body": body})


def problem(error: SubstrateError, headers: Headers = ()) -> Reply:
    if error.status == 401:
        headers = [*headers, (b"www-authenticate", b"Bearer")]
    if isinstance(error, RateLimited):
        headers = [*headers, (b"retry-after", b"%d" % error.details["retry_after"])]
    return Reply(error.to_problem(), error.status, headers, PROBLEM)
