"""A session for the OpenAI Agents SDK. Items are added whole or not at all, and each is popped at most once.

An add or a pop that is asked for again after `Unavailable` happens once.
"""

from typing import Any

from consumers.sessions.session_log import APPENDED, POPPED, SessionLog, pack, require_store, segment
from consumers.sessions.unanswered import Unanswered
from substrate import Snapshot, Store, SyncStore

try:
    from agents import SessionSettings, TResponseInputItem
    from agents.memory.session import await_session_mutation
    from agents.memory.session_settings import coerce_session_settings, resolve_session_limit
except ImportError as error:
    raise ImportError(
        "This adapter needs the OpenAI Agents SDK. Run: pip install 'agent-state-substrate[openai-agents]'"
    ) from error

__all__ = ["SubstrateSession"]


class SubstrateSession:
    """Pass it as `Runner.run(..., session=)`. The store stays yours to close."""

    def __init__(
        self,
        store: Store | SyncStore,
        session_id: str,
        *,
        session_settings: SessionSettings | dict[str, Any] | None = None,
    ) -> None:
        require_store(store)
        self.session_id = session_id
        self.session_settings = None if session_settings is None else coerce_session_settings(session_settings)
        self._log = SessionLog(store, f"openai_session/{segment(session_id, 'A session id')}")
        self._writes = Unanswered(store, self._log.entity)

    async def get_items(self, limit: int | None = None) -> list[TResponseInputItem]:
        """The conversation, oldest first, or its latest `limit` items."""
        limit = resolve_session_limit(limit, self.session_settings)
        if limit is not None and limit <= 0:
            return []
        snapshot = await self._log.snapshot()
        items = await self._log.items(snapshot)
        if snapshot:
            self._writes.saw(snapshot.version)
        return items if limit is None else items[-limit:]

    async def add_items(self, items: list[TResponseInputItem]) -> None:
        """Add the items together, as one observation."""
        if items:
            write = {"entity": self._log.entity, "kind": APPENDED, "body": pack(list(items))}
            await await_session_mutation(self._write({**write, "fields": {"session_id": pack(self.session_id)}}))

    async def pop_item(self) -> TResponseInputItem | None:
        """Take back the latest item. The history keeps it."""
        return await await_session_mutation(self._log.change(self._pop))

    async def clear_session(self) -> None:
        """Start again under the same id. The history keeps what was said."""
        await await_session_mutation(self._write(self._log.clearing({"session_id": pack(self.session_id)})))

    async def _write(self, write: dict[str, Any]) -> None:
        async with self._log.lock():
            if not await self._writes.resend(write):
                await self._writes.send(write, write)

    async def _pop(self, snapshot: Snapshot | None) -> TResponseInputItem | None:
        if sent := await self._writes.resend(POPPED):
            item: TResponseInputItem = sent.result
            return item
        items: list[TResponseInputItem] = await self._log.items(snapshot)
        if not snapshot or not items:
            return None
        write = {"entity": self._log.entity, "kind": POPPED, "expect": {"version": snapshot.version}}
        await self._writes.send(POPPED, write, items[-1])
        return items[-1]
