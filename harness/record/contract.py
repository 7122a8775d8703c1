"""What a contract adds to a run's record: fields, kinds and their bodies, the failure entity, and review decisions.

Steps and attempts count from 1. Nothing here holds a time, a token or a path outside the contract's folder.

| Kind | Body | Written |
|---|---|---|
| `started` | `Setup`, whose `contract` is `Terms` | Once |
| `checked` | `Checked` | For each check of health, gates and files |
| `instructed` | `Instructed` | When the model is given the next goal, or another attempt |
| `halted` | None | With `status`, `reason`, `detail`; in review also `failure`, committed with that entity |
| `reviewed` | `Reviewed` | When a person decides. The observation names its writer |
| `retried` | None | When an unscored run is queued again, its health being back |

A contract run has the fields of `first_fields` beside those of any run. Other runs have no `contract` field.
"""

from typing import Literal, get_args

from pydantic import BaseModel, ConfigDict

from harness.providers.model import Json

CHECKED, INSTRUCTED, REVIEWED, RETRIED = "checked", "instructed", "reviewed", "retried"
FAILURE_TYPE = "failure"

Capability = Literal["tool", "permission", "data_source", "schema", "policy"]
CAPABILITIES: tuple[str, ...] = get_args(Capability)
Decision = Literal["continue", "redirect", "stop"]
Result = Literal["passed", "failed", "broken"]
# `recheck` is an earlier step's gate, run again at the end. A `stop` check has failed when its condition is met.
What = Literal["health", "unchanged", "stop", "gate", "recheck", "artifacts"]
Hashes = dict[str, str | None]  # SHA-256 by path; None for a file that is missing


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True)


class StepTerms(_Record):
    goal: str
    attempts: int
    after: str | None = None
    capability: Capability | None = None


class Terms(_Record):
    """What the loop needs of a contract. `record` is all of it, for people to read: nothing in it is ever run."""

    name: str
    hash: str
    approved_by: str
    expected_effect: str | None
    steps: list[StepTerms]
    stops: int  # how many stop conditions are gates
    unchanged: list[str]
    artifacts: list[str]
    record: Json


class Checked(_Record):
    what: What
    step: int  # the step that the run was in
    attempt: int
    number: int | None = None  # whose gate it is (`gate`, `recheck`), or which stop condition
    result: Result
    output: str = ""
    kind: str | None = None  # of gate, such as `command`
    retry: bool = False  # whether the gate allows another try
    sick: str | None = None  # what the health check said, if it too failed after this check had
    counted: bool = False  # whether it used up the attempt
    hashes: Hashes | None = None  # `artifacts`, `unchanged`; and the first good `health`, for the files to keep


class Instructed(_Record):
    why: Literal["next_step", "retry"]
    step: int
    attempt: int
    text: str  # the user message, exactly


class Reviewed(_Record):
    decision: Decision
    text: str | None = None  # for `redirect` the message to the model; otherwise a note
    attempts: int = 0  # added to the step's
    dollars: float | None = None  # added to the limit
    reason: str | None = None  # why the run needed review
    failure: str | None = None


class Failure(_Record):
    """The fields of `failure/<run>/<n>`. It is written as kind `failed`; a review adds `decision`, as `reviewed`."""

    run: str
    agent: str
    contract: str
    reason: str
    request: str  # cut if long: the run has all of it
    step: int
    goal: str
    attempts: int  # used in that step
    expected_effect: str
    observed_effect: str
    missing_capability: Capability  # a hypothesis
    proposed_by: str  # `contract:<approver>` if the step names the capability, else `harness`
    next_action: str
    decision: Decision | None = None


def failure_entity(run: str, number: int) -> str:
    return f"{FAILURE_TYPE}/{run}/{number}"


def first_fields(terms: Terms) -> Json:
    return {
        "contract": terms.name,
        "contract_hash": terms.hash,
        "steps": len(terms.steps),
        "step": 1,
        "attempt": 1,  # the one under way; past `attempts` once all are used
        "attempts": terms.steps[0].attempts,  # allowed in this step, with those that a review added
        "baseline": None,  # one hash over the files to leave unchanged, taken before the first model call
        "artifacts": None,  # `Hashes`, as last checked
        "failure": None,  # the latest failure entity
        "escalations": 0,  # how many of those there are
        "retries": 0,  # times queued again after being unscored, since the last check that was scored
    }
