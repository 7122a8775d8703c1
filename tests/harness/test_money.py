"""Spend is reserved before each call, so no crash, rewind or race takes a run or a tenant past its limit."""

import asyncio
import dataclasses

import pytest

from harness import Limits, Price, Runs
from harness.testing import ScriptedModel, call, fail, reply
from substrate import Invalid, NotFound
from tests.harness.kit import cut_short, payer, wake
from tests.harness.support import Crash, Doomed, agent, bodies, scripted

USAGE = {"input_tokens": 10, "output_tokens": 1000}
COST = 10 * 2 + 1000 * 10
MORE, DONE = reply(call("pay"), usage=USAGE), reply("Done.", usage=USAGE)


async def budget(store, limit):
    await store.observe("budget/acme", {"limit_microdollars": limit, "spent_microdollars": 0})
    return "budget/acme"


async def spent(store):
    return (await store.get("budget/acme")).fields["spent_microdollars"]


async def test_a_run_and_its_budget_are_charged_what_was_used(store):
    runs = scripted(store, [payer([])], MORE, DONE)
    run = await runs.start("clerk", "Go.", budget=await budget(store, 10**7))

    assert (run.fields["microdollars"], await spent(store), run.fields["reserved"]) == (2 * COST, 2 * COST, 0)


async def test_cached_tokens_have_their_own_prices(local):
    usage = {"input_tokens": 0, "output_tokens": 0, "cache_creation_input_tokens": 1000}
    written = await scripted(local, [], reply("Done.", usage=usage)).start("clerk", "Go.")
    usage = {"input_tokens": 0, "output_tokens": 0, "cache_read_input_tokens": 1000}
    read = await scripted(local, [], reply("Done.", usage=usage)).start("clerk", "Go.")

    assert written.fields["microdollars"] == 2500
    assert 0 < read.fields["microdollars"] < 2000


async def test_a_run_ends_before_the_call_that_could_pass_its_limit_and_a_raise_is_recorded(local):
    runs = scripted(local, [payer([])], *[MORE] * 5, DONE, dollars=0.035, output_tokens=1000)
    run = await runs.start("clerk", "Go.", id="r")
    assert (run.status, run.reason) == ("failed", "money_limit")
    assert 0 < run.fields["microdollars"] <= 35_000
    assert (await runs.resume("r")).reason == "money_limit"

    assert (await Runs(local).raise_limits("r", dollars=1)).status == "queued"
    run = await wake(runs)
    assert (run.status, run.fields["microdollars"], run.fields["limits"]["dollars"]) == ("succeeded", 6 * COST, 1)
    assert len(await bodies(local, "limits_raised")) == 1


async def test_a_reply_cut_at_its_cap_is_asked_for_again_after_a_raise(local, serve):
    paid = []

    def script(request):
        if request["max_tokens"] < 100:
            return reply("Half", call("pay"), stop_reason="max_tokens")
        return "Whole."

    serve(script)
    runs = Runs(local, [agent(payer(paid), output_tokens=10)])
    assert (await runs.start("clerk", "Go.", id="r")).reason == "output_limit"
    await runs.raise_limits("r", output_tokens=1000)

    assert ((await runs.resume("r")).output, paid) == ("Whole.", [])


@pytest.mark.parametrize("limits", [{}, {"turns": 1}, {"dollars": -1}, {"dollars": float("nan")}, {"tokens": "many"}])
async def test_a_raise_that_raises_nothing_is_refused(local, limits):
    runs = scripted(local, [], "Done.")
    run = await runs.start("clerk", "Go.", id="r", queue=True)
    with pytest.raises(Invalid):
        await runs.raise_limits("r", **limits)

    assert (await runs.get("r")).version == run.version


async def test_a_budget_holds_when_many_runs_race_for_it(store):
    asked = []
    model = ScriptedModel(lambda _: asked.append(1) or reply(call("pay"), usage=USAGE, delay_seconds=0.01))
    name = await budget(store, 12 * COST)
    runs = Runs(store, [agent(payer([]), output_tokens=1000)], model=model)
    ended = await asyncio.gather(*[runs.start("clerk", "Go.", budget=name) for _ in range(8)])

    assert {run.reason for run in ended} == {"budget_exhausted"}
    assert await spent(store) == sum(run.fields["microdollars"] for run in ended) == len(asked) * COST
    assert len(asked) >= 8
    past = (await store.history(name, limit=1000)).items
    assert max(each.fields["spent_microdollars"] for each in past) <= 12 * COST


async def test_a_run_continues_once_its_budget_is_topped_up(local):
    runs = scripted(local, [], DONE)
    assert (await runs.start("clerk", "Go.", id="r", budget=await budget(local, 1))).reason == "budget_exhausted"
    assert await spent(local) == 0
    await local.observe("budget/acme", {"limit_microdollars": 10**7})

    assert ((await runs.resume("r")).status, await spent(local)) == ("succeeded", COST)


