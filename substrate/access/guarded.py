"""The store as one caller may use it. Every surface goes through here, so grants are enforced in one place.

An abstract method of `Store` that this class does not define is refused, so a new one is the operator's until it is
added. The others only call abstract ones.
"""

from __future__ import annotations

import abc
import builtins
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import httpx

from substrate.access import events, syncing, writing
from substrate.access.addresses import AddressGuard
from substrate.access.callers import Caller, Guest, Member, Sight
from substrate.access.rates import RateLimit
from substrate.local import LocalStore
from substrate.model import names
from substrate.model.events import Event, EventPage, Scope
from substrate.model.limits import DEFAULT_PAGE, check_limit, check_number, check_wait
from substrate.model.records import Info, Observation, Page, Receipt
from substrate.model.replicas import Accepted, ReplicaLike, ReplicaPage
from substrate.model.subscriptions import NewSubscription, Subscription
from substrate.model.writes import WriteLike
from substrate.storage import replication
from substrate.storage.database import Sql
from substrate.storage.tables import history, subscriptions
from substrate.store import Store

Guarded = TypeVar("Guarded", bound=type[Store])


@dataclass(frozen=True)
class Shared:
    """What all callers of one server have in common."""

    store: LocalStore
    addresses: AddressGuard
    guest_writes: RateLimit | None = None


def _refused(name: str) -> Any:
    async def method(self: GuardedStore, *arguments: Any, **options: Any) -> None:
        await self.check()
        raise self.caller.refusal(f"use {name}")

    return method


def _refusing_the_rest(cls: Guarded) -> Guarded:
    for name in cls.__abstractmethods__:
        setattr(cls, name, _refused(name))
    abc.update_abstractmethods(cls)
    return cls


def _of_entity(name: str) -> Any:
    """A read of one entity."""

    async def method(self: GuardedStore, entity: str, **options: Any) -> Any:
        return await getattr(self._viewing_entity(entity), name)(entity, **options)

    return method


def _of_its_own(name: str) -> Any:
    """Something that each principal keeps apart from all others'."""

    async def method(self: GuardedStore, *arguments: Any, **options: Any) -> Any:
        if not isinstance(self.caller, Member):
            raise self.caller.refusal(f"use {name}")
        return await getattr(self._viewing(), name)(*arguments, **options)

    return method


