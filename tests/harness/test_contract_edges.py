"""Where contracts meet stops, limits, mistakes and deleted checkpoints."""

import pytest

from harness import Runs, Step, reports
from harness.cli.advice import next_step
from harness.testing import call
from tests.harness.kit import payer, results, wake
from tests.harness.support import bodies, fields
from tests.harness.test_contract_runs import SUCCEEDED, Desk, ending, working, write


@pytest.fixture
def desk(local, tmp_path):
    (tmp_path / "desk").mkdir()
    return Desk(local, tmp_path / "desk")


async def test_a_stopped_unscored_run_is_never_retried(desk):
    runs = desk.runs(write("a"))
    await runs.start_contract(desk.contract("a", health={"file": "up"}), id="r")
    assert (await Runs(desk.store).stop("r")).status == "stopped"
    (desk.folder / "up").touch()
    assert await runs.retry_unscored("r") is None
    assert ((await runs.resume("r")).status, desk.asked) == ("stopped", [])


@pytest.mark.parametrize("path", ["tests", "tests/*.py", "tests/a.py"])
async def test_an_unchanged_path_that_holds_nothing_starts_no_work(desk, path):
    runs = desk.runs(write("a"))
    run = await runs.start_contract(desk.contract("a", unchanged=[path]), id="r")
    assert (run.status, desk.asked) == ("unscored", []) and path in run.fields["detail"]
    assert await runs.retry_unscored("r") is None
    (desk.folder / "tests").mkdir()
    (desk.folder / "tests/a.py").touch()
    assert await runs.retry_unscored("r")
    assert ending(await wake(runs)) == SUCCEEDED


async def test_the_first_request_names_the_steps_and_leaves_the_request_alone(desk):
    steps = [Step("Make a.", {"file": "a"}, after="a exists."), Step("Rest.", ["true"])]
    await desk.runs(write("a")).start_contract(desk.contract(steps=steps))
    first = desk.asked[0]
    assert first["messages"] == [{"role": "user", "content": " Do it.\n"}]
    assert first["system"].startswith("Be brief.\n\n")
    assert first["system"].endswith("Step 1: Make a.\n  After: a exists.\nStep 2: Rest.")


@pytest.mark.parametrize("program", ["./own-gate", "own-gate"])
async def test_a_run_is_not_queued_while_its_gate_has_no_program(desk, monkeypatch, program):
    monkeypatch.setenv("PATH", str(desk.folder), prepend=":")
    runs = desk.runs()
    run = await runs.start_contract(desk.contract(steps=[Step("Pass.", [program])]), id="r")
    assert await runs.retry_unscored("r") is None and (await runs.get("r")).version == run.version
    (desk.folder / "own-gate").write_text("#!/bin/sh\n")
    (desk.folder / "own-gate").chmod(0o755)
    assert await runs.retry_unscored("r")
    assert ending(await wake(runs)) == SUCCEEDED


async def decided(desk):
    on_run = [body["decision"] for body in await bodies(desk.store, "reviewed")]
    return on_run, (await desk.store.get("failure/r/1")).fields.get("decision")


async def test_raising_the_limit_that_was_met_is_recorded_as_the_decision(desk):
    runs = desk.runs(write("a"), turns=1)
    await runs.start_contract(desk.contract("a"), id="r")
    assert (await runs.raise_limits("r", dollars=50)).status == "needs_review"
    assert await decided(desk) == ([], None)
    await runs.raise_limits("r", turns=5)
    assert await decided(desk) == (["continue"], "continue")
    assert ending(await wake(runs)) == SUCCEEDED


async def test_stopping_a_run_in_review_is_recorded_as_the_decision(desk):
    runs = desk.runs()
    await runs.start_contract(desk.contract("a"), id="r")
    assert (await runs.stop("r")).status == "stopped"
    assert await decided(desk) == (["stop"], "stop")


async def test_resuming_a_run_in_review_is_recorded_as_the_decision(desk):
    await desk.store.observe("budget/b", {"limit_microdollars": 1, "spent_microdollars": 0})
    runs = desk.runs(write("a"))
    run = await runs.start_contract(desk.contract("a", budget="budget/b"), id="r")
    assert ending(run) == ("needs_review", "budget_exhausted")
    await desk.store.observe("budget/b", {"limit_microdollars": 10**8})
    assert ending(await runs.resume("r")) == SUCCEEDED
    assert await decided(desk) == (["continue"], "continue")


async def test_a_failed_health_command_is_named(desk):
    run = await desk.runs().start_contract(desk.contract("a", health=["test", "-d", "my data"]))
    assert "test -d 'my data'" in run.fields["detail"]


async def test_advice_names_contracts_only_for_a_run_that_has_one(desk):
    under = next_step(await desk.runs().start_contract(desk.contract("a"), id="r", queue=True))
    assert "`substrate worker --contracts DIR` or `substrate run resume r --contracts DIR`" in under
    assert "--contracts" not in next_step(await desk.runs().start("clerk", "Go.", queue=True))


@pytest.mark.parametrize("then", ["resume", "stop", "rewind", "worker"])
async def test_a_deleted_checkpoint_strands_no_run_and_approves_nothing(desk, then):
    paid = []
    desk.tools.append(payer(paid, approval=True))
    runs = desk.runs(call("pay"))
    await runs.start("clerk", "Go.", id="r")
    [checkpoint] = (await runs.checkpoints("r")).items
    if then == "worker":
        looks, pick_up = [], runs.pick_up

        async def watched(run):
            halted = await pick_up(run)
            if not looks:  # so only the signal can wake it
                looks.append(await desk.store.delete(checkpoint.entity))
            return halted

        async def succeeded():
            return (await fields(desk.store))["status"] == "succeeded"

        runs.pick_up = watched
        await working(runs, succeeded)
    else:
        await desk.store.delete(checkpoint.entity)
        assert [item async for item in reports.review_batch(desk.store)] == []
        run = await (runs.rewind("r", turn=0) if then == "rewind" else getattr(runs, then)("r"))
        assert run.status == {"resume": "succeeded", "stop": "stopped", "rewind": "waiting"}[then]
    assert paid == []
    if then in ("resume", "worker"):
        assert await results(desk.store) == [("Not run: it was not approved. Its checkpoint was deleted.", True)]
