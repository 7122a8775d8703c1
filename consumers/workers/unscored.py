"""Retries unscored runs once their health is back: never while it is bad, ever more slowly, and only so many times."""

import logging
import time

from harness import Run, Runs
from substrate import backoff

FIRST_SECONDS = 5.0
MOST_SECONDS = 300.0
# Health cannot show that a model is reachable or that a gate will work, so there the retry itself finds out.
MAX_RETRIES = 20

log = logging.getLogger(__name__)


class Recovery:
    def __init__(self, runs: Runs) -> None:
        self._runs = runs
        self._due: dict[str, tuple[float, int]] = {}  # by run: when to look, and how many looks it has had

    async def attend(self, run: Run) -> float | None:
        """Queue the run again if it is time and its health is good. The seconds until the next look, if any."""
        if run.status != "unscored" or run.fields["retries"] >= MAX_RETRIES:
            self._due.pop(run.id, None)
            return None
        if run.id not in self._due:
            return self._wait(run.id, run.fields["retries"])
        at, looks = self._due[run.id]
        if (seconds := at - time.monotonic()) > 0:
            return seconds
        if not await self._runs.retry_unscored(run.id):
            return self._wait(run.id, looks + 1)
        log.info("Run %s is queued again: its health is good", run.id)
        del self._due[run.id]
        return None

    def _wait(self, id: str, looks: int) -> float:
        seconds = backoff.delay(looks, FIRST_SECONDS, MOST_SECONDS)
        self._due[id] = time.monotonic() + seconds, looks
        return seconds
