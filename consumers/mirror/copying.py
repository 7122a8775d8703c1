"""Brings a copy up to date. It is made from the snapshot, never from the event, so repeating an event is harmless."""

import asyncio
from collections.abc import Awaitable, Callable, Collection
from typing import Protocol

from consumers.kit.consumer import Consumer
from consumers.kit.retries import patiently
from consumers.kit.tasks import together
from substrate import Event, NotFound, Snapshot, Store

_LOOK_SECONDS = 0.1


class Target(Protocol):
    """Where the copy is kept. Each call is safe to repeat."""

    async def put(self, snapshot: Snapshot, *, restored: bool) -> None: ...

    async def remove(self, entity: str, *, erased: bool) -> None: ...


def copier(store: Store, target: Target, types: Collection[str]) -> Callable[[Event], Awaitable[None]]:
    """A consumer's handler that keeps `target` like the store."""

    async def copy(event: Event) -> None:
        if event.entity_type not in types:
            return  # a link is signalled in the scope of its other end too
        try:
            snapshot = await store.get(event.entity)
        except NotFound:
            if event.op in ("delete", "erase"):
                await target.remove(event.entity, erased=event.op == "erase")
        else:
            await target.put(snapshot, restored=event.op == "restore")

    return copy


async def catch_up(store: Store, consumer: Consumer, name: str) -> None:
    """Run a consumer until its cursor has passed what is in the log now."""
    end = (await patiently(store.info)).position

    async def passed() -> None:
        while True:
            await asyncio.sleep(_LOOK_SECONDS)
            position = await patiently(store.cursor, name)
            if position is not None and position >= end:
                return

    await together(consumer.run(), passed())
