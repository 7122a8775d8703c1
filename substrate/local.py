"""The store, on a database that this process reaches directly. It checks arguments; `storage` does the work."""

from __future__ import annotations

import asyncio
import builtins
import copy
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from functools import partial
from typing import Any, Self, TypeVar

from substrate import registry
from substrate.errors import Invalid, NotOpen
from substrate.feed import Feed
from substrate.model import admission, names, times, words
from substrate.model.embeddings import NewEmbeddings
from substrate.model.events import EventPage, Scope
from substrate.model.inputs import SavedHead
from substrate.model.limits import (
    DEFAULT_PAGE,
    StoreLimits,
    check_limit,
    check_number,
    check_wait,
)
from substrate.model.paging import Sees
from substrate.model.principals import (
    OPERATOR,
    STREAM_TOKEN_SECONDS,
    Guests,
    NewPolicy,
    NewPrincipal,
    NewStreamToken,
    Policy,
    Principal,
    StreamToken,
)
from substrate.model.query import Query
from substrate.model.records import (
    Content,
    Cursor,
    Head,
    Info,
    Link,
    Observation,
    Page,
    Rebuild,
    Receipt,
    Snapshot,
    Verification,
    Writer,
)
from substrate.model.replicas import Accepted, ReplicaLike, ReplicaPage, check_scope
from substrate.model.subscriptions import Delivery, NewSubscription, Subscription
from substrate.model.writes import WriteLike, check_writes
from substrate.storage import replication
from substrate.storage.addresses import open_database
from substrate.storage.clock import now_ms
from substrate.storage.commit.append import Append
from substrate.storage.database import Database, Sql
from substrate.storage.engine import Engine
from substrate.storage.maintenance import verification
from substrate.storage.reads import embeddings, listing, observations, search, timeline
from substrate.storage.tables import credentials, cursors, history, links, log, origins, subscriptions
from substrate.store import Fields, Store

T = TypeVar("T")

_FEW = 16


