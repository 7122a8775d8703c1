"""The store over HTTP, with the same results and errors as direct access."""

from __future__ import annotations

import builtins
from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import aclosing
from datetime import datetime
from typing import Any, TypeVar
from urllib.parse import quote

from pydantic import BaseModel, ValidationError

from substrate.client import sse, writing
from substrate.client.link import REPLY_SECONDS, Link, Request
from substrate.errors import NotFound, Unavailable
from substrate.keys import SigningKey
from substrate.model import jsontext, names, records, times
from substrate.model.cursors import SavedPosition
from substrate.model.embeddings import NewEmbeddings
from substrate.model.events import Event, EventPage, Scope
from substrate.model.inputs import SavedHead
from substrate.model.limits import (
    DEFAULT_PAGE,
    MAX_POSITION,
    StoreLimits,
    check_limit,
    check_number,
    check_wait,
)
from substrate.model.principals import (
    STREAM_TOKEN_SECONDS,
    Guests,
    NewPolicy,
    NewPrincipal,
    NewStreamToken,
    Policy,
    Principal,
    StreamToken,
    principal_id,
)
from substrate.model.query import Query
from substrate.model.records import Cursor, Head, Info, Observation, Page, Rebuild, Receipt, Snapshot, Verification
from substrate.model.replicas import Accepted, Offered, ReplicaLike, ReplicaPage, check_scope
from substrate.model.subscriptions import Delivery, NewSubscription, Subscription
from substrate.model.writes import WriteLike, check_guest_writes
from substrate.store import Fields, Store

Shape = TypeVar("Shape", bound=BaseModel)

_WIDEST = StoreLimits(array_writes=MAX_POSITION, depth=180)  # the server applies its own


