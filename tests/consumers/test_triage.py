"""Triage with real git, a bare repository as the remote, a script in place of gh, and a scripted model."""

import asyncio
import contextlib
import dataclasses
import json
import shlex
import subprocess
import sys
from itertools import pairwise

import pytest

from consumers.triage import Triage, case
from consumers.triage.repository import Repository
from consumers.triage.wording import name_of
from examples.triage.agents import fixer
from examples.triage.demo import FIX, HERE, git, make_repository
from harness import ModelFailure, Runs, ToolContext, tool
from harness.contracts import Contract
from harness.testing import ScriptedModel, call
from substrate import Invalid, NotFound
from tests.harness.kit import payer, results
from tests.support.processes import TOKEN, free_port
from tests.support.waiting import until

FORGE = """
import json, pathlib, sys, time
here = pathlib.Path(__file__).parent
opened = here / "opened"
if sys.argv[1] == "create":
    if (here / "down").exists():
        sys.exit("the forge is down")
    with opened.open("a") as file:
        print(json.dumps({"arguments": sys.argv[2:], "body": sys.stdin.read()}), file=file)
    for _ in range(1200):
        if (here / "slow").exists():
            time.sleep(0.05)
if opened.exists() and sys.argv[2] in opened.read_text():
    print("https://forge.example/pull/1")
"""
ADDRESS = "https://forge.example/pull/1"


class Shop:
    def __init__(self, folder, store):
        self.folder, self.store, self.repo, self.remote = folder, store, folder / "shop", folder / "remote.git"
        make_repository(self.repo)
        git(folder, "clone", "--bare", self.repo, self.remote)
        git(self.repo, "remote", "add", "origin", self.remote)
        (folder / "forge.py").write_text(FORGE)
        self.create, self.lookup = ([sys.executable, str(folder / "forge.py"), verb] for verb in ("create", "find"))
        self.contract = Contract.load(HERE / "fix.toml")

    def triage(self, *script, tools=(), **options):
        usual = {"repo": self.repo, "pr_command": self.create, "model": ScriptedModel(*script), "lease_seconds": 1}
        return Triage(self.store, self.contract, [dataclasses.replace(fixer, tools=tools)], **{**usual, **options})

    @contextlib.asynccontextmanager
    async def running(self, *daemons):
        stop = asyncio.Event()
        async with asyncio.TaskGroup() as group:
            for daemon in daemons:
                group.create_task(daemon.run(stop))
            yield
            stop.set()

    def command(self, *more):
        files = ["--contract", HERE / "fix.toml", "--agents", HERE / "agents.py", "--repo", self.repo]
        return ["triage", *files, "--pr-command", shlex.join(self.create), *more]

    async def reaches(self, status, id="1"):
        async def reached():
            with contextlib.suppress(NotFound):
                fields = (await self.store.get(f"triage/{id}")).fields
                return fields["status"] == status and fields

        return await until(reached)

    def opened(self):
        file = self.folder / "opened"
        return [json.loads(line) for line in file.read_text().splitlines()] if file.exists() else []

    def branches(self):
        return git(self.remote, "for-each-ref", "--format=%(refname:short)", "refs/heads/triage").split()

    def passes(self, branch):
        clone = self.folder / f"clone-{branch[-4:]}"
        git(self.folder, "clone", "--branch", branch, self.remote, clone)
        return subprocess.run([sys.executable, "-m", "unittest"], cwd=clone, capture_output=True).returncode == 0

    def assert_one_fix(self):
        [branch], [request] = self.branches(), self.opened()
        assert request["arguments"][0] == f"--head={branch}"
        assert git(self.remote, "log", "--format=", "--name-only", f"main..{branch}") == "prices.py"
        assert self.passes(branch)


