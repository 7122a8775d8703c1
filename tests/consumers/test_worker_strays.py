"""An entity of the harness's types that someone wrote by hand is named, and breaks no list and no consumer."""

import logging

import pytest

from consumers.approvals.links import read_step
from consumers.workers.run_metrics import RunMetrics
from consumers.workers.second_try import SecondTry
from harness import queries, reports
from harness.testing import call
from tests.consumers.test_worker import working
from tests.harness.kit import payer, reaches
from tests.harness.support import scripted

KINDS = [None, True, 1.5, "text", [1], {"a": 1}]


@pytest.fixture
async def runs(local):
    """One real run that awaits approval, among strays: bare ones, and copies with one field of each other kind."""
    runs = scripted(local, [payer([], approval=True)], call("pay"), "Done.")
    real = (await runs.start("clerk", "Go.", id="r")).fields
    [step] = (await runs.checkpoints()).items
    strays = {f"run/{status}": {"status": status} for status in ("needs_review", "queued", "running", "failed")}
    strays |= {
        "run/unscored": {"status": "unscored", "parent": "r"},
        "run/copy": {**real, "status": "needs_review"},
        f"run/{'x' * 230}": {**real, "status": "needs_review"},
        "checkpoint/junk": {"status": "open", "condition": {"approval": True}},
        "checkpoint/r/junk": {"status": "open", "run": "r", "condition": {"approval": True}},
        "checkpoint/r/copy": step.model_dump(mode="json"),
        "failure/junk": {"missing_capability": [1]},
        "message/junk": {"unread": True},
        "message/r": {"unread": True, "text": 5},
        "approval/junk": {"decision": 5},
        "budget/junk": {"limit_microdollars": "much"},
    }
    for n, value in enumerate(KINDS):
        strays |= {f"run/{name}-{n}": {**real, "status": "needs_review", name: value} for name in real}
    await local.write_all([{"entity": entity, "fields": fields} for entity, fields in strays.items()])
    return runs


async def test_lists_name_strays_and_pass_over_them(runs, local, caplog):
    assert [item["run"] async for item in reports.review_batch(local)] == ["r"]
    assert [item["run"] for item in (await queries.needing_a_person(local, 1000))["items"]] == ["r"]
    assert [each.run for each in (await runs.checkpoints()).items] == ["r"]
    assert (await reports.list_failures(local)).items == []
    assert (await runs.list(status="queued")).items == []
    assert await read_step(local, "checkpoint/junk") is None
    await RunMetrics(local).refresh()

    for entity in ("run/needs_review", "run/copy", "run/turns-3", "checkpoint/r/junk", "failure/junk"):
        assert f"{entity} is passed over" in caplog.text


async def test_consumers_pass_over_strays_and_serve_the_real_run(runs, local, caplog):
    planned = []
    second_try = SecondTry(runs, "again", lambda run, number: planned.append(run))
    for event in (await local.events(entity="run/failed")).items:
        await second_try.handle(event)
    async with working(runs):
        await runs.approve("r")
        await reaches(runs, "succeeded")
        await runs.start("clerk", "Go.", id="last", queue=True)
        await reaches(runs, "waiting", "last")

    assert planned == [] and "run/queued is passed over" in caplog.text
    assert [each.getMessage() for each in caplog.records if each.levelno >= logging.ERROR] == []


async def test_the_commands_name_a_stray_and_succeed(runs, processes):
    for command in ("list", "review"):
        done = await processes.run("run", command)
        assert done.code == 0 and "run/needs_review is passed over" in done.stderr, done.stderr
