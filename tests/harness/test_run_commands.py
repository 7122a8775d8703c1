import json
import sys

import pytest

from harness.testing import call, reply
from tests.support.waiting import until

AGENTS = '''
import pathlib, time
from harness import Agent, tool

@tool
def send(hang: bool = False):
    """Send it."""
    with pathlib.Path("sent").open("a") as file:
        file.write("x")
    time.sleep(600 * hang)
    return "Sent.\\x1b[2J"

clerk = Agent(name="clerk", model="claude-sonnet-5-6", tools=[send])
'''


@pytest.fixture(autouse=True)
def agents(tmp_path, monkeypatch, clean_environment):
    (tmp_path / "agents.py").write_text(AGENTS)
    monkeypatch.setenv("SUBSTRATE_AGENTS", "agents.py")


async def test_start_shows_progress_and_prints_only_the_answer_to_a_pipe(processes, serve):
    serve(reply("Sending.", call("send")), "Done.")
    started = await processes.run("run", "start", "clerk", "Go.", "--id", "r")
    shown, listed = await processes.run("run", "show", "r", "--json"), await processes.run("run", "list")

    assert (started.code, started.stdout) == (0, "Done.\n")
    assert "turn 1    send {}" in started.stderr and "\x1b" not in started.stderr
    assert shown.json()["fields"]["status"] == "succeeded"
    assert listed.stdout.splitlines()[1].split()[:4] == ["r", "clerk", "succeeded", "2"]


async def test_a_kill_during_an_effect_ends_in_review_and_never_repeats_it(processes, serve, tmp_path):
    serve(call("send", hang=True), "Done.")
    doomed = processes.start("run", "start", "clerk", "Go.", "--id", "r")
    await until(lambda: (tmp_path / "sent").exists() and (tmp_path / "sent").read_text())
    doomed.kill()
    resumed = await processes.run("run", "resume", "r", "--json")

    assert (resumed.code, resumed.json()["fields"]["reason"]) == (3, "effect_unknown")
    assert (tmp_path / "sent").read_text() == "x"


async def test_queueing_needs_no_key_and_does_not_import_the_sdk(processes):
    command = [sys.executable, "-X", "importtime", "-m", "substrate", "run", "start", "clerk", "Go.", "--queue"]
    queued = await processes.spawn(*command, "--json", "--agents", "agents").wait()

    assert json.loads(queued.stdout)["fields"]["status"] == "queued"
    assert "harness.runs" in queued.stderr and "anthropic" not in queued.stderr


@pytest.mark.parametrize(
    ("source", "cause"), [("\nimport missing_thing", "line 2"), ("x = (", "SyntaxError"), ("x = 1", "defines no agent")]
)
async def test_a_broken_agents_file_is_explained(processes, tmp_path, source, cause):
    (tmp_path / "agents.py").write_text(source)
    refused = await processes.run("run", "start", "clerk", "Go.", "--queue")

    assert refused.code == 1 and cause in refused.stderr and "Traceback" not in refused.stderr