async def test_a_call_lost_in_a_crash_stays_charged(local):
    class DiesWithTheReply(Doomed):
        async def commit(self, writes):
            if any(write.get("kind") == "model_turn" for write in writes):
                raise Crash
            return await self._store.write_all(writes)

    name = await budget(local, 10**7)
    with pytest.raises(Crash):
        await scripted(DiesWithTheReply(local, 0, False), [], DONE).start("clerk", "Go.", id="r", budget=name)
    reserved = await spent(local)
    run = await scripted(local, [], DONE).resume("r")

    assert reserved >= COST
    assert run.fields["microdollars"] == await spent(local) == reserved + COST


async def test_a_call_cut_by_a_shutdown_stays_charged(local):
    asked = []
    slow = scripted(local, [], lambda _: asked.append(1) or reply("Late.", delay_seconds=600))
    await cut_short(slow.start("clerk", "Go.", id="r", budget=await budget(local, 10**7)), lambda: asked)
    run = await scripted(local, [], DONE).resume("r")

    assert run.fields["microdollars"] == await spent(local) > 2 * COST


async def test_a_refused_request_costs_nothing(local, serve):
    serve(reply("Done.", usage=USAGE, faults=[fail(429, times=2)]))
    run = await Runs(local, [agent()]).start("clerk", "Go.", budget=await budget(local, 10**7))

    assert run.fields["microdollars"] == await spent(local) == COST


async def test_a_rewind_refunds_nothing_and_a_fork_pays_from_the_same_budget(local):
    runs = scripted(local, [payer([])], MORE, DONE)
    await runs.start("clerk", "Go.", id="r", budget=await budget(local, 10**7))

    assert (await runs.rewind("r", turn=1)).fields["microdollars"] == await spent(local) == 3 * COST
    await runs.fork("r", turn=1, new_id="f")
    assert await spent(local) == 4 * COST


async def test_a_model_without_a_price_is_refused_when_money_is_limited(local, monkeypatch, tmp_path):
    def start(**changes):
        own = dataclasses.replace(agent(), model="home-grown", **changes)
        return Runs(local, [own], model=ScriptedModel(DONE)).start

    name, free = await budget(local, 10**7), Limits(dollars=None)
    for refused in (start()("clerk", "Go."), start(limits=free)("clerk", "Go.", budget=name)):
        with pytest.raises(Invalid, match="price"):
            await refused
    assert (await local.list("run")).items == []

    assert (await start(limits=free)("clerk", "Go.")).status == "succeeded"
    assert (await start(price=Price(input=1, output=3))("clerk", "Go.")).fields["microdollars"] == 3010
    (tmp_path / "prices.toml").write_text('["home-grown"]\r\ninput = 2\r\noutput = 4\r\n', encoding="utf-8-sig")
    monkeypatch.setenv("SUBSTRATE_PRICES", str(tmp_path / "prices.toml"))
    assert (await start()("clerk", "Go.")).fields["microdollars"] == 4020


async def test_a_budget_that_is_missing_or_malformed_starts_nothing(local):
    await local.observe("budget/odd", {"limit_microdollars": "plenty"})
    for name in ("budget/none", "budget/odd"):
        with pytest.raises((Invalid, NotFound), match=name):
            await scripted(local, [], DONE).start("clerk", "Go.", budget=name)

    assert (await local.list("run")).items == []


async def test_a_budget_deleted_in_mid_run_ends_the_run_visibly(local):
    runs = scripted(local, [payer([])], MORE, DONE)
    await runs.start("clerk", "Go.", id="r", budget=await budget(local, 10**7), queue=True)
    await local.delete("budget/acme")

    assert (await runs.resume("r")).reason == "budget_exhausted"


async def test_a_limit_raised_just_as_the_run_meets_it_is_not_lost(local):
    class RaisesFirst(Doomed):
        async def commit(self, writes):
            if any(write["fields"].get("reason") == "turn_limit" for write in writes):
                await Runs(local).raise_limits("r", turns=5)
            return await self._store.write_all(writes)

    runs = scripted(RaisesFirst(local, 0, False), [payer([])], MORE, DONE, turns=1)

    assert (await runs.start("clerk", "Go.", id="r")).status == "succeeded"


async def test_a_stream_that_drops_stays_charged_since_its_output_was_never_counted(local, serve):
    serve(reply("Done.", usage=USAGE, faults=[fail("disconnect")]))
    run = await Runs(local, [agent(output_tokens=1000)]).start("clerk", "Go.")

    assert run.fields["microdollars"] >= 2 * COST


async def test_a_message_to_a_paused_run_without_budget_does_not_keep_a_worker_busy(local):
    paused = reply("Working.", stop_reason="pause_turn", usage=USAGE)
    runs = scripted(local, [], paused, DONE, output_tokens=1000)
    await runs.start("clerk", "Go.", id="r", budget=await budget(local, 2 * COST))
    await runs.send("r", "Hurry.")
    run = await wake(runs)

    assert (run.reason, await runs.pick_up(run)) == ("budget_exhausted", None)