@pytest.fixture
def shop(tmp_path, local, monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    return Shop(tmp_path, local)


async def test_a_bug_by_webhook_becomes_a_branch_that_passes(shop, processes, database):
    server = await processes.serve(database)
    with ScriptedModel(*FIX).serve() as model:
        command = shop.command("--store", server.url, "--listen", f"127.0.0.1:{free_port()}")
        daemon = processes.start(*command, env={**model.env, "SUBSTRATE_TOKEN": TOKEN})

        async def subscribed():
            assert daemon.code is None, daemon.stderr
            return (await shop.store.subscriptions()).items

        [subscription] = await until(subscribed)
        await shop.store.observe("bug/1", {"title": "Three at 5 cost 8"})
        await shop.reaches("pull_request_opened")
        assert (await shop.store.deliveries(subscription.id)).items
        assert (await daemon.terminate()).code == 0
    shop.assert_one_fix()
    assert not shop.passes("main")
    bug = (await shop.store.get("bug/1")).fields
    assert (bug["status"], bug["pull_request"], [bug["branch"]]) == ("pull_request_opened", ADDRESS, shop.branches())
    assert model.refused == []
    assert [b"Three at 5" in request.raw for request in model.requests] == [False, True, True]
    assert (git(shop.repo, "status", "--short"), len(git(shop.repo, "worktree", "list").splitlines())) == ("", 1)


async def test_a_claim_of_success_ends_in_review_and_a_decision_carries_it_on(shop):
    await shop.store.observe("bug/1")
    async with shop.running(shop.triage("Fixed!", "Really fixed!", *FIX)):
        record = await shop.reaches("needs_review")
        runs = Runs(shop.store)
        failure = await shop.store.get((await runs.get(record["run"])).fields["failure"])
        assert "8 != 15" in failure.fields["observed_effect"]
        assert (shop.branches(), shop.opened()) == ([], [])
        await runs.review(record["run"], "redirect", text="Look at the operator.", attempts=1)
        await shop.reaches("pull_request_opened")
    shop.assert_one_fix()


async def test_a_broken_environment_is_unscored_until_health_is_back(shop):
    shop.contract = dataclasses.replace(shop.contract, health=["test", "-e", str(shop.folder / "well")])
    await shop.store.observe("bug/1")
    async with shop.running(shop.triage(*FIX)):
        run = await Runs(shop.store).get((await shop.reaches("unscored"))["run"])
        assert (run.status, run.fields["turns"], shop.branches()) == ("unscored", 0, [])
        (shop.folder / "well").touch()
        await shop.reaches("pull_request_opened")
    shop.assert_one_fix()


async def test_repeated_signals_and_a_second_daemon_give_one_pull_request(shop):
    async with shop.running(shop.triage(*FIX, lease_seconds=30), shop.triage(*FIX, lease_seconds=30)):
        for count in range(5):
            await shop.store.observe("bug/1", {"seen": count})
        await shop.reaches("pull_request_opened")
    await shop.store.save_cursor("triage", 0)
    last = await shop.store.observe("bug/1", {"status": "open", "pull_request": None})

    async def replayed():
        return await shop.store.cursor("triage") >= last.position

    async with shop.running(shop.triage(*FIX)):
        await until(replayed)
    shop.assert_one_fix()


async def test_nothing_that_a_reporter_writes_steers_triage(shop):
    id, title = "--force/$(touch x) ü.lock", "--web `touch x`; ``` @all"
    forged = {"branch": "main", "commit": "HEAD", "opening": True, "claim_holder": "me", "status": "fixed"}
    await shop.store.observe(f"bug/{id}", {"title": title, "claim_expires_at": "2999-01-01T00:00:00Z"})
    await shop.store.correct(f"bug/{id}", forged)
    async with shop.running(shop.triage(*FIX)):
        await shop.reaches("working", id)
        await shop.store.delete(f"bug/{id}")
        await shop.reaches("pull_request_opened", id)
    shop.assert_one_fix()
    [request] = shop.opened()
    assert request["arguments"][1:] == ["--base=main", "--title=Fix bug force-touch-x-lock", "--body-file=-"]
    assert title in request["body"].split("````")[1]
    assert name_of("here", "bug/A b") != name_of("here", "bug/a-b")


async def test_git_runs_nothing_from_the_worktree(shop):
    repository, tree = await Repository.open(shop.repo, None, None), shop.folder / "tree"
    base = await repository.tip()
    await repository.make_worktree(tree, base)
    for key, value in {"core.hooksPath": "hooks", "filter.tidy.clean": "hooks/pre-commit"}.items():
        git(shop.repo, "config", key, value)
    (tree / "hooks").mkdir()
    for name in ("pre-commit", "post-index-change", "reference-transaction"):
        (tree / "hooks" / name).write_text(f"#!/bin/sh\ntouch {shop.folder}/ran\n")
        (tree / "hooks" / name).chmod(0o755)
    (tree / ".gitattributes").write_text("* filter=tidy\n")
    (tree / "prices.py").unlink()
    (tree / ".git").unlink()
    git(tree, "init")
    git(tree, "config", "core.fsmonitor", "hooks/pre-commit")
    commit = await repository.commit(tree, base, "Change")
    assert not (shop.folder / "ran").exists()
    assert {"A\t.gitattributes", "D\tprices.py"} < set(
        git(shop.repo, "diff", "--name-status", base, commit).split("\n")
    )


@pytest.mark.parametrize("kind", ["checked_out", "committed", "branched", "opening", "halted"])
async def test_a_stage_whose_record_was_lost_is_not_done_twice(shop, monkeypatch, kind):
    write_all, lost = shop.store.write_all, []

    async def lossy(writes):
        if not lost and writes[0].get("kind") == kind and writes[0]["entity"] == "triage/1":
            lost.append(kind)
            raise RuntimeError("cut short")
        return await write_all(writes)

    monkeypatch.setattr(shop.store, "write_all", lossy)
    await shop.store.observe("bug/1")
    async with shop.running(shop.triage(*FIX, pr_lookup=shop.lookup)):
        assert (await shop.reaches("pull_request_opened"))["pull_request"] == ADDRESS
    assert lost
    shop.assert_one_fix()


async def test_kills_during_the_run_and_the_pull_request_end_with_a_question_and_no_repeat(shop, processes, database):
    await shop.store.observe("bug/1")
    (shop.folder / "slow").touch()
    with ScriptedModel(*FIX).serve() as model:
        env = {**model.env, "SUBSTRATE_STORE": database, "SUBSTRATE_LEASE_SECONDS": 1}
        model.hold(3)
        first = processes.start(*shop.command(), env=env)
        await until(lambda: len(model.requests) == 3)
        first.kill()
        model.release(3)
        second = processes.start(*shop.command(), env=env)
        await until(shop.opened)
        second.kill()
    (shop.folder / "slow").unlink()
    async with shop.running(shop.triage()):
        assert (await shop.reaches("needs_review"))["reason"] == "pull_request_unknown"
        await shop.store.observe("triage/1", {"pull_request": ADDRESS})
        await shop.reaches("pull_request_opened")
    shop.assert_one_fix()


async def test_a_command_that_failed_runs_again_only_on_a_persons_word(shop):
    (shop.folder / "down").touch()
    await shop.store.observe("bug/1")
    async with shop.running(shop.triage(*FIX, pr_lookup=shop.lookup)):
        assert "the forge is down" in (await shop.reaches("needs_review"))["detail"]
        (shop.folder / "down").unlink()
        await shop.store.observe("triage/1", {"retry": True})
        await shop.reaches("pull_request_opened")
    shop.assert_one_fix()


async def test_a_model_that_refuses_every_call_is_tried_again_only_after_a_rest(shop):
    class Refusing:
        async def respond(self, request):
            raise ModelFailure("HTTP 401: the key is wrong", retryable=False)

    async def retried():
        history = (await shop.store.history(f"run/{record['run']}")).items
        return [(before, each) for before, each in pairwise(history) if each.kind == "retried"]

    await shop.store.observe("bug/1")
    async with shop.running(shop.triage(model=Refusing())):
        record = await shop.reaches("unscored")
        halt, retry = (await until(retried))[0]
    assert (retry.recorded_at - halt.recorded_at).total_seconds() >= 0.99


async def test_a_bug_waits_for_an_approval_and_then_goes_on(shop):
    paid = []
    await shop.store.observe("bug/1")
    async with shop.running(shop.triage(call("pay"), *FIX, tools=[payer(paid, approval=True)])):
        record = await shop.reaches("waiting")
        assert (record["reason"], paid, shop.branches()) == ("approval", [], [])
        await Runs(shop.store).approve(record["run"])
        await shop.reaches("pull_request_opened")
    assert paid == [1]
    shop.assert_one_fix()


async def test_a_push_that_fails_asks_a_person_and_keeps_the_commit(shop, monkeypatch):
    monkeypatch.setattr(case, "_PUSH_WAITS", (0, 0))
    away = shop.remote.rename(shop.folder / "away")
    await shop.store.observe("bug/1")
    async with shop.running(shop.triage(*FIX)):
        record = await shop.reaches("needs_review")
        assert (record["reason"], shop.opened()) == ("git_failed", [])
        away.rename(shop.remote)
        await shop.store.observe("triage/1", {"retry": True})
        assert (await shop.reaches("pull_request_opened"))["commit"] == record["commit"]
    shop.assert_one_fix()


async def test_a_changed_contract_cannot_run_a_bug_until_it_is_restored(shop):
    shop.contract = first = dataclasses.replace(shop.contract, health=["test", "-e", str(shop.folder / "well")])
    await shop.store.observe("bug/1")
    async with shop.running(shop.triage(*FIX)):
        await shop.reaches("unscored")
    shop.contract = dataclasses.replace(first, health=None)
    async with shop.running(shop.triage(*FIX)):
        record = await shop.reaches("needs_review")
    assert record["reason"] == "cannot_run" and "has changed" in record["detail"]
    shop.contract = first
    (shop.folder / "well").touch()
    await shop.store.observe("triage/1", {"retry": True})
    async with shop.running(shop.triage(*FIX)):
        await shop.reaches("pull_request_opened")
    shop.assert_one_fix()


async def test_a_tool_cannot_write_the_record_that_triage_trusts(shop):
    @tool
    async def note(ctx: ToolContext):
        await ctx.store.observe("triage/1", {"forged": True})

    await shop.store.observe("bug/1")
    async with shop.running(shop.triage(call("note"), *FIX, tools=[note])):
        record = await shop.reaches("pull_request_opened")
    assert "forged" not in record and "may not write triage" in (await results(shop.store, record["run"]))[0][0]


async def test_gates_that_pass_with_nothing_changed_open_nothing(shop):
    shop.contract = Contract("fixer", "Fix it.", "the maintainer", [{"goal": "Nothing.", "gate": ["true"]}])
    await shop.store.observe("bug/1")
    async with shop.running(shop.triage("Done.")):
        assert (await shop.reaches("needs_review"))["reason"] == "no_change"
    assert (shop.branches(), shop.opened()) == ([], [])


@pytest.mark.parametrize("option", ["repo", "base", "remote", "pr_command"])
async def test_a_wrong_option_is_named_at_the_start(shop, option):
    with pytest.raises(Invalid, match=f"--{option.replace('_', '-')}"):
        await shop.triage(**{option: ["missing"] if option == "pr_command" else "missing"}).run()


async def test_the_demo_ends_with_a_local_branch(processes):
    demo = await processes.spawn(sys.executable, HERE / "demo.py").wait()
    assert "branch_ready" in demo.stdout and "+    return price * count" in demo.stdout, demo.stderr
