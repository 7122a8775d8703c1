import json
import sys

import pytest

from harness import Runs
from harness.testing import reply
from tests.harness.support import bodies, fields
from tests.support.processes import ROOT
from tests.support.waiting import until

AGENTS = 'from harness import Agent\nclerk = Agent(name="clerk", model="claude-sonnet-5-6")\n'
# Its first run fails, and its second hangs until the process that started it is killed.
GATE = 'printf x >> runs; case $(cat runs) in x) echo "Not yet."; exit 1;; xx) sleep 600;; esac'
CONTRACT = f"""
agent = "clerk"
request = "Go."
approved_by = "ana"
attempts = 2

[[steps]]
goal = "First."
gate = ["true"]

[[steps]]
goal = "Second."
gate = ["sh", "-c", {json.dumps(GATE)}]
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, clean_environment, database):
    (tmp_path / "agents.py").write_text(AGENTS)
    (tmp_path / "goals").mkdir()
    (tmp_path / "goals/job.toml").write_text(CONTRACT)
    monkeypatch.setenv("SUBSTRATE_AGENTS", "agents.py")
    monkeypatch.setenv("SUBSTRATE_STORE", str(database))
    return tmp_path / "goals"


async def test_kills_in_a_model_call_and_in_a_gate_resume_in_the_same_step_and_attempt(processes, serve, local, folder):
    delays = [600]
    server = serve("One.", "Two.", lambda request: reply("Again.", delay_seconds=delays.pop() if delays else 0))

    async def position():
        now = await fields(local)
        return now["status"], now["step"], now["attempt"]

    first = processes.start("run", "start", "--contract", "goals/job.toml", "--id", "r")
    await until(lambda: not delays)
    first.kill()
    assert await position() == ("running", 2, 2)

    second = processes.start("run", "resume", "r", "--contracts", "goals", env={"SUBSTRATE_LEASE_SECONDS": 1})
    await until(lambda: (folder / "runs").read_text() == "xx")
    second.kill()
    assert await position() == ("running", 2, 2)

    processes.start("worker", "--contracts", "goals")

    async def finished():
        return (await Runs(local).get("r")).finished

    await until(finished)
    assert await position() == ("succeeded", 2, 2)
    assert len(server.requests) == 4 and server.requests[2].raw == server.requests[3].raw
    assert [each["why"] for each in await bodies(local, "instructed")] == ["next_step", "retry"]


async def test_one_bad_file_refuses_the_batch_before_any_run(processes, serve, local, folder):
    server = serve("Done.")
    (folder / "later.toml").write_text(CONTRACT.replace('approved_by = "ana"', ""))
    refused = await processes.run("run", "start", "--contract", "goals")
    assert refused.code != 0 and "later.toml" in refused.stderr and "approved_by" in refused.stderr
    assert (server.requests, (await local.list("run")).items) == ([], [])


async def test_a_batch_names_the_run_on_each_line_and_explains_each_unscored_one(processes, serve, folder):
    serve("Done.")
    for name in ("job", "other"):
        (folder / f"{name}.toml").write_text(f'health = ["test", "-e", "{name}.up"]{CONTRACT}')
    done = await processes.run("run", "start", "--contract", "goals", "--id", "b")
    lines = done.stderr.splitlines()
    assert [line.split()[0] for line in lines[:4]] == ["b.job", "b.job", "b.other", "b.other"]
    for name in ("job", "other"):
        assert any(line.startswith(f"b.{name}: ") and f"test -e {name}.up" in line for line in lines)


async def test_the_example_passes_one_escalates_one_and_leaves_one_unscored(processes):
    demo = await processes.spawn(sys.executable, ROOT / "examples/contract/demo.py").wait()
    rows = [line.split()[:2] for line in demo.stdout.splitlines()]
    for row in (["demo.forecast", "needs_review"], ["demo.report", "succeeded"], ["demo.returns", "unscored"]):
        assert row in rows, demo.stderr
    assert "Passed 1 of 2 scored (50%). Unscored: 1." in demo.stdout
