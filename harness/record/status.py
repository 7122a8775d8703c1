"""A run as its snapshot shows it, and the one list of reasons for which a run halts."""

from datetime import UTC, datetime
from typing import Any, Literal

from harness.runlog import own_history
from substrate import Conflict, Gone, Invalid, NotFound, Snapshot, Store

Status = Literal["queued", "running", "waiting", "needs_review", "succeeded", "failed", "stopped", "unscored"]

ACTIVE: tuple[Status, ...] = ("queued", "running")
FINISHED: tuple[Status, ...] = ("succeeded", "failed", "stopped", "unscored")
UNSETTLED: list[Status] = [*ACTIVE, "waiting", "needs_review", "unscored"]  # these may yet go on, with no new message
MAX_ID = 200  # leaves room for the names of its checkpoints

REASONS: dict[str, Status] = {
    "completed": "succeeded",
    "released": "queued",
    "approval": "waiting",
    "evidence": "waiting",
    "stop_requested": "stopped",
    "effect_unknown": "needs_review",
    "restored": "needs_review",
    "turn_limit": "failed",
    "token_limit": "failed",
    "time_limit": "failed",
    "money_limit": "failed",
    "budget_exhausted": "failed",
    "output_limit": "failed",
    "context_window": "failed",
    "refusal": "failed",
    "invalid_reply": "failed",
    "unknown_stop_reason": "failed",
    "model_unavailable": "failed",
    "model_rejected": "failed",
    "keeps_crashing": "failed",
    "not_recordable": "failed",
    # Only under a contract, where the reasons above give `needs_review` or `unscored` in place of `failed`.
    "attempts_exhausted": "needs_review",
    "retry_forbidden": "needs_review",
    "files_changed": "needs_review",
    "stop_condition": "needs_review",
    "unhealthy": "unscored",
    "no_credentials": "unscored",
    "gate_broken": "unscored",
}

# Their cause lies outside the run, so a resume may succeed once it is mended.
RESUMABLE_REASONS = (
    *("budget_exhausted", "model_unavailable", "model_rejected", "keeps_crashing", "not_recordable"),
    *("unhealthy", "no_credentials", "gate_broken"),
)

# The limit that has to be raised for the run to go on.
LIMIT_REASONS = {
    "turn_limit": "turns",
    "token_limit": "tokens",
    "time_limit": "active_seconds",
    "money_limit": "dollars",
    "output_limit": "output_tokens",
}

_AT_ONCE = datetime.fromtimestamp(0, UTC)


# Every run has these, and one under a contract has the second lot too.
_FIELDS = (
    *("agent", "status", "reason", "detail", "lease", "lease_expires_at", "turns", "settled", "tokens", "microdollars"),
    *("active_seconds", "limits", "budget", "output", "in_flight", "reserved", "stop", "checkpoints", "waiting_on"),
    *("wake_at", "orders", "messages_read", "parent", "forked_from", "rewound", "origin"),
)
_CONTRACT_FIELDS = (
    *("contract", "contract_hash", "steps", "step", "attempt", "attempts", "baseline", "artifacts", "failure"),
    *("escalations", "retries"),
)


class Run(own_history.AtHome):
    """The snapshot of `run/<id>`. `local` is false for a run that sync has brought from another instance."""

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
    def finished(self) -> bool:
        return self.status in FINISHED

    @property
    def waiting_on(self) -> list[str]:
        """The entities whose change may wake the run."""
        return list(self.fields.get("waiting_on") or ()) if self.status == "waiting" else []

    @property
    def is_held(self) -> bool:
        """Whether a process has a live lease on the run."""
        return self.status == "running" and _time(self.fields.get("lease_expires_at")) > datetime.now(UTC)

    @property
    def available_at(self) -> datetime | None:
        """From when a worker may take the run, unless it changes first. None if there is nothing to execute."""
        if self.status == "running":
            return _time(self.fields.get("lease_expires_at"))
        if self.status == "queued" or (self.fields.get("stop") and not self.finished):
            return _AT_ONCE
        return _time(wake_at) if self.status == "waiting" and (wake_at := self.fields.get("wake_at")) else None


def run_entity(id: str) -> str:
    if not isinstance(id, str) or len(id) > MAX_ID:
        raise Invalid(f"A run's id must be text of at most {MAX_ID} characters.")
    return f"run/{id}"


async def read_run(store: Store, id: str) -> Run:
    try:
        return Run.of(await own_history.read(store, run_entity(id), _needed))
    except Gone:
        raise
    except NotFound:
        raise NotFound(f"There is no run {id}. `substrate run list` shows the runs in this store.") from None


async def read_local_run(store: Store, id: str) -> Run:
    """For an order, which only the run's own instance would heed."""
    if not (run := await read_run(store, id)).local:
        raise Conflict(f"The run {id} was started on another instance of the store. Send this command there.")
    return run


async def runs_of(store: Store, listed: list[Snapshot]) -> list[Run]:
    info = await store.info()
    return [Run.of(await own_history.view(store, each, _needed, info)) for each in listed]


def _needed(snapshot: Snapshot) -> tuple[str, ...]:
    return _FIELDS if snapshot.fields.keys().isdisjoint(_CONTRACT_FIELDS) else _FIELDS + _CONTRACT_FIELDS


def _time(text: Any) -> datetime:
    try:
        return datetime.fromisoformat(text).astimezone(UTC)
    except (TypeError, ValueError):
        return _AT_ONCE
