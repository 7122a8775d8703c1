"""Taking a piece of work: one holder at a time, for a while, and a holder that was replaced can write nothing more.

A claim is three fields of an entity. The store runs no timer: an expiry only tells the next taker that it may try.
"""

import asyncio
import contextlib
import os
import socket
import time
from collections.abc import Coroutine, Mapping
from datetime import UTC, datetime, timedelta
from typing import Any, Self, TypeVar

from consumers.kit.tasks import cancel
from substrate import Conflict, EntityDeleted, ExpectationFailed, Invalid, Snapshot, Store, Unavailable

T = TypeVar("T")

_HOLDER, _TOKEN, _EXPIRY = "claim_holder", "claim_token", "claim_expires_at"
_MOST_SECONDS = 366 * 86_400
_RENEWALS_A_CLAIM = 3


class ClaimLost(Conflict):
    """The claim was taken over or released, or its entity was deleted. Stop working on it."""

    code = "claim_lost"


class Claim:
    """The right to work on an entity. Made by `take`; `token` is higher at each take of the same entity."""

    def __init__(self, store: Store, entity: str, holder: str, token: int, seconds: float) -> None:
        self.entity, self.holder, self.token, self.seconds = entity, holder, token, seconds
        self._store = store
        self._ends = time.monotonic() + seconds

    @classmethod
    async def take(cls, store: Store, work: Snapshot, *, holder: str | None = None, seconds: float = 30) -> Self | None:
        """Claim the entity as you read it. None if it is held, or has changed since: read it again and decide anew."""
        if type(seconds) not in (int, float) or not 0 < seconds <= _MOST_SECONDS:
            raise Invalid(f"A claim's seconds is {seconds!r:.80}. Give a number above 0, and at most a year.")
        if holder is not None and not (isinstance(holder, str) and holder):
            raise Invalid(f"A claim's holder is {holder!r:.80}. Give a name, such as 'worker-1'.")
        if cls.held_until(work):
            return None
        # The version only ever rises, whatever anyone has written to the token's field.
        claim = cls(store, work.entity, holder or f"{socket.gethostname()}:{os.getpid()}", work.version + 1, seconds)
        fields = {_HOLDER: claim.holder, _TOKEN: claim.token, _EXPIRY: claim._expiry()}
        try:
            await store.observe(work.entity, fields, kind="claimed", expect={"version": work.version})
        except (ExpectationFailed, EntityDeleted):
            return None
        return claim

    @staticmethod
    def held_until(work: Snapshot) -> datetime | None:
        """When the claim on an entity expires. None if it is free now."""
        with contextlib.suppress(TypeError, ValueError):
            expiry = datetime.fromisoformat(work.fields.get(_EXPIRY, ""))
            if work.fields.get(_HOLDER) and expiry > datetime.now(UTC):
                return expiry
        return None

    @property
    def expect(self) -> dict[str, Any]:
        """Pass this with each write to the entity. The store refuses it once the claim is released or taken over."""
        return {"fields": {_HOLDER: self.holder, _TOKEN: self.token}}

    async def renew(self) -> None:
        """Hold it for `seconds` from now. This works after the expiry too, if nobody else has taken it."""
        began = time.monotonic()
        await self._write("claim_renewed", {_EXPIRY: self._expiry()})
        self._ends = began + self.seconds

    async def release(self, fields: Mapping[str, Any] | None = None) -> None:
        """Give it up, and set `fields` in the same write."""
        await self._write("claim_released", {**(fields or {}), _HOLDER: None, _EXPIRY: None})

    async def keep_during(self, work: Coroutine[Any, Any, T]) -> T:
        """Await `work`, renewing meanwhile. If the claim is lost, cancel it and raise `ClaimLost`."""
        task = asyncio.create_task(work)
        try:
            while not (await asyncio.wait([task], timeout=self.seconds / _RENEWALS_A_CLAIM))[0]:
                try:
                    await self.renew()
                except Unavailable:
                    if time.monotonic() >= self._ends:
                        raise ClaimLost(f"The claim on {self.entity} expired while the store was away.") from None
            return task.result()
        finally:
            await cancel(task)

    async def _write(self, kind: str, fields: Mapping[str, Any]) -> None:
        try:
            await self._store.observe(self.entity, fields, kind=kind, expect=self.expect)
        except (ExpectationFailed, EntityDeleted):
            raise ClaimLost(f"{self.holder} no longer holds the claim on {self.entity}. Stop working on it.") from None

    def _expiry(self) -> str:
        expiry = datetime.now(UTC) + timedelta(seconds=self.seconds)
        return expiry.isoformat(timespec="milliseconds").replace("+00:00", "Z")
