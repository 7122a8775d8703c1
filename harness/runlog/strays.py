"""Entities of the harness's types that the harness did not make. Anyone may write one, and it must break no list."""

import contextlib
import logging
from collections.abc import Iterator

from pydantic import ValidationError

from harness.errors import AgentMismatch
from harness.record.checkpoints import Checkpoint
from harness.record.contract import Failure
from substrate import Invalid, Snapshot

_REQUIRED = ("agent", "status", "origin", "turns", "limits", "checkpoints")
_TEXT_OR_NULL = (
    *("reason", "detail", "output", "lease", "lease_expires_at", "stop", "wake_at"),
    *("budget", "parent", "contract", "failure"),
)
_COUNTS = (
    *("turns", "settled", "tokens", "orders", "messages_read", "retries"),
    *("microdollars", "reserved", "unconfirmed_microdollars"),
)
_KINDS: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(("agent", "status", "origin"), (str,)),
    **dict.fromkeys(_TEXT_OR_NULL, (str, type(None))),
    **dict.fromkeys(_COUNTS, (int,)),
    **dict.fromkeys(("in_flight", "checkpoints", "waiting_on"), (list,)),
    **dict.fromkeys(("forked_from", "rewound"), (dict, type(None))),
    "limits": (dict,),
    "active_seconds": (int, float),
}

log = logging.getLogger(__name__)


def flaw_of(run: Snapshot) -> str | None:
    """Why these are not the fields of a run, if they are not."""
    fields = run.fields
    if missing := next((name for name in _REQUIRED if name not in fields), None):
        return f"it has no {missing}"
    wrong = next((name for name, kinds in _KINDS.items() if name in fields and type(fields[name]) not in kinds), None)
    return wrong and f"its {wrong} is of the wrong kind"


def is_run(run: Snapshot) -> bool:
    if flaw := flaw_of(run):
        _name(run.entity, flaw)
    return not flaw


def is_failure(failure: Snapshot) -> bool:
    missing = [
        name for name, field in Failure.model_fields.items() if field.is_required() and name not in failure.fields
    ]
    if missing:
        _name(failure.entity, f"it has no {missing[0]}")
    return not missing


def as_checkpoint(snapshot: Snapshot) -> Checkpoint | None:
    with contextlib.suppress(ValidationError):
        checkpoint = Checkpoint.model_validate(snapshot.fields)
        if checkpoint.entity == snapshot.entity and checkpoint.expires_at.tzinfo:
            return checkpoint
    _name(snapshot.entity, "its fields are not a checkpoint's")
    return None


@contextlib.contextmanager
def passing_over(entity: str) -> Iterator[None]:
    """Around the reading of one run of a list. Its fields may be in order while its records have any shape."""
    try:
        yield
    except (AgentMismatch, Invalid, AttributeError, LookupError, TypeError, ValueError) as error:
        _name(entity, f"its records cannot be read ({type(error).__name__})")


def _name(entity: str, flaw: str) -> None:
    log.warning("%s is passed over: %s. If the harness did not make it, delete it.", entity, flaw)
