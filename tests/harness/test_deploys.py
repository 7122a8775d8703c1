"""A run keeps what it recorded across a deploy, and code that no longer fits leaves it alone."""

import dataclasses
import hashlib
import subprocess

import pytest

from harness import AgentMismatch, Runs, tool
from harness.testing import ScriptedModel, call, reply, think
from tests.harness.kit import payer, wake
from tests.harness.support import agent, bodies, scripted


async def test_a_run_records_its_prompts_hash_and_commit_and_keeps_the_prompt(local, serve, tmp_path):
    def git(*words):
        command = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.com", *words]
        return subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, text=True).stdout.strip()

    (prompt := tmp_path / "clerk.md").write_text("Be old.")
    git("init"), git("add", "clerk.md"), git("commit", "-m", "Add a prompt")
    server = serve(reply(think("Hm."), call("pay")), "Done.")
    clerk = agent(payer([], approval=True), prompt=prompt)
    await Runs(local, [clerk]).start("clerk", "Go.", id="r")
    [setup] = await bodies(local, "started")
    assert setup["prompt"]["sha256"] == hashlib.sha256(b"Be old.").hexdigest()
    assert setup["prompt"]["commit"] == git("rev-parse", "HEAD")

    prompt.write_text("Be new.")
    deployed = Runs(local, [dataclasses.replace(clerk, model="claude-opus-5-6")])
    await deployed.approve("r")
    assert (await deployed.resume("r")).status == "succeeded"
    old, new = server.requests
    assert (new["model"], new["system"], new["tools"]) == (old["model"], old["system"], old["tools"])


async def test_a_worker_that_does_not_fit_leaves_the_run_for_one_that_does(local):
    @tool(name="pay")
    def renamed(pence: int):
        raise AssertionError

    paid = []
    old = scripted(local, [payer(paid, approval=True)], call("pay", cents=5), "Done.")
    await old.start("clerk", "Go.", id="r")
    await old.approve("r")
    run = await old.get("r")
    stranger = Runs(local, [dataclasses.replace(agent(), name="other")], model=ScriptedModel())

    for new, cause in [(stranger, "clerk"), (scripted(local, []), "pay"), (scripted(local, [renamed]), "pay")]:
        assert cause in await new.misfit("r")
        with pytest.raises(AgentMismatch):
            await new.pick_up(run)
    assert (await old.get("r")).version == run.version
    assert (await old.misfit("r"), (await wake(old)).status, paid) == (None, "succeeded", [5])


async def test_a_deploy_that_drops_a_gate_does_not_open_one_that_is_waiting(local):
    paid = []
    await scripted(local, [payer(paid, approval=True)], call("pay")).start("clerk", "Go.", id="r")

    assert ((await scripted(local, [payer(paid)], call("pay")).resume("r")).status, paid) == ("waiting", [])


async def test_a_tool_added_by_a_deploy_is_not_callable_in_an_older_run(local):
    paid = []
    await scripted(local, []).start("clerk", "Go.", id="r", queue=True)

    assert ((await scripted(local, [payer(paid)], call("pay"), "Done.").resume("r")).status, paid) == ("succeeded", [])


async def test_a_drain_finishes_the_call_under_way_and_starts_no_other(local):
    @tool
    async def first():
        old.drain()

    paid = []
    script = [reply(call("first"), call("pay")), "Done."]
    old = scripted(local, [first, payer(paid)], *script)
    assert ((await old.start("clerk", "Go.", id="r")).status, paid) == ("queued", [])

    assert ((await wake(scripted(local, [first, payer(paid)], *script))).status, paid) == ("succeeded", [1])
