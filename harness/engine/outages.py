"""What one worker knows of the models that do not answer, and which of its parked runs may try next.

A run whose call has failed waits by itself, for longer each time. Once two runs have failed with no answer between, the
model is down: one run at a time is let through as a probe, and the first answer frees the others.
"""

import logging
import random
import time
from dataclasses import dataclass, field

from substrate.backoff import delay

FIRST_PROBE_SECONDS = 1.0
MOST_PROBE_SECONDS = 29.0  # leaves time to take the run, so that probes are under 30 s apart
MAX_PAID_FAILURES = 12  # a reply that breaks off is charged, so patience alone must not decide how often it is tried
_NOMINATION_SECONDS = 0.5  # a run that is picked to probe may never ask, so another is picked after this long

log = logging.getLogger(__name__)


@dataclass
class _Backoff:
    tries: int = 0
    until: float = 0

    @property
    def is_over(self) -> bool:
        return time.monotonic() >= self.until

    def extend(self) -> None:
        seconds = delay(self.tries, FIRST_PROBE_SECONDS, MOST_PROBE_SECONDS) * random.uniform(0.8, 1)
        self.tries += 1
        self.until = time.monotonic() + seconds

    def at_least(self, seconds: float | None) -> None:
        self.until = max(self.until, time.monotonic() + min(seconds or 0, MOST_PROBE_SECONDS))


@dataclass
class _Failing(_Backoff):
    paid: int = 0


@dataclass
class _Outage(_Backoff):
    prober: str | None = None
    nominated_at: float = 0


@dataclass
class ModelHealth:
    """One model, and the runs that wait for it."""

    name: str
    error: str = ""  # the latest
    _outage: _Outage | None = None
    _first_to_fail: str | None = None  # since the latest answer
    _failing: dict[str, _Failing] = field(default_factory=dict)
    _held: dict[str, None] = field(default_factory=dict)

    # A run that is executing

    def may_ask(self, run: str) -> bool:
        return not self._outage or self._outage.is_over or self._outage.prober == run

    def asking(self, run: str) -> None:
        if self._outage and self._outage.prober != run:
            self._outage.prober = run
            self._outage.extend()

    def answered(self, run: str) -> None:
        if self._outage:
            log.info("The model %s answers again", self.name)
        self._outage = self._first_to_fail = None
        self._failing.pop(run, None)

    def failed(self, run: str, error: str, retry_after_seconds: float | None, *, paid: bool) -> None:
        self.error = error
        own = self._failing.setdefault(run, _Failing())
        own.paid += paid
        own.extend()
        own.at_least(retry_after_seconds)
        self._first_to_fail = self._first_to_fail or run
        if not self._outage and self._first_to_fail != run:
            log.warning("The model %s is unavailable, so its runs are parked. %s", self.name, error)
            self._outage = _Outage()
            self._outage.extend()
        if self._outage:
            self._outage.at_least(retry_after_seconds)
            if self._outage.prober == run:
                self._outage.prober = None

    def has_cost_too_much(self, run: str) -> bool:
        return run in self._failing and self._failing[run].paid >= MAX_PAID_FAILURES

    # Parked runs

    def admit(self, run: str) -> bool:
        """Whether a parked run may try now. If not, `due` names it later."""
        if not (ready := self._outage.is_over if self._outage else self._has_rested(run)):
            self._held[run] = None
        return ready

    def due(self) -> list[str]:
        outage, now = self._outage, time.monotonic()
        if not outage:
            ready = list(filter(self._has_rested, self._held))
        elif self._held and outage.is_over and now >= outage.nominated_at + _NOMINATION_SECONDS:
            outage.nominated_at = now
            # The run that has failed least goes first, so one with a bad request cannot keep the model down.
            ready = [min(self._held, key=lambda run: self._failing[run].tries if run in self._failing else 0)]
        else:
            ready = []
        for run in ready:
            del self._held[run]
        return ready

    def forget(self, run: str, *, finished: bool) -> None:
        self._held.pop(run, None)
        if finished:
            self._failing.pop(run, None)

    @property
    def holds_any(self) -> bool:
        return bool(self._held)

    def _has_rested(self, run: str) -> bool:
        return run not in self._failing or self._failing[run].is_over
