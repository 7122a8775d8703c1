"""Where a LangGraph thread lives in the store. Everything but the thread's own entity is named by its generation."""

import re
import secrets
from collections.abc import AsyncIterator, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Self

from langgraph.checkpoint.base import writes_sort_key

from consumers.langgraph.pools import digest, write_in_batches
from substrate import Conflict, ExpectationFailed, Gone, Invalid, NotFound, Observation, Snapshot, Store
from substrate.paging import every

THREAD = "langgraph_thread"
CHECKPOINT = "langgraph_checkpoint"
POOLS = ("langgraph_messages", "langgraph_values")

_PLAIN = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.:@-]{0,63}")
_ID_BYTES = 64
_LATEST = ("checkpoint_ns", "checkpoint_id", "step")


@dataclass
class Saved:
    """What one checkpoint's history adds up to. Writes may arrive before the checkpoint does."""

    fields: dict[str, Any] = field(default_factory=dict)
    body: dict[str, Any] = field(default_factory=dict)
    writes: dict[tuple[str, int], dict[str, Any]] = field(default_factory=dict)

    def add(self, observation: Observation) -> None:
        if observation.kind == "removed" or observation.erased:
            self.fields, self.body, self.writes = {}, {}, {}
        elif observation.kind == "checkpoint":
            self.fields, self.body = observation.fields, observation.body
        elif observation.kind == "writes":
            for write in observation.body:
                key = write["task_id"], write["index"]
                if write["index"] < 0 or key not in self.writes:  # an error or interrupt replaces the last one
                    self.writes[key] = write

    def ordered_writes(self) -> list[dict[str, Any]]:
        return sorted(self.writes.values(), key=lambda it: writes_sort_key(it["task_path"], it["task_id"], it["index"]))


@dataclass(frozen=True)
class Thread:
    store: Store
    id: str
    generation: str | None = None
    exists: bool = False

    @classmethod
    async def find(cls, store: Store, thread_id: object) -> Self:
        thread = cls(store, str(thread_id))
        try:
            return cls.of(store, await store.get(thread.entity))
        except Gone:
            raise
        except NotFound:
            return thread

    @classmethod
    def of(cls, store: Store, snapshot: Snapshot) -> Self:
        return cls(store, snapshot.fields["thread_id"], snapshot.fields.get("generation"), exists=True)

    @property
    def entity(self) -> str:
        return f"{THREAD}/{_segment(self.id)}"

    @property
    def path(self) -> str:
        return f"{_segment(self.id)}/{self.generation or 0}"

    def _prefix(self, namespace: str | None) -> str:
        return f"{self.path}/" if namespace is None else f"{self.path}/{_hashed(namespace) if namespace else 'root'}/"

    def checkpoint(self, namespace: str, checkpoint_id: str) -> str:
        """Names rise as ids fall, so the latest checkpoint is the first under its prefix."""
        if len(data := str(checkpoint_id).encode()) > _ID_BYTES:
            raise Invalid(f"The checkpoint id {checkpoint_id!r:.80} is over {_ID_BYTES} bytes. Use LangGraph's own id.")
        return f"{CHECKPOINT}/{self._prefix(namespace)}{bytes(255 - byte for byte in data).hex()}z"

    def checkpoints(
        self, namespace: str | None = None, before: str | None = None, page: int = 100
    ) -> AsyncIterator[Snapshot]:
        """Newest first."""
        where = {"checkpoint_id": {"$lt": before} if before else {"$ne": None}}
        order = "-checkpoint_id" if namespace is None else None
        return every(self.store.list, CHECKPOINT, limit=page, prefix=self._prefix(namespace), where=where, order=order)

    async def latest(self, namespace: str) -> str | None:
        where = {"checkpoint_id": {"$ne": None}}
        page = await self.store.list(CHECKPOINT, prefix=self._prefix(namespace), where=where, limit=1)
        return page.items[0].entity if page.items else None

    async def read(self, checkpoint: str) -> Saved:
        saved = Saved()
        with suppress(NotFound):
            async for observation in every(self.store.history, checkpoint, limit=1000):
                saved.add(observation)
        return saved

    async def save(self, fields: dict[str, Any], body: dict[str, Any]) -> None:
        """The checkpoint and the thread's signal of it, in one commit."""
        signal = self._change("checkpoint", {name: fields[name] for name in _LATEST})
        with suppress(ExpectationFailed):  # the thread was deleted meanwhile, and this checkpoint goes with it
            await self.store.write_all([self._checkpoint_write(fields, body), signal])

    async def delete(self) -> None:
        if self.exists:
            with suppress(ExpectationFailed):  # another caller has just deleted it
                await self.store.write({**self._change("deleted", {"generation": _generation()}), "unset": _LATEST})

    async def touch(self) -> None:
        """Make the thread exist, so that `delete` reaches writes that came before any checkpoint."""
        if not self.exists:
            await self.store.observe(self.entity, {"thread_id": self.id}, kind="started")

    async def copy_to(self, target: "Thread") -> None:
        """Fills a new generation, which the last write makes visible. The pools are forked, not copied."""
        if not (sources := [each async for each in self.checkpoints(page=1000)]):
            return
        if [each async for each in target.checkpoints(page=1000)]:
            raise Conflict(f"The thread {target.id!r:.80} has checkpoints. Delete it first, or copy to a new id.")
        copy = Thread(self.store, target.id, _generation())
        for source in sources:
            if (saved := await self.read(source.entity)).body:
                write = copy._checkpoint_write(saved.fields, saved.body)
                pending = {"entity": write["entity"], "kind": "writes", "body": saved.ordered_writes()}
                await write_in_batches(self.store, [write, pending] if saved.writes else [write])
        for pool in POOLS:  # after the checkpoints, so that the forks hold all that those refer to
            with suppress(NotFound):
                await self.store.fork(f"{pool}/{copy.path}", f"{pool}/{self.path}")
        latest = {name: sources[0].fields.get(name) for name in _LATEST}
        await self.store.write(target._change("copied", {**latest, "generation": copy.generation}))

    def _checkpoint_write(self, fields: dict[str, Any], body: dict[str, Any]) -> dict[str, Any]:
        entity = self.checkpoint(fields["checkpoint_ns"], fields["checkpoint_id"])
        return {"entity": entity, "kind": "checkpoint", "fields": {**fields, "thread_id": self.id}, "body": body}

    def _change(self, kind: str, fields: dict[str, Any]) -> dict[str, Any]:
        expect = {"fields": {"generation": self.generation}}
        return {"entity": self.entity, "kind": kind, "fields": {"thread_id": self.id, **fields}, "expect": expect}


async def remove(store: Store, checkpoints: Iterable[str]) -> None:
    """Not the store's `delete`, which would refuse a later checkpoint with the same id."""
    writes = ({"entity": each, "kind": "removed", "unset": ["checkpoint_id", "run_id"]} for each in checkpoints)
    await write_in_batches(store, writes)


def _generation() -> str:
    return secrets.token_hex(6)


def _segment(text: str) -> str:
    return text if _PLAIN.fullmatch(text) else _hashed(text)


def _hashed(text: str) -> str:
    return "~" + digest(text.encode(errors="surrogatepass"))
