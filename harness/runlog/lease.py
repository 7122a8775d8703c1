"""The right to execute one run, for a while. Its token is new at each acquisition."""

import contextlib
import os
import secrets
import time
from datetime import UTC, datetime, timedelta
from typing import Any

from harness.agents.tools import check_seconds
from harness.providers.model import Json
from harness.record.status import Run
from harness.runlog.own_history import reassert
from harness.text import timestamp
from substrate import ExpectationFailed, Store

DEFAULT_LEASE_SECONDS = 30
RENEWALS_A_LEASE = 3
_MAX_LEASE_SECONDS = 86_400


class Lease:
    def __init__(self, seconds: float) -> None:
        self.token, self.seconds = secrets.token_hex(6), seconds
        self._renew_at = 0.0

    def taken(self) -> Json:
        awake: Json = {"status": "running", "reason": None, "detail": None, "waiting_on": [], "wake_at": None}
        return {**awake, "lease": self.token, **self.renewed()}

    def renewed(self) -> Json:
        self._renew_at = time.monotonic() + self.seconds / RENEWALS_A_LEASE
        return {"lease_expires_at": timestamp(datetime.now(UTC) + timedelta(seconds=self.seconds))}

    def expedite(self) -> None:
        """A renewal may not have been written, so make one due."""
        self._renew_at = 0.0

    def seconds_to_renewal(self) -> float:
        return self._renew_at - time.monotonic()

    async def acquire(self, store: Store, run: Run, origin: str, *, force: bool) -> bool:
        """Take the run if it is still as seen. Without `force`, a renewal meanwhile also keeps it with its holder."""
        seen = {name: run.fields.get(name) for name in ("status", "lease", "stop")}
        adopted = {} if run.fields["origin"] == origin else {"origin": origin}  # it had finished before a restore
        try:
            version = await reassert(store, run)
            expect = {"fields": seen} if force else {"version": version}
            kind = "taken_over" if run.status == "running" else "taken"
            await store.observe(run.entity, {**self.taken(), **adopted}, kind=kind, expect=expect)
        except ExpectationFailed:
            return False
        return True


def lease_length(given: float | None) -> float:
    seconds: Any = (os.environ.get("SUBSTRATE_LEASE_SECONDS") or DEFAULT_LEASE_SECONDS) if given is None else given
    with contextlib.suppress(ValueError):
        seconds = float(seconds)
    check_seconds("SUBSTRATE_LEASE_SECONDS" if given is None else "lease_seconds", seconds)
    return float(min(seconds, _MAX_LEASE_SECONDS))
