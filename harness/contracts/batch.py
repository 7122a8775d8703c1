"""The outcome of a folder of contracts. Only runs on which there is a verdict count towards its pass rate."""

from collections import Counter
from dataclasses import dataclass

from harness.providers.model import Json
from harness.runlog.run import Run

_SCORED = ("succeeded", "needs_review", "failed", "stopped")


@dataclass(frozen=True)
class Batch:
    id: str
    runs: list[Run]

    @property
    def counts(self) -> Counter[str]:
        return Counter(run.status for run in self.runs)

    @property
    def scored(self) -> int:
        return sum(self.counts[status] for status in _SCORED)

    @property
    def pass_rate(self) -> float | None:
        """None if nothing was scored."""
        return self.counts["succeeded"] / self.scored if self.scored else None

    def summary(self) -> Json:
        shown = ("contract", "status", "reason", "detail", "step", "steps", "failure")
        spend = ("microdollars", "unconfirmed_microdollars")
        return {
            "id": self.id,
            "counts": dict(sorted(self.counts.items())),
            "scored": self.scored,
            "pass_rate": self.pass_rate,
            "microdollars": sum(run.typed.microdollars for run in self.runs),
            "unconfirmed_microdollars": sum(run.typed.unconfirmed_microdollars for run in self.runs),
            "runs": [{"id": run.id, **{name: run.fields[name] for name in (*shown, *spend)}} for run in self.runs],
        }
