"""What is stored of a contract: its terms, in the run's first record, and the failure entity that a review is about."""

from typing import Literal, get_args

from pydantic import BaseModel, ConfigDict

from harness.providers.model import Json

FAILURE_TYPE = "failure"

Capability = Literal["tool", "permission", "data_source", "schema", "policy"]
CAPABILITIES: tuple[str, ...] = get_args(Capability)
Decision = Literal["continue", "redirect", "stop"]
Result = Literal["passed", "failed", "broken"]
# `recheck` is an earlier step's gate, run again at the end. A `stop` check has failed when its condition is met.
What = Literal["health", "unchanged", "stop", "gate", "recheck", "artifacts"]
Hashes = dict[str, str | None]  # SHA-256 by path; None for a file that is missing


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True)


class StepTerms(_Frozen):
    goal: str
    attempts: int
    after: str | None = None
    capability: Capability | None = None


class Terms(_Frozen):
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


class Failure(_Frozen):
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