class LocalStore(Store):
    def __init__(self, open_database: Callable[[], Database], writer: Writer, limits: StoreLimits) -> None:
        self._open_database, self._writer, self.limits = open_database, writer, limits
        self._opened: tuple[Engine, Feed] | None = None
        self._look: Callable[[Sql], Sees] | None = None

    @classmethod
    def at(cls, address: str, writer: str | None = None, limits: StoreLimits | None = None) -> Self:
        if address == ":memory:":
            raise Invalid("A store is always on disk. For one to throw away, give a path in a temporary folder.")
        name = "local" if writer is None else names.label(writer, "A writer's name")
        return cls(partial(open_database, address), Writer(id=name, tier="local"), limits or StoreLimits())

    def acting_as(self, writer: Writer, look: Callable[[Sql], Sees] | None = None) -> Self:
        """A view of this open store for another writer. `look` starts each read: it refuses, or says what is seen."""
        view = copy.copy(self)
        view._writer, view._look = writer, look
        return view

    @property
    def engine(self) -> Engine:
        return self._parts[0]

    @property
    def _parts(self) -> tuple[Engine, Feed]:
        if self._opened is None:
            raise NotOpen
        return self._opened

    @property
    def _owner(self) -> str:
        """Whose cursors and subscriptions these are. Whoever can open the database is its operator."""
        return OPERATOR if self._writer.tier == "local" else self._writer.id

    async def _read(self, work: Callable[[Sql, Sees], T], *, by_key: bool = False) -> T:
        return await (self.engine.peek if by_key else self.engine.read)(
            lambda sql: work(sql, self._look(sql) if self._look else None)
        )

    async def _write(self, work: Callable[[Sql, Sees], T]) -> T:
        return await self.engine.write(lambda sql: work(sql, self._look(sql) if self._look else None))

    async def _open(self) -> None:
        if self._opened:
            raise Invalid("This store is open already. Call connect again for a second connection.")
        database = await asyncio.to_thread(self._open_database)
        try:
            engine = await asyncio.to_thread(Engine, database, self.limits, asyncio.get_running_loop())
        except Exception:
            database.close()
            raise
        self._opened = engine, Feed(engine)

    async def _close(self) -> None:
        if self._opened:
            (engine, feed), self._opened = self._opened, None
            await engine.close()
            await feed.close()

    async def write_all(self, writes: Sequence[WriteLike]) -> builtins.list[Receipt]:
        drafts = admission.draft(check_writes(writes, self.limits), self.limits)
        return await self.engine.append(Append(self._writer, drafts))

    async def get(
        self,
        entity: str,
        *,
        version: int | None = None,
        observation: str | None = None,
        at: datetime | str | None = None,
    ) -> Snapshot:
        entity = names.entity_name(entity)
        if [version, observation, at].count(None) < 2:
            raise Invalid("version, observation and at each name a point in the past. Give one of them.")
        if version is not None:
            check_number("version", version, 1)
        at_ms = _ms(at, "at")
        return await self._read(
            lambda sql, _: history.snapshot(sql, entity, version, observation, at_ms), by_key=at is None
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
        query, limit = Query.of(type, where, order, prefix, after, conflicts), check_limit(limit)
        return await self._read(lambda sql, sees: listing.page(sql, query, limit, sees))

    async def history(self, entity: str, *, after: int = 0, limit: int = DEFAULT_PAGE) -> Page[Observation]:
        return await self._past(observations.whole, entity, after, limit)

    async def contents(self, entity: str, *, after: int = 0, limit: int = DEFAULT_PAGE) -> Page[Content]:
        return await self._past(observations.contents, entity, after, limit)

    async def _past(self, read: observations.Reader[T], entity: str, after: int, limit: int) -> Page[T]:
        entity, after, limit = names.entity_name(entity), check_number("after", after), check_limit(limit)
        return await self._read(lambda sql, _: observations.page(sql, read, entity, after, limit), by_key=limit <= _FEW)

    async def links(self, entity: str, *, after: str | None = None, limit: int = DEFAULT_PAGE) -> Page[Link]:
        entity, limit = names.entity_name(entity), check_limit(limit)
        return await self._read(lambda sql, sees: links.page(sql, entity, after, limit, sees))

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
        span = timeline.Span(Scope.of(types, None).types, _ms(since, "since"), _ms(until, "until"), descending)
        check_limit(limit)
        return await self._read(lambda sql, sees: timeline.page(sql, span, after, limit, sees))

    async def search(
        self,
        q: str,
        *,
        type: str | None = None,
        semantic: bool = False,
        after: str | None = None,
        limit: int = DEFAULT_PAGE,
    ) -> Page[Snapshot]:
        wanted, type, limit = words.query_words(q), None if type is None else names.type_name(type), check_limit(limit)
        if semantic and wanted:
            from substrate.semantic import embed, similarities  # an extra

            [query] = await asyncio.to_thread(embed, await self.engine.read(embeddings.model), [q])
            score = partial(similarities, query)
            return await self._read(lambda sql, sees: embeddings.page(sql, score, len(query), type, after, limit, sees))
        await search.catch_up(self.engine)
        return await self._read(lambda sql, sees: search.page(sql, wanted, type, after, limit, sees))

    async def save_embeddings(self, model: str, items: Sequence[Mapping[str, Any]]) -> None:
        new = NewEmbeddings.of({"model": model, "items": items})
        await self.engine.write(lambda sql: embeddings.save(sql, new))

    async def info(self) -> Info:
        position, known = await self.engine.peek(lambda sql: (log.last_position(sql), origins.every(sql)))
        *earlier, origin = (each.origin for each in known)
        return Info(origin=origin, position=position, writer=self._writer, earlier_origins=earlier)

    async def events(
        self,
        *,
        after: int = 0,
        types: Sequence[str] | None = None,
        entity: str | None = None,
        limit: int = DEFAULT_PAGE,
        wait: float = 0,
    ) -> EventPage:
        return await self._parts[1].page(
            Scope.of(types, entity), check_number("after", after), check_limit(limit), check_wait(wait)
        )

    async def cursor(self, name: str) -> int | None:
        names.label(name, "A cursor's name")
        return await self._read(lambda sql, _: cursors.get(sql, self._owner, name))

    async def save_cursor(self, name: str, position: int) -> None:
        names.label(name, "A cursor's name")
        check_number("position", position)
        await self._write(lambda sql, _: cursors.save(sql, self._owner, name, position, now_ms()))

    async def delete_cursor(self, name: str) -> None:
        names.label(name, "A cursor's name")
        await self._write(lambda sql, _: cursors.remove(sql, self._owner, name))

    async def cursors(self, *, after: str | None = None, limit: int = DEFAULT_PAGE) -> Page[Cursor]:
        _check_page(after, limit)
        return await self._read(lambda sql, _: cursors.page(sql, self._owner, after or "", limit))

    async def subscribe(
        self,
        url: str,
        *,
        types: Sequence[str] | None = None,
        entity: str | None = None,
        after: int | None = None,
        max_batch: int = 1,
    ) -> Subscription:
        new = NewSubscription.of({"url": url, "types": types, "entity": entity, "after": after, "max_batch": max_batch})
        return await self._write(lambda sql, sees: subscriptions.create(sql, self._owner, new, now_ms(), sees))

    async def subscription(self, id: str) -> Subscription:
        _check_subscription(id)
        return await self._read(lambda sql, sees: subscriptions.get(sql, self._owner, id, sees))

    async def subscriptions(self, *, after: str | None = None, limit: int = DEFAULT_PAGE) -> Page[Subscription]:
        _check_page(after, limit)
        return await self._read(lambda sql, sees: subscriptions.page(sql, self._owner, after, limit, sees))

    async def unsubscribe(self, id: str) -> None:
        _check_subscription(id)
        await self._write(lambda sql, _: subscriptions.remove(sql, self._owner, id))

    async def deliveries(self, id: str, *, after: str | None = None, limit: int = DEFAULT_PAGE) -> Page[Delivery]:
        _check_subscription(id)
        _check_page(after, limit)
        return await self._read(lambda sql, _: subscriptions.deliveries(sql, self._owner, id, after, limit))

    async def seek(self, id: str, after: int) -> Subscription:
        _check_subscription(id)
        check_number("after", after)
        return await self._write(lambda sql, sees: subscriptions.seek(sql, self._owner, id, after, sees))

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
        return await registry.create_principal(self.engine, self._writer, new)

    async def principals(self, *, after: str | None = None, limit: int = DEFAULT_PAGE) -> Page[Principal]:
        page = await self.list(registry.PRINCIPALS, after=after, limit=limit)
        return Page[Principal](
            items=[registry.as_principal(each.entity, each.fields) for each in page.items], next=page.next
        )

    async def revoke_principal(self, id: str) -> None:
        await registry.revoke_principal(self.engine, self._writer, id)

    async def set_policy(
        self,
        type: str,
        *,
        guests: Guests = "closed",
        guest_fields: Sequence[str] | None = None,
        schema: Fields | None = None,
    ) -> Policy:
        new = NewPolicy.of({"guests": guests, "guest_fields": guest_fields, "schema": schema})
        return await registry.set_policy(self.engine, self._writer, type, new)

    async def policies(self, *, after: str | None = None, limit: int = DEFAULT_PAGE) -> Page[Policy]:
        page = await self.list(registry.POLICIES, after=after, limit=limit)
        return Page[Policy](items=[registry.as_policy(each.entity, each.fields) for each in page.items], next=page.next)

    async def stream_token(self, seconds: int = STREAM_TOKEN_SECONDS) -> StreamToken:
        token, expires = credentials.new_token(), now_ms() + 1000 * NewStreamToken.of({"seconds": seconds}).seconds
        await self._write(lambda sql, _: credentials.add_for_stream(sql, token, self._owner, expires, now_ms()))
        return StreamToken(token=token, expires_at=times.from_ms(expires))

    async def replicas(
        self,
        *,
        after: int = 0,
        types: Sequence[str] | None = None,
        skip_origin: str | None = None,
        limit: int = DEFAULT_PAGE,
    ) -> ReplicaPage:
        wanted = replication.Wanted(check_scope(types, skip_origin), skip_origin, check_limit(limit))
        return await replication.page(self.engine, wanted, check_number("after", after), self._look)

    async def accept(self, items: Sequence[ReplicaLike]) -> Accepted:
        return await replication.accept(self.engine, self._writer, items)

    async def verify(self, head: Head | None = None) -> Verification:
        return await verification.verify(self.engine, SavedHead.of({"head": head}).head)

    async def rebuild(self) -> Rebuild:
        return await verification.rebuild(self.engine)


def _ms(moment: datetime | str | None, what: str) -> int | None:
    return None if moment is None else times.to_ms(times.moment(moment, what))


def _check_page(after: str | None, limit: int) -> None:
    check_limit(limit)
    if after is not None:
        names.label(after, "after")


def _check_subscription(id: str) -> None:
    names.label(id, "A subscription's id")
