"""Keeps the embeddings of snapshots current, for search by meaning.

It works a page of events at a time, so that many changes of one entity cost one embedding. The cursor passes a page
only after its vectors are saved.
"""

import asyncio
import hashlib
import re
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from consumers.kit.parking import PARKED
from consumers.kit.retries import patiently
from harness.queries import PROTECTED_TYPES
from substrate import Event, Forbidden, NotFound, Snapshot, Store, semantic
from substrate.paging import every

_CURSOR = re.compile(r"embed-([0-9a-f]{8})-[0-9a-f]{8}")  # digests of the model and of the types
_PAGE = 1000
_BATCH = 32
_WAIT_SECONDS = 30
_REMEMBERED = 100_000
_LEFT_OUT = frozenset({*PROTECTED_TYPES, PARKED})


class Embedder:
    """Embeds the entities of `types`, or else of every type but the store's, the harness's and the kit's own."""

    def __init__(self, store: Store, model: str = semantic.DEFAULT_MODEL, types: Sequence[str] = ()) -> None:
        self._store, self._model = store, model
        self._types = sorted({type.lower() for type in types})
        self.name = f"embed-{_digest(model)}-{_digest(','.join(self._types))}"
        self.embedded = 0
        self._versions: dict[str, int] = {}

    async def run(self, *, once: bool = False, rebuild: bool = False) -> None:
        """Go on until cancelled, or with `once` until what was in the log at the start is covered."""
        # A scope or a model that does not work must fail before any cursor is touched.
        await patiently(self._store.events, types=self._types, limit=1)
        await asyncio.to_thread(semantic.embed, self._model, [])
        position = await patiently(self._find_place, rebuild)
        end = (await patiently(self._store.info)).position
        read = partial(self._store.events, types=self._types, limit=_PAGE, wait=0 if once else _WAIT_SECONDS)
        while True:
            page = await patiently(read, after=position)
            stale = list(dict.fromkeys(event.entity for event in page.items if self._is_news(event)))
            for start in range(0, len(stale), _BATCH):
                await patiently(self._embed, stale[start : start + _BATCH])
            if page.next != position:
                position = page.next
                await patiently(self._store.save_cursor, self.name, position)
            if once and (position >= end or not page.items):
                return

    async def _find_place(self, rebuild: bool) -> int:
        # This model's vectors replace the last one's, so a return to that model has to start afresh too.
        async for cursor in every(self._store.cursors):
            if cursor.position and (ours := _CURSOR.fullmatch(cursor.name)) and ours[1] != _digest(self._model):
                await self._store.save_cursor(cursor.name, 0)
        if rebuild:
            self._versions.clear()
            await self._store.save_cursor(self.name, 0)
        return await self._store.cursor(self.name) or 0

    def _is_news(self, event: Event) -> bool:
        type = event.entity_type
        chosen = type in self._types if self._types else type not in _LEFT_OUT and not type.startswith("_")
        return chosen and event.version > self._versions.get(event.entity, 0)

    async def _embed(self, entities: list[str]) -> None:
        snapshots = [snapshot for entity in entities if (snapshot := await self._read(entity))]
        if not snapshots:
            return
        vectors = await asyncio.to_thread(semantic.embed, self._model, [text_of(each) for each in snapshots])
        rows = [
            {"entity": snapshot.entity, "version": snapshot.version, "vector": vector}
            for snapshot, vector in zip(snapshots, vectors, strict=True)
        ]
        await self._store.save_embeddings(self._model, rows)
        self.embedded += len(rows)
        if len(self._versions) > _REMEMBERED:
            self._versions.clear()
        self._versions.update((snapshot.entity, snapshot.version) for snapshot in snapshots)

    async def _read(self, entity: str) -> Snapshot | None:
        try:
            return await self._store.get(entity)
        except (NotFound, Forbidden):
            return None


def text_of(snapshot: Snapshot) -> str:
    """The text in the fields, in order. Without any, the name, so that no earlier text's vector is left standing."""
    return "\n".join(_strings(snapshot.fields)) or snapshot.entity


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str) and value.strip():
        yield value
    elif isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:8]
