"""Entities and types as resources. Notifications come from the caller's own view of the log.

So they tell of writes from any process, and of nothing that the caller may not read.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Collection
from contextlib import aclosing
from typing import Any
from urllib.parse import unquote

from mcp_types import ResourceTemplate

from substrate.errors import Invalid, SubstrateError
from substrate.mcp import replies
from substrate.mcp.tools import PAGE
from substrate.model import names
from substrate.store import Store

log = logging.getLogger(__name__)
Notify = Callable[[str], Awaitable[None]]

JSON = "application/json"
MOST_WATCHED = 100
_SCHEME = "substrate://"

TEMPLATES = [
    ResourceTemplate(name="entity", uri_template=_SCHEME + "{type}/{+id}", description="Its fields.", mime_type=JSON),
    ResourceTemplate(name="type", uri_template=_SCHEME + "{type}", description="Its latest entities.", mime_type=JSON),
]


def target(uri: str) -> str:
    """The entity or the type that a URI names."""
    if not uri.startswith(_SCHEME):
        raise Invalid(f"{uri!r:.80} is not a resource here. Use {_SCHEME}<type>/<id> or {_SCHEME}<type>.")
    name = unquote(uri.removeprefix(_SCHEME), errors="surrogateescape")
    return names.entity_name(name) if "/" in name else names.type_name(name)


async def read(store: Store, uri: str) -> str:
    if "/" in (name := target(uri)):
        return replies.text(replies.snapshot(await store.get(name)))
    return replies.text(replies.page(await store.list(name, order="-$updated", limit=PAGE), replies.snapshot))


class Watch:
    """Some resources, and the position up to which the client has been notified of their changes."""

    def __init__(self, store: Store, uris: Collection[str], after: int) -> None:
        if len(uris) > MOST_WATCHED:
            raise Invalid(f"At most {MOST_WATCHED} resources can be watched at once. Watch {_SCHEME}<type> instead.")
        self._store, self.after = store, after
        self.targets = {uri: target(uri) for uri in uris}
        wanted = set(self.targets.values())
        self._scope: dict[str, Any] = {"types": sorted({names.type_of(name) for name in wanted})}
        if len(wanted) == 1 and "/" in min(wanted):
            self._scope = {"entity": min(wanted)}

    async def check(self) -> None:
        """Raise now what `tell` would raise at its start."""
        if self.targets:
            await self._store.events(after=self.after, limit=1, **self._scope)

    async def tell(self, notify: Notify) -> None:
        if not self.targets:
            return
        async with aclosing(self._store.follow(after=self.after, **self._scope)) as events:
            async for event in events:
                for uri, name in self.targets.items():
                    if name in (event.entity, event.entity_type):
                        await notify(uri)
                self.after = event.position


class Subscriptions:
    """What a client of a handshake protocol has subscribed to, one URI at a time. One task follows them all."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._watch = Watch(store, (), 0)
        self._task: asyncio.Task[None] | None = None
        self._changing = asyncio.Lock()

    async def change(self, uri: str, wanted: bool, notify: Notify) -> None:
        async with self._changing:
            old = self._watch
            uris = old.targets.keys() | {uri} if wanted else old.targets.keys() - {uri}
            new = Watch(self._store, uris, (await self._store.info()).position)
            await new.check()
            await self.stop()
            if old.targets:
                new.after = old.after
            self._watch, self._task = new, asyncio.create_task(self._tell(new, notify))

    async def stop(self) -> None:
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])

    async def _tell(self, watch: Watch, notify: Notify) -> None:
        try:
            await watch.tell(notify)
        except SubstrateError as error:
            log.warning("Resource notifications have ended. %s", error)
