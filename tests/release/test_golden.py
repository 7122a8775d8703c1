"""Today's code stores, asks and reports exactly what the first release did. If one of these fails, mend the code."""

import difflib
import itertools
import json

import pytest

from harness import Contract, ModelFailure, Runs
from substrate import connect
from tests.release import golden_agents, golden_text
from tests.release.golden_money import without_money_changes
from tests.release.golden_replies import released_and_today
from tests.release.golden_scenarios import CONTRACT_FILE, SCENARIOS
from tests.release.golden_stage import play

KINDS = {
    "run": "started taken taken_over intent renewed model_turn model_failure compaction tool_result tool_timeout "
    "retry_allowed checkpoint checkpoint_closed user_message stop_requested limits_raised checked instructed reviewed "
    "retried halted forked rewound restored reasserted",
    "checkpoint": "opened closed",
    "approval": "approved rejected",
    "message": "sent read",
    "budget": "reserved settled",
    "failure": "failed reviewed proposed",
    "unique": "claimed released",
}
ABSENT = "absent"
# For a kind and a member of its body or fields, the values that the golden logs must show.
FORMS = {
    ("tool_result", "is_error"): {True, ABSENT},
    ("tool_result", "outcome"): {"not_run", "unknown", ABSENT},
    ("tool_result", "source"): {"reconcile", "person", "evidence", ABSENT},
    ("model_failure", "retryable"): {True, False},
    ("model_failure", "overflow"): {True, False},
    ("checkpoint_closed", "status"): {"continued", "rejected", "expired", "withdrawn"},
    ("checked", "what"): {"health", "unchanged", "stop", "gate", "recheck", "artifacts"},
    ("checked", "result"): {"passed", "failed", "broken"},
    ("instructed", "why"): {"next_step", "retry"},
    ("reviewed", "decision"): {"continue", "redirect", "stop"},
    ("started", "status"): {"queued", "running"},
    ("halted", "status"): {"queued", "waiting", "needs_review", "succeeded", "failed", "stopped", "unscored"},
}


def assert_same(released, today):
    """Compared as text, since Python's equality overlooks the order of keys, and 1 against 1.0."""
    if json.dumps(released) != json.dumps(today):
        lines = (json.dumps(each, indent=1, ensure_ascii=False).splitlines() for each in (released, today))
        difference = difflib.unified_diff(*lines, "released", "today", n=12, lineterm="")
        pytest.fail("\n".join(itertools.islice(difference, 150)), pytrace=False)


@pytest.mark.parametrize("name", SCENARIOS)
def test_a_scenario_stores_asks_and_reports_what_the_release_did(name, tmp_path):
    assert_same(*without_money_changes(*released_and_today(name, tmp_path)))


# A peer's observations are signed by it, so they cannot be written again.
@pytest.mark.parametrize("name", [name for name in SCENARIOS if "peer" not in name])
async def test_a_released_log_cut_at_any_request_is_resumed_with_that_request(name, tmp_path):
    golden = golden_text.read(name)
    (tmp_path / "filed.toml").write_text(CONTRACT_FILE)
    contracts = [*golden_agents.contracts(tmp_path).values(), Contract.load(tmp_path / "filed.toml")]
    model = Listening()

    for number, asked in enumerate(golden["requests"]):
        log = [line for line in golden["log"] if line["commit"] <= asked["after_commit"]]
        entity = next(line["entity"] for line in reversed(log) if line["fields"].get("in_flight") == ["model"])
        async with connect(str(tmp_path / f"{number}.db")) as store:
            origin = (await store.info()).origin
            await store.write_all([golden_text.filled_in(as_write(line), origin) for line in log])
            await Runs(store, golden_agents.AGENTS, contracts=contracts, model=model).resume(entity.partition("/")[2])

    assert_same([each["request"] for each in golden["requests"]], golden_text.without_repeated_tools(model.requests))


def test_a_plain_tool_turn_is_two_commits(tmp_path):
    recording = play(SCENARIOS["plain_turns"], tmp_path)

    commits = [each["after_commit"] for each in recording["requests"]]
    assert [later - earlier for earlier, later in itertools.pairwise(commits)] == [2, 2, 2]
    between = [line["kind"] for line in recording["log"] if commits[0] < line["commit"] <= commits[-1]]
    assert between == ["model_turn", "tool_result"] * 3


def test_the_golden_logs_hold_every_kind_of_record_in_each_form():
    assert {path.stem for path in golden_text.FOLDER.iterdir()} == SCENARIOS.keys()
    log = [line for name in SCENARIOS for line in golden_text.read(name)["log"] if line["commit"] and line["kind"]]

    for type, kinds in KINDS.items():
        assert {line["kind"] for line in log if line["entity"].startswith(f"{type}/")} == set(kinds.split())
    for (kind, member), values in FORMS.items():
        records = [line["fields"] | (line["body"] or {}) for line in log if line["kind"] == kind]
        assert {record.get(member, ABSENT) for record in records} == values, (kind, member)


class Listening:
    """A model that keeps each request, and ends the run."""

    def __init__(self):
        self.requests = []

    async def respond(self, request):
        self.requests.append(json.loads(json.dumps(request)))
        raise ModelFailure("Heard.", retryable=False)


def as_write(line):
    write = {name: line[name] for name in ("entity", "op", "kind", "fields", "unset", "body")}
    if source := line.get("from"):
        write["from"] = {"entity": source["entity"], "version": source["version"]}
    return write