class HttpStore(Store):
    """Opening it makes no request. Without a token, that of this user's own local server is found by its port."""

    def __init__(self, url: str, *, token: str | None = None, key: SigningKey | None = None) -> None:
        self._link = Link(url, token, key)

    async def _open(self) -> None:
        self._link.open()

    async def _close(self) -> None:
        await self._link.close()

    async def write_all(self, writes: Sequence[WriteLike]) -> builtins.list[Receipt]:
        checked = [
            write.model_copy(update={"entity": names.type_of(write.entity)}) if bare else write
            for write, bare in check_guest_writes(writes, _WIDEST)
        ]
        replies = await writing.send(self._link, checked)
        if not isinstance(replies, builtins.list) or len(replies) != len(checked):
            raise self._not_a_store()
        receipts = [self._read(Receipt, reply) for reply in replies]
        return [
            receipt.model_copy(update={"replayed": False})
            if receipt.replayed and not write.idempotency_key
            else receipt
            for write, receipt in zip(checked, receipts, strict=True)
        ]

    async def get(
        self,
        entity: str,
        *,
        version: int | None = None,
        observation: str | None = None,
        at: datetime | str | None = None,
    ) -> Snapshot:
        return await self._get(
            Snapshot,
            f"/v1/entities/{_entity(entity)}",
            version=None if version is None else check_number("version", version, 1),
            observation=observation,
            at=_time(at, "at"),
        )

    async def list(
        self,
        type: str | None = None,
        *,
        where: Fields | None = None,
        order: str | None = None,
        prefix: str | None = None,
        conflicts: bool = False,
        after: str | None = None,
        limit: int = DEFAULT_PAGE,
    ) -> Page[Snapshot]:
        Query.of(type, where, order, prefix, None, conflicts)  # a URL would turn a wrong type into text
        return await self._get(
            Page[Snapshot],
            "/v1/entities",
            type=type,
            where=None if where is None else jsontext.encode(dict(where)).decode(),
            order=order,
            prefix=prefix,
            conflicts=conflicts or None,
            after=after,
            limit=check_limit(limit),
        )

    async def history(self, entity: str, *, after: int = 0, limit: int = DEFAULT_PAGE) -> Page[Observation]:
        path = f"/v1/history/{_entity(entity)}"
        return await self._get(Page[Observation], path, after=check_number("after", after), limit=check_limit(limit))

    async def links(self, entity: str, *, after: str | None = None, limit: int = DEFAULT_PAGE) -> Page[records.Link]:
        return await self._get(
            Page[records.Link], f"/v1/links/{_entity(entity)}", after=after, limit=check_limit(limit)
        )

    async def timeline(
        self,
        *,
        types: Sequence[str] | None = None,
        since: datetime | str | None = None,
        until: datetime | str | None = None,
        descending: bool = False,
        after: str | None = None,
        limit: int = DEFAULT_PAGE,
    ) -> Page[Observation]:
        return await self._get(
            Page[Observation],
            "/v1/timeline",
            type=Scope.of(types, None).types,
            since=_time(since, "since"),
            until=_time(until, "until"),
            descending=descending or None,
            after=after,
            limit=check_limit(limit),
        )

    async def search(
        self,
        q: str,
        *,
        type: str | None = None,
        semantic: bool = False,
        after: str | None = None,
        limit: int = DEFAULT_PAGE,
    ) -> Page[Snapshot]:
        query = {"q": q, "type": type, "semantic": semantic or None, "after": after, "limit": check_limit(limit)}
        # The first search after many writes has to index them.
        return await self._ask(Page[Snapshot], Request("GET", "/v1/search", query, reply_seconds=None, quick=False))

    async def save_embeddings(self, model: str, items: Sequence[Mapping[str, Any]]) -> None:
        new = NewEmbeddings.of({"model": model, "items": items})
        await self._link.call(Request("PUT", "/v1/embeddings", body=jsontext.encode(new)))

    async def info(self) -> Info:
        return await self._get(Info, "/v1/info")

    async def events(
        self,
        *,
        after: int = 0,
        types: Sequence[str] | None = None,
        entity: str | None = None,
        limit: int = DEFAULT_PAGE,
        wait: float = 0,
    ) -> EventPage:
        query = {"after": check_number("after", after), "limit": check_limit(limit), "wait": check_wait(wait) or None}
        query |= _scope(types, entity)
        return await self._ask(
            EventPage, Request("GET", "/v1/events", query, reply_seconds=wait + REPLY_SECONDS, quick=not wait)
        )

    async def follow(
        self, *, after: int | None = None, types: Sequence[str] | None = None, entity: str | None = None
    ) -> AsyncGenerator[Event, None]:
        start = None if after is None else check_number("after", after)
        async with aclosing(sse.follow(self._link, start, _scope(types, entity))) as events:
            async for event in events:
                yield event

    async def cursor(self, name: str) -> int | None:
        try:
            return (await self._get(SavedPosition, _cursor(name))).position
        except NotFound:
            return None

    async def save_cursor(self, name: str, position: int) -> None:
        body = jsontext.encode({"position": check_number("position", position)})
        await self._link.call(Request("PUT", _cursor(name), body=body))

    async def delete_cursor(self, name: str) -> None:
        await self._link.call(Request("DELETE", _cursor(name)))

    async def cursors(self, *, after: str | None = None, limit: int = DEFAULT_PAGE) -> Page[Cursor]:
        return await self._get(Page[Cursor], "/v1/cursors", after=after, limit=check_limit(limit))

    async def subscribe(
        self,
        url: str,
        *,
        types: Sequence[str] | None = None,
        entity: str | None = None,
        after: int | None = None,
        max_batch: int = 1,
    ) -> Subscription:
        wanted = NewSubscription.of(
            {"url": url, "types": types, "entity": entity, "after": after, "max_batch": max_batch}
        )
        jsontext.check(dict(wanted), "subscription", 2)
        request = Request("POST", "/v1/subscriptions", body=jsontext.encode(wanted), resend=False)
        try:
            return await self._ask(Subscription, request)
        except Unavailable as error:
            if not request.in_doubt:
                raise
            raise Unavailable(
                f"The subscription may have been made, but {self._link.url} gave no reply, so its secret is lost. "
                "List the subscriptions, end it if it is there, and subscribe again."
            ) from error

    async def subscription(self, id: str) -> Subscription:
        return await self._get(Subscription, _subscription(id))

    async def subscriptions(self, *, after: str | None = None, limit: int = DEFAULT_PAGE) -> Page[Subscription]:
        return await self._get(Page[Subscription], "/v1/subscriptions", after=after, limit=check_limit(limit))

    async def unsubscribe(self, id: str) -> None:
        request = Request("DELETE", _subscription(id))
        try:
            await self._link.call(request)
        except NotFound:
            if not request.in_doubt:  # otherwise it was the attempt without a reply that ended it
                raise

    async def deliveries(self, id: str, *, after: str | None = None, limit: int = DEFAULT_PAGE) -> Page[Delivery]:
        return await self._get(Page[Delivery], f"{_subscription(id)}/deliveries", after=after, limit=check_limit(limit))

    async def seek(self, id: str, after: int) -> Subscription:
        body = jsontext.encode({"after": check_number("after", after)})
        return await self._ask(Subscription, Request("POST", f"{_subscription(id)}/seek", body=body))

    async def create_principal(
        self,
        id: str,
        *,
        read: Sequence[str] = (),
        write: Sequence[str] = (),
        admin: Sequence[str] | bool = (),
        sync: Sequence[str] | bool = (),
        public_key: str | None = None,
        expires_at: datetime | str | None = None,
    ) -> Principal:
        granted = {"read": read, "write": write, "admin": admin, "sync": sync}
        new = NewPrincipal.of({"id": id, **granted, "public_key": public_key, "expires_at": expires_at})
        jsontext.check(new.public_key, "public_key", 1)
        request = Request("POST", "/v1/principals", body=jsontext.encode(new), resend=False)
        try:
            return await self._ask(Principal, request)
        except Unavailable as error:
            if not request.in_doubt:
                raise
            raise Unavailable(
                f"The principal may have been made, but {self._link.url} gave no reply, so its token is lost. "
                "List the principals. If it is there, revoke it and use another id."
            ) from error

    async def principals(self, *, after: str | None = None, limit: int = DEFAULT_PAGE) -> Page[Principal]:
        return await self._get(Page[Principal], "/v1/principals", after=after, limit=check_limit(limit))

    async def revoke_principal(self, id: str) -> None:
        await self._link.call(Request("DELETE", f"/v1/principals/{_segment(principal_id(id))}"))

    async def set_policy(
        self,
        type: str,
        *,
        guests: Guests = "closed",
        guest_fields: Sequence[str] | None = None,
        schema: Fields | None = None,
    ) -> Policy:
        new = NewPolicy.of({"guests": guests, "guest_fields": guest_fields, "schema": schema})
        return await self._ask(
            Policy, Request("PUT", f"/v1/policies/{names.type_name(type)}", body=jsontext.encode(new))
        )

    async def policies(self, *, after: str | None = None, limit: int = DEFAULT_PAGE) -> Page[Policy]:
        return await self._get(Page[Policy], "/v1/policies", after=after, limit=check_limit(limit))

    async def stream_token(self, seconds: int = STREAM_TOKEN_SECONDS) -> StreamToken:
        body = jsontext.encode(NewStreamToken.of({"seconds": seconds}))
        return await self._ask(StreamToken, Request("POST", "/v1/stream-tokens", body=body))

    async def replicas(
        self,
        *,
        after: int = 0,
        types: Sequence[str] | None = None,
        skip_origin: str | None = None,
        limit: int = DEFAULT_PAGE,
    ) -> ReplicaPage:
        query = {"after": check_number("after", after), "type": check_scope(types, skip_origin)}
        return await self._get(
            ReplicaPage, "/v1/replication", **query, skip_origin=skip_origin, limit=check_limit(limit)
        )

    async def accept(self, items: Sequence[ReplicaLike]) -> Accepted:
        body = jsontext.encode(Offered.of({"items": items}))
        return await self._ask(Accepted, Request("POST", "/v1/replication", body=body))

    async def verify(self, head: Head | None = None) -> Verification:
        body = jsontext.encode(SavedHead.of({"head": head}))
        return await self._ask(Verification, Request("POST", "/v1/verify", body=body, reply_seconds=None, quick=False))

    async def rebuild(self) -> Rebuild:
        return await self._ask(Rebuild, Request("POST", "/v1/rebuild", reply_seconds=None, quick=False))

    async def _get(self, shape: type[Shape], path: str, /, **query: Any) -> Shape:
        return await self._ask(shape, Request("GET", path, query))

    async def _ask(self, shape: type[Shape], request: Request) -> Shape:
        return self._read(shape, await self._link.call(request))

    def _read(self, shape: type[Shape], reply: Any) -> Shape:
        try:
            return shape.model_validate(reply)
        except ValidationError:
            raise self._not_a_store() from None

    def _not_a_store(self) -> Unavailable:
        return Unavailable(f"{self._link.url} answered, but not as a store does. Check the address.")


def _scope(types: Sequence[str] | None, entity: str | None) -> dict[str, Any]:
    scope = Scope.of(types, entity)
    return {"type": scope.types, "entity": scope.entity}


def _time(moment: datetime | str | None, what: str) -> str | None:
    return None if moment is None else times.moment(moment, what).isoformat()


def _entity(name: str) -> str:
    return quote(names.entity_name(name))


def _cursor(name: str) -> str:
    return "/v1/cursors/" + _segment(names.label(name, "A cursor's name"))


def _subscription(id: str) -> str:
    if "/" in names.label(id, "A subscription's id"):
        raise NotFound(f"There is no subscription {id!r:.80}. List the subscriptions to see their ids.")
    return f"/v1/subscriptions/{_segment(id)}"


def _segment(text: str) -> str:
    return quote(text, safe="").replace(".", "%2E")  # or else . and .. would be read as steps in the path
