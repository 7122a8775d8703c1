"""Events that a consumer gave up on. Each is an ordinary entity, so it is durable and any tool can list it."""

import hashlib
import re
from collections.abc import AsyncIterator
from contextlib import suppress
from functools import partial

from consumers.kit.retries import patiently
from substrate import EntityDeleted, Event, Snapshot, Store
from substrate.paging import every

PARKED = "parked_event"
_ERROR_CHARACTERS = 300


class Parking:
    """One consumer's parked events. Every call waits out an outage of the store."""

    def __init__(self, store: Store, consumer: str) -> None:
        self._store, self._consumer = store, consumer
        plain = re.fullmatch(r"\w[\w .-]{0,99}", consumer)
        self._prefix = (consumer if plain else hashlib.sha256(consumer.encode()).hexdigest()[:16]) + "/"

    async def park(self, event: Event, error: str, attempts: int) -> str:
        """Returns the record's name. Parking one event again, as after a crash, updates the same record."""
        name = self._name(event)
        fields = {
            "status": "parked",
            "consumer": self._consumer,
            "position": event.position,
            "entity": event.entity,
            "error": error[:_ERROR_CHARACTERS].encode(errors="backslashreplace").decode(),
            "attempts": attempts,
        }
        write = {"entity": name, "kind": "parked", "fields": fields, "caused_by": event.id}
        try:
            await patiently(self._store.write, write)
        except EntityDeleted:
            await patiently(self._store.write_all, [{"entity": name, "op": "restore"}, write])
        return name

    async def release(self, event: Event) -> None:
        write = {"entity": self._name(event), "kind": "handled", "fields": {"status": "handled"}, "caused_by": event.id}
        with suppress(EntityDeleted):  # someone dismissed it meanwhile
            await patiently(self._store.write, write)

    def records(self) -> AsyncIterator[Snapshot]:
        """Oldest first."""
        fetch = partial(patiently, self._store.list)
        return every(fetch, PARKED, prefix=self._prefix, where={"status": "parked"}, order="position")

    async def event(self, record: Snapshot) -> Event | None:
        """None unless this log has that event at that position: a record may have been edited, or made elsewhere."""
        position = record.fields.get("position")
        if type(position) is not int or not 0 < position <= (await patiently(self._store.info)).position:
            return None
        page = await patiently(self._store.events, after=position - 1, limit=1)
        return next((event for event in page.items if self._name(event) == record.entity), None)

    def _name(self, event: Event) -> str:
        return f"{PARKED}/{self._prefix}{event.id}"