@_refusing_the_rest
class GuardedStore(Store):
    def __init__(self, shared: Shared, caller: Caller, proof: bytes | None = None) -> None:
        self._shared, self._store, self.caller, self._proof = shared, shared.store, caller, proof
        self._pages = events.Pages(shared.store, caller)

    async def _open(self) -> None:
        """The server opens and closes the store."""

    async def _close(self) -> None:
        """The server opens and closes the store."""

    async def check(self) -> None:
        """Raise `Unauthorized` if the credential no longer holds."""
        await self._store.engine.peek(self.caller.sight)

    async def write_all(self, writes: Sequence[WriteLike]) -> builtins.list[Receipt]:
        caller, engine = self.caller, self._store.engine
        if isinstance(caller, Member):
            return await writing.write_as_member(engine, caller, writes, self._proof)
        if not isinstance(caller, Guest):
            raise caller.refusal("write")
        if self._shared.guest_writes is not None:
            self._shared.guest_writes.spend(caller.address, len(writes))
        return await writing.write_as_guest(engine, caller, writes)

    get = _of_entity("get")
    links = _of_entity("links")

    async def history(self, entity: str, **options: Any) -> Page[Observation]:
        return await self._without_hidden_links(await self._viewing_entity(entity).history(entity, **options))

    async def list(self, type: str | None = None, **options: Any) -> Any:
        return await self._viewing(Scope.of(None if type is None else [type], None)).list(type, **options)

    async def search(self, q: str, *, type: str | None = None, **options: Any) -> Any:
        return await self._viewing(Scope.of(None if type is None else [type], None)).search(q, type=type, **options)

    async def timeline(self, *, types: Sequence[str] | None = None, **options: Any) -> Page[Observation]:
        view = self._viewing(Scope.of(types, None))
        return await self._without_hidden_links(await view.timeline(types=types, **options))

    async def info(self) -> Info:
        await self.check()
        return await self._store.acting_as(self.caller.writer).info()

    async def events(
        self,
        *,
        after: int = 0,
        types: Sequence[str] | None = None,
        entity: str | None = None,
        limit: int = DEFAULT_PAGE,
        wait: float = 0,
    ) -> EventPage:
        scope, after, limit = Scope.of(types, entity), check_number("after", after), check_limit(limit)
        return await self._pages.next(scope, after, limit, check_wait(wait))

    async def still_sees(self, sent: Sequence[Event]) -> bool:
        """Whether events that were read a while ago may still be sent."""
        seen = await self._store.engine.peek(lambda sql: events.visible(self.caller.sight(sql).sees, sent))
        return len(seen) == len(sent)

    async def subscribe(self, url: str, **options: Any) -> Subscription:
        if not isinstance(self.caller, Member):
            raise self.caller.refusal("subscribe")
        new = NewSubscription.of({"url": url, **options})
        subscriptions.check_url(new.url)
        await self._shared.addresses.pin(httpx.URL(new.url).raw_host.decode())
        return await self._viewing(Scope.of(new.types, new.entity)).subscribe(url, **options)

    async def replicas(self, *, types: Sequence[str] | None = None, **options: Any) -> ReplicaPage:
        await self.check()
        member = syncing.peer(self.caller, Scope.of(types, None).types)
        view = self._store.acting_as(member.writer, partial(syncing.outgoing, member))
        return await view.replicas(types=types, **options)

    async def accept(self, items: Sequence[ReplicaLike]) -> Accepted:
        await self.check()
        member = syncing.peer(self.caller)
        return await replication.accept(self._store.engine, member.writer, items, partial(syncing.incoming, member))

    cursor = _of_its_own("cursor")
    save_cursor = _of_its_own("save_cursor")
    delete_cursor = _of_its_own("delete_cursor")
    cursors = _of_its_own("cursors")
    subscription = _of_its_own("subscription")
    subscriptions = _of_its_own("subscriptions")
    unsubscribe = _of_its_own("unsubscribe")
    deliveries = _of_its_own("deliveries")
    seek = _of_its_own("seek")
    stream_token = _of_its_own("stream_token")

    def _viewing(self, scope: Scope | None = None, then: Callable[[Sight], None] | None = None) -> LocalStore:
        """The store, checking at the start of each of its transactions what the caller may see."""
        caller = self.caller
        if caller.events_only:
            raise caller.refusal("do this")

        def look(sql: Sql) -> Callable[[str], bool]:
            sight = caller.sight(sql)
            if scope is not None:
                events.check_scope(caller, sight, scope)
            if then is not None:
                then(sight)
            return sight.sees

        return self._store.acting_as(caller.writer, look)

    def _viewing_entity(self, entity: str) -> LocalStore:
        entity = names.entity_name(entity)

        def hide(sight: Sight) -> None:
            if not sight.sees(entity):  # the thread of others reads as one that does not exist
                raise history.unknown(entity)

        return self._viewing(Scope(entity=entity), hide)

    async def _without_hidden_links(self, page: Page[Observation]) -> Page[Observation]:
        """A link is for readers of both ends. Its place stays, since versions have no gaps."""
        if not (ends := {item.link["to"] for item in page.items if item.link}):
            return page
        seen = await self._store.engine.read(lambda sql: set(filter(self.caller.sight(sql).sees, ends)))
        blank = {"link": None, "kind": None, "body": None, "caused_by": None}
        items = [
            item.model_copy(update=blank) if item.link and item.link["to"] not in seen else item for item in page.items
        ]
        return page.model_copy(update={"items": items})


async def check_reads_everything(store: Store) -> None:
    """For figures about the whole store."""
    if isinstance(store, GuardedStore):
        await store.check()
        caller = store.caller
        if not isinstance(caller, Member) or caller.events_only or "*" not in caller.principal.read:
            raise caller.refusal("read figures about the whole store", "That takes read on *.")


def guarded(shared: Shared, caller: Caller, proof: bytes | None = None) -> GuardedStore:
    return GuardedStore(shared, caller, proof)  # type: ignore[abstract]  # the rest is refused
