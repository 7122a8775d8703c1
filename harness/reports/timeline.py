"""A run's observations folded into the events that a person cares about. Pure.

Runs that did the same things give the same events: none holds a time, position, token or generated id, and calls are
in the order in which the model made them, whichever finished first.
"""

from collections import Counter
from collections.abc import Callable

from harness.providers.model import Json
from harness.record import contract as records
from harness.record.setup import Setup
from harness.text import clip
from substrate import Observation

MAX_RESULT_CHARACTERS = 2000

_DECISIONS = {"continued": "approved"}


class Timeline:
    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self.events: list[Json] = []
        self.calls: dict[str, Json] = {}  # the latest turn's, by id
        self.counts: Counter[str | None] = Counter()  # of observations, by kind
        self.standing: dict[tuple[str, int | None], Json] = {}  # the latest check of each thing
        self.overtaken: set[int] = set()  # steps whose gate ran before the latest call that may have changed something

    def apply(self, seen: Observation) -> None:
        self.counts[seen.kind] += 1
        if fold := _FOLDS.get(seen.kind):
            fold(self, seen)
        for id in self.calls.keys() & seen.fields.get("in_flight", ()):
            self.calls[id]["outcome"] = "unknown"
            if self.calls[id]["effect"] != "read":
                self.overtaken = set(self.gates)

    @property
    def gates(self) -> dict[int, str]:
        """The latest result of each step's gate."""
        return {each["number"]: each["result"] for (what, _), each in self.standing.items() if what == "gate"}

    def of(self, event: str) -> list[Json]:
        return [each for each in self.events if each["event"] == event]

    def without_ids(self, detail: str | None) -> str | None:
        for id in self.calls:
            detail = detail and detail.replace(f"call {id} of", "call of")
        return detail

    def _add(self, event: str, **facts: object) -> Json:
        self.events.append({"event": event, **facts})
        return self.events[-1]

    def _model_turn(self, seen: Observation) -> None:
        self.calls = {
            block["id"]: self._add(
                "call",
                tool=block["name"],
                effect=self.setup.effects.get(block["name"]),
                input=block["input"],
                outcome="not_run",
                result=None,
            )
            for block in seen.body["content"]
            if block["type"] == "tool_use"
        }

    def _tool_result(self, seen: Observation) -> None:
        body, call = seen.body, self.calls[seen.body["call"]]
        call["outcome"] = body.get("outcome") or ("error" if body.get("is_error") else "done")
        call["result"] = clip(body["content"], MAX_RESULT_CHARACTERS)
        if body.get("source") == "reconcile":
            call["reconciled"] = True
        if body.get("source") == "person":
            self._add("resolved", tool=call["tool"], took_effect=True, writer=seen.writer.id)

    def _tool_timeout(self, seen: Observation) -> None:
        call = self.calls[seen.body["call"]]
        call["timeouts"] = call.get("timeouts", 0) + 1

    def _retry_allowed(self, seen: Observation) -> None:
        self.calls[seen.body["call"]]["outcome"] = "not_run"
        self._add("resolved", tool=seen.body["tool"], took_effect=False, writer=seen.writer.id)

    def _checkpoint(self, seen: Observation) -> None:
        call = self.calls[seen.body["call"]]
        call["outcome"] = "waiting"
        if seen.body["condition"].get("approval"):
            call["approval"] = {"decision": "open", "writer": None, "reason": None}
        else:
            call["waited_for"] = seen.body["goal"]

    def _checkpoint_closed(self, seen: Observation) -> None:
        body, call = seen.body, self.calls[seen.body["call"]]
        if call.get("approval", {}).get("decision") == "open":
            decision = _DECISIONS.get(body["status"], body["status"])
            call["approval"] = {"decision": decision, "writer": body.get("writer"), "reason": body["reason"]}
            call["outcome"] = "not_run"

    def _checked(self, seen: Observation) -> None:
        check = self._add("check", **records.Checked.model_validate(seen.body).model_dump())
        what = "gate" if check["what"] == "recheck" else check["what"]
        self.standing[what, check["number"]] = check
        if what == "gate":
            self.overtaken.discard(check["number"])

    def _instructed(self, seen: Observation) -> None:
        # Its text only repeats a goal, or the output of the check before it.
        self._add(seen.body["why"], step=seen.body["step"], attempt=seen.body["attempt"])

    def _halted(self, seen: Observation) -> None:
        status = seen.fields["status"]
        if status not in ("queued", "waiting"):  # whether it paused depends on timing alone
            event = "escalation" if status == "needs_review" else "ended"
            self._add(
                event, status=status, reason=seen.fields["reason"], detail=self.without_ids(seen.fields["detail"])
            )

    def _restored(self, seen: Observation) -> None:
        for id in seen.body["reasked"]:
            self.calls[id]["outcome"] = "unknown"
            if self.calls[id].get("approval", {}).get("decision") == "open":
                self.calls[id]["approval"]["decision"] = "withdrawn"
        self._halted(seen)

    def _reviewed(self, seen: Observation) -> None:
        said = records.Reviewed.model_validate(seen.body).model_dump(exclude={"failure", "reason"})
        self._add("review", **said, writer=seen.writer.id)

    def _retried(self, seen: Observation) -> None:
        self._add("requeued")

    def _model_failure(self, seen: Observation) -> None:
        self._add("model_failure", error=seen.body["error"])

    def _user_message(self, seen: Observation) -> None:
        self._add("message", text=seen.body["text"], writer=seen.body["writer"])

    def _stop_requested(self, seen: Observation) -> None:
        self._add("stop_requested", text=seen.fields["stop"], writer=seen.writer.id)

    def _limits_raised(self, seen: Observation) -> None:
        self._add("limits_raised", limits=seen.fields["limits"], writer=seen.writer.id)

    def _forked(self, seen: Observation) -> None:
        self._add("forked", turn=seen.fields["forked_from"]["turn"], writer=seen.writer.id)

    def _rewound(self, seen: Observation) -> None:
        for call in self.calls.values():
            if call.get("approval", {}).get("decision") == "open":
                call["approval"]["decision"], call["outcome"] = "withdrawn", "not_run"
        step = seen.fields.get("step", 1)
        self.calls, self.standing = {}, {key: each for key, each in self.standing.items() if each["step"] < step}
        self._add("rewound", turn=seen.body["turn"], writer=seen.writer.id)


_FOLDS: dict[str | None, Callable[[Timeline, Observation], None]] = {
    "model_turn": Timeline._model_turn,
    "model_failure": Timeline._model_failure,
    "tool_result": Timeline._tool_result,
    "tool_timeout": Timeline._tool_timeout,
    "retry_allowed": Timeline._retry_allowed,
    "checkpoint": Timeline._checkpoint,
    "checkpoint_closed": Timeline._checkpoint_closed,
    "user_message": Timeline._user_message,
    "stop_requested": Timeline._stop_requested,
    "limits_raised": Timeline._limits_raised,
    "forked": Timeline._forked,
    "rewound": Timeline._rewound,
    "halted": Timeline._halted,
    "restored": Timeline._restored,
    records.CHECKED: Timeline._checked,
    records.INSTRUCTED: Timeline._instructed,
    records.REVIEWED: Timeline._reviewed,
    records.RETRIED: Timeline._retried,
}


def check_name(check: Json) -> str:
    """What was checked, in words."""
    names = {
        "health": "the health check",
        "unchanged": "the check of files to leave unchanged",
        "artifacts": "the check of required artifacts",
        "stop": "stop condition {}",
        "gate": "the gate of step {}",
        "recheck": "the gate of step {}, run again",
    }
    return names[check["what"]].format(check["number"])
