import json
import re
import sys

import pytest

from harness.testing import call, reply
from tests.support.waiting import until

AGENTS = '''
import pathlib, time
from harness import Agent, Limits, tool

@tool
def send(hang: bool = False):
    """Send it."""
    with pathlib.Path("sent").open("a") as file:
        file.write("x")
    time.sleep(600 * hang)
    return "Sent.\\x1b[2J"

@tool(approval=True)
def pay(cents: int):
    """Pay."""
    with pathlib.Path("paid").open("a") as file:
        print(cents, file=file)

clerk = Agent(name="clerk", model="claude-sonnet-5-6", tools=[send, pay])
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
    shown = (await run(processes, "show", "r")).stdout
    assert "call in doubt" in shown and '{"hang":true}' in shown and "run resolve r --retry" in shown
    await run(processes, "resolve", "r", code=2)
    await run(processes, "resolve", "r", "--result", "It went out.")
    assert (await run(processes, "resume", "r")).stdout == "Done.\n"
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


async def run(processes, *words, code=0):
    done = await processes.run("run", *words)
    assert done.code == code and "Traceback" not in done.stderr, done.stderr
    return done


async def test_show_gives_the_frozen_request_and_a_decision_executes_nothing(processes, serve, tmp_path):
    serve(reply(call("pay", cents=120), call("pay", cents=7)), "Paid.")
    started = await run(processes, "start", "clerk", "Go.", "--id", "r 1", "--context", '{"who": "acme"}', code=3)
    shown = (await run(processes, "show", "r 1")).stdout
    first, second = re.findall(r"^step +(\S+)", shown, re.MULTILINE)

    assert "`substrate run show 'r 1'`" in started.stderr and "  waits " in started.stderr
    assert '{"cents":120}' in shown and '{"who":"acme"}' in shown and re.search(r"prompt sha256 +\w{64}", shown)
    assert f"Still to decide: {second}." in (await run(processes, "approve", "r 1", "--step", first)).stderr
    assert "run resume" in (await run(processes, "reject", "r 1", "--step", second, "--reason", "Too few.")).stderr
    assert "run approve" not in (await run(processes, "show", "r 1")).stdout
    assert not (tmp_path / "paid").exists()
    assert "Too few." in (await run(processes, "resume", "r 1")).stderr
    assert (tmp_path / "paid").read_text() == "120\n"


async def test_fork_and_rewind_name_past_effects_before_they_execute(processes, serve):
    serve("Ready.", call("send"), "Done.")
    await run(processes, "start", "clerk", "Go.", "--id", "r")
    await run(processes, "send", "r", "Send it.")
    assert "user      Send it." in (await run(processes, "resume", "r")).stderr

    forked = await run(processes, "fork", "r", "--turn", 1, "--id", "f", "--message", "Again.", "--queue", "--json")
    rewound = await run(processes, "rewind", "r", "--turn", 1, "--message", "Once more.")

    assert "turn 2: send {} (happened)" in forked.stderr and forked.json()["entity"] == "run/f"
    assert rewound.stderr.index("(happened)") < rewound.stderr.index("turn 2    send")
    assert "r, after turn 1" in (await run(processes, "show", "f")).stdout


async def test_a_run_that_hit_a_limit_goes_on_once_it_is_raised_and_spends_its_budget(processes, serve, tmp_path):
    serve(call("send"), "Done.")
    (tmp_path / "agents.py").write_text(AGENTS.replace("tools=[", "limits=Limits(turns=1), tools=["))
    await processes.run("observe", "budget/acme", "limit_microdollars=5000000", "spent_microdollars=0")
    failed = await run(processes, "start", "clerk", "Go.", "--id", "r", "--budget", "budget/acme", code=1)

    assert "`substrate run limits r --turns N`" in failed.stderr
    await run(processes, "limits", "r", code=2)
    await run(processes, "limits", "r", "--turns", 5, "--dollars", 12.5)
    await run(processes, "resume", "r")
    shown = (await run(processes, "show", "r")).stdout
    cost = re.search(r"cost +(\$0\.\d*[1-9]) of \$12\.50", shown)[1]
    assert "2 of 5" in shown and f"budget/acme: {cost} of $5.00" in shown


async def test_a_queued_run_says_which_worker_it_needs_and_can_be_stopped(processes, tmp_path):
    await run(processes, "start", "clerk", "Go.", "--id", "r", "--queue")
    (tmp_path / "new.py").write_text(AGENTS.replace("[send, pay]", "[pay]"))
    shown = (await run(processes, "show", "r", "--agents", "new.py")).stdout

    assert "waiting for a worker that has the agent clerk" in shown and re.search("do not fit: .*send", shown)
    assert "cannot be checked" in (await run(processes, "show", "r", "--agents", "gone.py")).stdout
    await run(processes, "stop", "r", "--reason", "Wrong customer.")
    assert [each["fields"]["status"] for each in (await run(processes, "list", "--json")).json()] == ["stopped"]
