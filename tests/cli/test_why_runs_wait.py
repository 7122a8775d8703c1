"""The commands say why a run does not go on."""

import pytest

from harness import Runs, tool
from harness.testing import ScriptedModel, call, fail, reply
from substrate import Invalid, connect
from tests.consumers.test_worker import working
from tests.harness.kit import reaches
from tests.harness.support import agent, history, scripted
from tests.harness.test_shared_budgets import BUDGET, LIMIT, RESERVED, Gated, priced, start
from tests.support.waiting import until


async def test_a_run_says_that_it_waits_for_room_until_it_has_some(command, local):
    await local.observe(BUDGET, {LIMIT: RESERVED + 100})
    first = start(priced(local, slow := Gated(opened=False)), "first")
    await until(lambda: slow.asked)
    second = start(runs := priced(local, model := Gated(opened=False)))

    async def listed():
        return f"Waiting for room in {BUDGET}" in (await command("run", "list")).stdout

    await until(listed)
    assert "Waiting for room" in (await command("run", "show", "r")).stdout
    slow.gate.set()
    await until(lambda: model.asked)
    assert (await runs.get("r")).fields["detail"] is None
    model.gate.set()
    assert [(await run).status for run in (first, second)] == ["succeeded"] * 2


async def test_a_principals_queued_run_comes_with_a_word_on_trust(command, server, local):
    made = await local.create_principal("acme", read=["run/acme/*"], write=["run/acme/*"])
    async with connect(server.url, token=made.token) as acme:
        await scripted(acme, []).start("clerk", "Go.", id="acme/1", queue=True)
        with pytest.raises(Invalid, match="may not read") as refusal:
            await priced(acme, Gated()).start("clerk", "Go.", id="acme/2", budget=BUDGET, queue=True)
    await scripted(local, []).start("clerk", "Go.", id="ours", queue=True)

    assert "substrate observe" not in str(refusal.value)  # setting the budget would not help
    assert "acme started it. A worker with --trust" in (await command("run", "show", "acme/1")).stdout
    assert "--trust" not in (await command("run", "show", "ours")).stdout


async def test_a_run_that_was_set_aside_names_its_call_and_review_points_to_it(command, local):
    @tool(effect="read")
    async def unzip(path: str): ...

    await scripted(local, [unzip]).start("clerk", "Go.", id="r", queue=True)
    assert "--status failed" not in (await command("run", "review")).stderr
    request = {"model": "m", "messages": [{"role": "user", "content": "Go."}]}
    asked = await ScriptedModel(call("unzip", path="bomb.zip")).respond(request)
    turn = {name: asked[name] for name in ("content", "stop_reason", "usage")}
    await local.observe("run/r", {"turns": 1, "in_flight": [turn["content"][0]["id"]]}, kind="model_turn", body=turn)
    await local.observe("run/r", {"status": "failed", "reason": "keeps_crashing"}, kind="halted")

    shown = (await command("run", "show", "r")).stdout
    assert "unzip" in shown and "bomb.zip" in shown
    assert "--status failed" in (await command("run", "review")).stderr


async def test_a_rate_limit_from_the_api_parks_a_run_that_then_finishes(local, monkeypatch):
    with ScriptedModel(reply("Done.", faults=[fail(429)])).serve() as api:
        for name, value in api.env.items():
            monkeypatch.setenv(name, value)
        runs = Runs(local, [agent()])
        await runs.start("clerk", "Go.", id="r", queue=True)
        async with working(runs):
            await reaches(runs, "succeeded")

    halts = [each.fields for each in await history(local) if each.kind == "halted"]
    assert [each["reason"] for each in halts] == ["model_outage", "completed"]
    assert "HTTP 429" in halts[0]["detail"]
