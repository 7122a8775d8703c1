"""A session store for the Claude Agent SDK. A batch is saved whole with its summary, and each `uuid` only once."""

import json
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from consumers.sessions.session_log import APPENDED, PAGE, SessionLog, added, call, pack, require_store, segment, unpack
from substrate import Invalid, Snapshot, Store, SyncStore
from substrate.paging import every

try:
    from claude_agent_sdk import (
        SessionKey,
        SessionListSubkeysKey,
        SessionStore,
        SessionStoreEntry,
        SessionStoreListEntry,
        SessionSummaryEntry,
        fold_session_summary,
    )
except ImportError as error:
    raise ImportError(
        "This adapter needs the Claude Agent SDK. Run: pip install 'agent-state-substrate[claude-agent]'"
    ) from error

__all__ = ["SubstrateSessionStore"]

_MAIN, _SUB = "claude_session", "claude_subsession"
_REMEMBERED = 256
_SUMMARY_BYTES = 64 * 1024


class _Seen(NamedTuple):
    """The uuids of a generation, up to a version."""

    generation: str | None
    version: int
    uuids: frozenset[str]


class SubstrateSessionStore(SessionStore):
    """Pass it as `ClaudeAgentOptions(session_store=)`. The store stays yours to close."""

    def __init__(self, store: Store | SyncStore) -> None:
        require_store(store)
        self._store = store
        self._seen: dict[str, _Seen] = {}

    async def append(self, key: SessionKey, entries: list[SessionStoreEntry]) -> None:
        """Add, as one observation, the entries whose `uuid` the transcript does not hold yet."""
        log = self._log(key)
        if not all(isinstance(entry, dict) for entry in entries):
            raise Invalid("Nothing was saved, since an entry is not a JSON object. Pass a list of dicts.")
        batch = unpack(pack(list(entries)))
        names = {name: pack(part) for name, part in key.items() if isinstance(part, str)}

        async def attempt(snapshot: Snapshot | None) -> None:
            seen = await self._uuids(log, snapshot)
            fresh, uuids = _unseen(batch, seen.uuids)
            if not fresh:
                return
            before = snapshot.fields if snapshot else {}
            fields = {**names, "entries": before.get("entries", 0) + len(fresh)}
            if key.get("subpath") is None:
                fields["summary"] = _next_summary(before, key, fresh)
            write = {"entity": log.entity, "kind": APPENDED, "fields": fields, "body": pack(fresh)}
            receipt = await call(self._store, "write", {**write, "expect": {"version": seen.version}})
            self._remember(log, _Seen(seen.generation, receipt.version, seen.uuids | uuids))

        if batch:
            await log.change(attempt)

    async def load(self, key: SessionKey) -> list[SessionStoreEntry] | None:
        """The transcript, or None if it was never written or has been deleted."""
        log = self._log(key)
        return await log.items(await log.snapshot()) or None

    async def list_sessions(self, project_key: str) -> list[SessionStoreListEntry]:
        return [
            {"session_id": unpack(each.fields["session_id"]), "mtime": _mtime(each)}
            for each in await self._live(_MAIN, segment(project_key, "A project key"))
        ]

    async def list_session_summaries(self, project_key: str) -> list[SessionSummaryEntry]:
        summaries: list[SessionSummaryEntry] = []
        for each in await self._live(_MAIN, segment(project_key, "A project key")):
            key: SessionKey = {"project_key": project_key, "session_id": unpack(each.fields["session_id"])}
            if (data := each.fields.get("summary")) is None:
                data = fold_session_summary(None, key, await self._log(key).items(each))["data"]
            summaries.append({"session_id": key["session_id"], "mtime": _mtime(each), "data": data})
        return summaries

    async def list_subkeys(self, key: SessionListSubkeysKey) -> list[str]:
        return [unpack(each.fields["subpath"]) for each in await self._live(_SUB, _session(key))]

    async def delete(self, key: SessionKey) -> None:
        """Start a new generation of the transcript, and of a main one's subagents. The history keeps the old."""
        log = self._log(key)
        async with log.lock():
            live = await self._live(_SUB, _session(key)) if key.get("subpath") is None else []
            if (own := await log.snapshot()) and own.fields.get("entries"):
                live.append(own)  # last, so that a delete cut short leaves the session listed
            writes = [SessionLog(self._store, each.entity).clearing({"entries": 0}, ["summary"]) for each in live]
            for first in range(0, len(writes), PAGE):
                await call(self._store, "write_all", writes[first : first + PAGE])

    def _log(self, key: SessionKey) -> SessionLog:
        if (subpath := key.get("subpath")) is None:
            return SessionLog(self._store, f"{_MAIN}/{_session(key)}")
        if subpath == "":
            raise Invalid("A subpath cannot be empty. Leave it out for the main transcript.")
        return SessionLog(self._store, f"{_SUB}/{_session(key)}/{segment(subpath, 'A subpath')}")

    async def _live(self, type: str, parent: str) -> list[Snapshot]:
        query = {"prefix": f"{parent}/", "where": {"entries": {"$gt": 0}}, "limit": PAGE}
        return [each async for each in every(partial(call, self._store, "list"), type, **query)]

    async def _uuids(self, log: SessionLog, snapshot: Snapshot | None) -> _Seen:
        """What the transcript holds at the snapshot, reading only what others have added since the last look."""
        if snapshot is None:
            return _Seen(None, 0, frozenset())
        generation = snapshot.fields.get("generation")
        seen = self._seen.get(log.entity)
        if seen is None or seen.generation != generation or seen.version > snapshot.version:
            seen = _Seen(generation, await log.start(snapshot), frozenset())
        more = {
            uuid
            async for observation in log.between(seen.version, snapshot.version)
            for entry in added(observation)
            if (uuid := _uuid(entry))
        }
        seen = _Seen(generation, snapshot.version, seen.uuids | more if more else seen.uuids)
        self._remember(log, seen)
        return seen

    def _remember(self, log: SessionLog, seen: _Seen) -> None:
        self._seen.pop(log.entity, None)
        self._seen[log.entity] = seen
        for oldest in list(self._seen)[:-_REMEMBERED]:
            self._seen.pop(oldest, None)


