"""Where a run stands in its contract, and what has to be checked next. Pure.

The step and the attempt are fields of the run, so they survive a kill. What has passed since the model last ended its
turn does not: files may have changed meanwhile, so whoever takes the run checks everything again.
"""

from __future__ import annotations

import hashlib
import json
from dataclasses import dataclass
from typing import TYPE_CHECKING

from harness.record.contract import Hashes, Terms, What
from harness.record.fields import RunFields

if TYPE_CHECKING:
    from harness.record.kinds.checks import Checked


@dataclass(frozen=True)
class Check:
    what: What
    number: int | None = None


@dataclass
class Progress:
    healthy: bool = False  # as found by the process that now holds the run
    passed: int = 0  # checks of the current round
    setback: Checked | None = None  # a check that did not pass, until something is done about it
    may_retry: bool = False  # whether that check's gate, or a person, allows another try
    excused: bool = False  # the latest work was done in a sick environment, so its failure uses no attempt
    baseline: Hashes | None = None

    @property
    def is_unscored(self) -> bool:
        found = self.setback
        return bool(found and (found.what == "health" or found.result == "broken" or found.sick is not None))

    def change_hands(self) -> None:
        """A new holder checks again whatever depends on its environment."""
        self.healthy = False
        self.passed = 0
        if self.is_unscored:
            self.setback = None


def round_of(terms: Terms, step: int) -> list[Check]:
    """All that must pass, in order, once the model has ended its turn in a step."""
    untouched = [Check("unchanged")] if terms.unchanged else []
    checks = [*untouched, *(Check("stop", n) for n in range(1, terms.stops + 1)), Check("gate", step)]
    if step == len(terms.steps):
        checks += [Check("recheck", n) for n in range(1, step)]
        checks += [Check("artifacts")] if terms.artifacts else []
        checks += untouched  # the gates have run the agent's code
    return checks


def digest(hashes: Hashes) -> str:
    return hashlib.sha256(json.dumps(hashes, sort_keys=True).encode()).hexdigest()


def what_failed(terms: Terms, found: Checked) -> str:
    if found.what in ("gate", "recheck") and found.number:
        verb = {"gate": "failed", "recheck": "passed earlier, and now fails"}[found.what]
        verb = "could not start" if found.result == "broken" else verb
        return f"The check of step {found.number} ({terms.steps[found.number - 1].goal}) {verb}."
    if found.what == "health":
        return "The environment is not healthy."
    if found.result == "broken":
        return f"The {found.what} check could not start."
    if found.what == "stop":
        return f"Stop condition {found.number} is met."
    return "A required artifact is missing." if found.what == "artifacts" else "A file to leave unchanged has changed."


def why_it_ends(found: Checked, may_retry: bool, run: RunFields) -> str | None:
    """The reason for which a setback halts the run. None: the model gets another try."""
    if found.what == "health":
        return "no_credentials" if found.kind == "credentials" else "unhealthy"
    if found.sick is not None:
        return "unhealthy"
    if found.result == "broken":
        return "gate_broken"
    if found.what in ("unchanged", "stop"):
        return "files_changed" if found.what == "unchanged" else "stop_condition"
    if not may_retry:
        return "retry_forbidden"
    return "attempts_exhausted" if run.attempt > run.attempts else None
