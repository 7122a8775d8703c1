"""Which parked runs wait on which entities, and a stream of events over just the types that this needs.

No wake-up is lost if a run's evidence is read after `watch`: what was written earlier is seen by that read, and what is
written later lies beyond the stream's position, from which the stream starts again whenever it gains a type.
"""

import asyncio
import re
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import aclosing

from substrate import Event, Store

ALWAYS = frozenset({"run", "message"})
_MOST_TYPES = 100  # that a scope may name
_ENTITY = re.compile(r"(_?[a-zA-Z]\w{0,63})/(.+)", re.ASCII)


class Wakeups:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._entities: dict[str, set[str]] = {}  # by run
        self._runs: dict[str, dict[str, None]] = {}  # by entity, in order of arrival
        self._needed = Counter(ALWAYS)
        self._followed: frozenset[str] | None = ALWAYS  # None is everything
        self._position = 0
        self._stream: asyncio.Task[None] | None = None

    def watch(self, id: str, entities: Iterable[str]) -> None:
        """Replace what this run waits on."""
        for entity in self._entities.pop(id, ()):
            del self._runs[entity][id]
            if not self._runs[entity]:
                del self._runs[entity]
            self._needed -= Counter([_type(entity)])
        # One hand-written name that the store refuses must not end the stream for every run.
        matches = (_ENTITY.fullmatch(str(entity)) for entity in entities)
        names = {f"{match[1].lower()}/{match[2]}" for match in matches if match and len(match[1]) <= 64}
        if names:
            self._entities[id] = names
        for entity in names:
            self._runs.setdefault(entity, {})[id] = None
            self._needed[_type(entity)] += 1
        if self._stream and self._followed is not None and not self._followed >= self._needed.keys():
            self._stream.cancel()

    def woken_by(self, event: Event) -> list[str]:
        if event.entity_type == "run" and event.op == "observe" and "status" not in event.changed:
            return []
        return list(self._runs.get(event.entity, ()))

    async def follow(self, after: int, notice: Callable[[Event], None]) -> None:
        """Pass on the events after a position, until cancelled or the store fails."""
        self._position = after
        while True:
            self._followed = self._wanted()
            self._stream = stream = asyncio.create_task(self._read(notice))
            try:
                await asyncio.wait([stream])
            finally:
                stream.cancel()
                await asyncio.wait([stream])
            if not stream.cancelled():
                stream.result()

    def _wanted(self) -> frozenset[str] | None:
        return frozenset(self._needed) if len(self._needed) <= _MOST_TYPES else None

    async def _read(self, notice: Callable[[Event], None]) -> None:
        types = None if self._followed is None else sorted(self._followed)
        async with aclosing(self._store.follow(after=self._position, types=types)) as events:
            async for event in events:
                if self._stream and self._stream.cancelling():
                    return  # the position must not move on under the old scope
                self._position = event.position
                notice(event)
                # A type that is no longer needed is dropped only when one of its events arrives. Dropping it at
                # once would cost a reconnection for each wait.
                if event.entity_type not in self._needed and self._wanted() is not None:
                    return


def _type(entity: str) -> str:
    return entity.partition("/")[0]