def _session(key: SessionKey | SessionListSubkeysKey) -> str:
    return f"{segment(key['project_key'], 'A project key')}/{segment(key['session_id'], 'A session id')}"


def _uuid(entry: SessionStoreEntry) -> str | None:
    uuid = entry.get("uuid")
    return uuid if isinstance(uuid, str) else None


def _unseen(entries: list[SessionStoreEntry], seen: frozenset[str]) -> tuple[list[SessionStoreEntry], set[str]]:
    """The entries to add, and their uuids."""
    fresh: list[SessionStoreEntry] = []
    uuids: set[str] = set()
    for entry in entries:
        if uuid := _uuid(entry):
            if uuid in seen or uuid in uuids:
                continue
            uuids.add(uuid)
        fresh.append(entry)
    return fresh, uuids


def _next_summary(before: dict[str, Any], key: SessionKey, fresh: list[SessionStoreEntry]) -> dict[str, Any] | None:
    """The SDK's summary after these entries. None once it does not fit a snapshot: it is then derived on reading."""
    data = before.get("summary") if before.get("entries") else {}
    if data is not None:
        data = fold_session_summary({"session_id": key["session_id"], "mtime": 0, "data": data}, key, fresh)["data"]
        with suppress(UnicodeEncodeError):
            if len(json.dumps(data, ensure_ascii=False).encode()) <= _SUMMARY_BYTES:
                return data
    return None


def _mtime(snapshot: Snapshot) -> int:
    return round(snapshot.updated_at.timestamp() * 1000)
