"""A run as its snapshot shows it, and the one list of reasons for which a run halts."""

from datetime import UTC, datetime
from typing import Any, Literal, Self

from substrate import Snapshot

Status = Literal["queued", "running", "waiting", "needs_review", "succeeded", "failed", "stopped", "unscored"]

ACTIVE: tuple[Status, ...] = ("queued", "running")

REASONS: dict[str, Status] = {
    "completed": "succeeded",
    "released": "queued",
    "effect_unknown": "needs_review",
    "turn_limit": "failed",
    "token_limit": "failed",
    "time_limit": "failed",
    "output_limit": "failed",
    "context_window": "failed",
    "refusal": "failed",
    "invalid_reply": "failed",
    "unknown_stop_reason": "failed",
    "model_unavailable": "failed",
    "model_rejected": "failed",
    "keeps_crashing": "failed",
    "not_recordable": "failed",
}

# Their cause lies outside the run, so a resume may succeed once it is mended.
RESUMABLE_REASONS = ("model_unavailable", "model_rejected", "keeps_crashing", "not_recordable")

_AT_ONCE = datetime.fromtimestamp(0, UTC)


class Run(Snapshot):
    """The snapshot of `run/<id>`."""

    @classmethod
    def of(cls, snapshot: Snapshot) -> Self:
        return cls(**dict(snapshot))

    @property
    def id(self) -> str:
        return self.entity.partition("/")[2]

    @property
    def status(self) -> str:
        return str(self.fields.get("status"))

    @property
    def reason(self) -> str | None:
        return self.fields.get("reason")

    @property
    def output(self) -> str | None:
        """The model's latest text when the run halted: the answer if it succeeded, else what there was."""
        return self.fields.get("output")

    @property
    def available_at(self) -> datetime | None:
        """From when a worker may take the run, unless it changes first. None if there is nothing to execute."""
        if self.status not in ACTIVE:
            return None
        return _time(self.fields.get("lease_expires_at")) if self.status == "running" else _AT_ONCE


def _time(text: Any) -> datetime:
    try:
        return datetime.fromisoformat(text).astimezone(UTC)
    except (TypeError, ValueError):
        return _AT_ONCE
