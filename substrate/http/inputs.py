"""What a request may hold. A query or body with anything else is refused by name, before the store sees it."""

from functools import cache
from typing import Annotated, Any, get_origin
from urllib.parse import parse_qsl

from pydantic import BeforeValidator, ConfigDict, Field
from starlette.requests import ClientDisconnect
from starlette.types import Message, Receive, Scope

from substrate.errors import Invalid, SubstrateError, TooLarge, Unreadable
from substrate.model import jsontext
from substrate.model.inputs import Input
from substrate.model.limits import DEFAULT_PAGE, MAX_PAGE, MAX_POSITION, MAX_WAIT_SECONDS

_MAX_QUERY_KEYS = 1000

Position = Annotated[int, Field(ge=0, le=MAX_POSITION)]
Limit = Annotated[int, Field(ge=1, le=MAX_PAGE, description="The most items to return.")]


class Query(Input):
    """The keys of a query string. Each field is named as the store's method names it."""

    model_config = ConfigDict(strict=False)

    @classmethod
    def parse(cls, query_string: bytes) -> dict[str, Any]:
        """The keys that were given, as arguments for the store."""
        if not query_string and not _needs_keys(cls):
            return {}
        try:
            pairs = parse_qsl(query_string.decode(), True, errors="strict", max_num_fields=_MAX_QUERY_KEYS)
        except ValueError:
            raise Unreadable(
                "The query is not readable. Percent-encode it as UTF-8, with 1,000 keys at most."
            ) from None
        if pairs and not cls.model_fields:
            raise Invalid(f"Unknown key {pairs[0][0]!r:.80}. This route takes no query.")
        lists = {field.alias for field in cls.model_fields.values() if get_origin(field.annotation) is list}
        given: dict[str, Any] = {}
        for key, value in pairs:
            if key in lists:
                given.setdefault(key, []).append(value)
            elif key in given:
                raise Invalid(f"The query repeats the key {key!r:.80}. Give it once.")
            else:
                given[key] = value
        query = cls.of(given)
        return {name: getattr(query, name) for name in query.model_fields_set}


@cache
def _needs_keys(query: type[Query]) -> bool:
    return any(field.is_required() for field in query.model_fields.values())


def _where(text: str) -> Any:
    try:
        where = jsontext.parse(text.encode())
    except SubstrateError as error:
        raise type(error)(f"where: {error}") from None
    if not isinstance(where, dict):
        raise Invalid('where must be a JSON object, such as {"status": "open"}.')
    return where


class PageQuery(Query):
    after: str | None = Field(None, description="The `next` of the page before.")
    limit: Limit = DEFAULT_PAGE


class SnapshotQuery(Query):
    version: int | None = Field(None, ge=1, le=MAX_POSITION, description="As it was at this version.")
    observation: str | None = Field(None, description="As it was just after this observation.")
    at: str | None = Field(None, description="As it was at this time, in RFC 3339 with a zone.")


class ListQuery(PageQuery):
    type: str | None = None
    prefix: str | None = Field(None, description="How the ids of `type` must begin.")
    where: Annotated[dict[str, Any], BeforeValidator(_where)] | None = Field(
        None, description='Field values, or operators such as `{"$gt": 3}` and `{"$in": []}`.'
    )
    order: str | None = Field(None, description="A field or `$updated`, with `-` before it to descend.")
    conflicts: bool = Field(False, description="Only those in which a write lost to a concurrent one.")


class HistoryQuery(Query):
    after: Position = Field(0, description="Start after this version.")
    limit: Limit = DEFAULT_PAGE


class TimelineQuery(PageQuery):
    types: list[str] = Field(default_factory=list, alias="type", description="Only these types. May be repeated.")
    since: str | None = Field(None, description="From this time on, in RFC 3339 with a zone.")
    until: str | None = Field(None, description="Before this time.")
    descending: bool = Field(False, description="Newest first.")


class SearchQuery(PageQuery):
    q: str = Field(description="Plain text. A match has all of its words.")
    type: str | None = None
    semantic: bool = Field(False, description="Rank by meaning instead.")


class ScopeQuery(Query):
    types: list[str] = Field(default_factory=list, alias="type", description="Only these types. May be repeated.")
    entity: str | None = Field(None, description="Only this entity.")
    token: str | None = Field(None, description="A stream token, for a browser, which cannot set headers on a stream.")


class EventsQuery(ScopeQuery):
    after: Position = Field(0, description="Start after this position.")
    limit: Limit = DEFAULT_PAGE
    wait: float = Field(0, ge=0, le=MAX_WAIT_SECONDS, description="If there is no event yet, seconds to wait for one.")


class StreamQuery(ScopeQuery):
    after: Position | None = Field(None, description="Start after this position. `Last-Event-ID` wins. Default: now.")


class ReplicationQuery(Query):
    after: Position = Field(0, description="Start after this position.")
    types: list[str] = Field(default_factory=list, alias="type", description="Only these types. May be repeated.")
    skip_origin: str | None = Field(None, description="Leave out what this origin wrote.")
    limit: Limit = DEFAULT_PAGE


class NewPosition(Input):
    """The position to save."""

    position: Position


class Seek(Input):
    """The position after which delivery goes on."""

    after: Position


def header(scope: Scope, name: bytes) -> bytes | None:
    for key, value in scope["headers"]:
        if key == name:
            return bytes(value)
    return None


async def read_json(scope: Scope, receive: Receive, most_bytes: int, optional: bool) -> Any:
    """The body, whatever its content type says."""
    body = await read_body(scope, receive, most_bytes)
    return {} if optional and not body else jsontext.parse(body)


def replaying(body: bytes, receive: Receive) -> Receive:
    """A `receive` that gives again a body that was read already."""
    waiting = [{"type": "http.request", "body": body}]

    async def again() -> Message:
        return waiting.pop() if waiting else await receive()

    return again


async def read_body(scope: Scope, receive: Receive, most_bytes: int) -> bytes:
    """Reading stops as soon as it passes the limit."""
    chunks, size = [], 0
    if int(header(scope, b"content-length") or 0) <= most_bytes:
        while size <= most_bytes:
            message = await receive()
            if message["type"] == "http.disconnect":
                raise ClientDisconnect
            chunks.append(message.get("body", b""))
            size += len(chunks[-1])
            if size <= most_bytes and not message.get("more_body"):
                return b"".join(chunks)
    raise TooLarge(f"The request is larger than the limit of {most_bytes:,} bytes. Send it in smaller parts.")
