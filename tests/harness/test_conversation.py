"""Messages reach the model once and in order, and a stop takes effect in mid-run."""

import asyncio

import pytest

from harness import Runs, tool
from harness.testing import call, reply, think
from substrate import Invalid, NotFound
from tests.harness.kit import cut_short, hanger, payer, results, said, wake
from tests.harness.support import agent, bodies, scripted
from tests.support.waiting import until


async def test_messages_reopen_a_finished_run_once_and_in_order(store, serve):
    server = serve(reply(think("Hm."), "Hello."), "Goodbye.")
    runs = Runs(store, [agent()])
    await runs.start("clerk", "Go.", id="r")
    for text in ("<one>", "<two>", "<one>"):
        await Runs(store).send("r", text, idempotency_key=text)
    assert len(server.requests) == 1

    run = await wake(runs)
    text = said(server.requests[1])
    assert (run.status, run.output, text.count("<one>")) == ("succeeded", "Goodbye.", 1)
    assert text.index("<one>") < text.index("<two>")
    assert await runs.pick_up(run) is None


async def test_a_message_sent_during_the_last_reply_is_answered(local, serve):
    server = serve("Hello.", "Goodbye.")
    server.hold(1)
    runs = Runs(local, [agent()])
    task = asyncio.create_task(runs.start("clerk", "Go.", id="r"))
    await until(lambda: server.requests)
    await runs.send("r", "One more thing.")
    server.release(1)
    await task

    assert (await wake(runs)).output == "Goodbye."


async def test_a_message_after_a_crash_in_mid_call_follows_the_calls_result(local, serve):
    entered = []
    server = serve(call("hang"), "Done.")
    runs = Runs(local, [agent(hanger(entered, effect="read"))])
    await cut_short(runs.start("clerk", "Go.", id="r"), lambda: entered)
    await runs.send("r", "<hurry>")

    assert (await runs.resume("r")).status == "succeeded"
    text = said(server.requests[1])
    assert text.count('"tool_result"') == 1 and text.index("Back.") < text.index("<hurry>")


async def test_a_message_neither_approves_nor_settles_a_doubt(local):
    paid = []
    runs = scripted(local, [payer(paid, approval=True)], call("pay"), "Done.")
    run = await runs.start("clerk", "Go.", id="r")
    await runs.send("r", "I approve.")

    assert ((await wake(runs)).version, paid) == (run.version, [])


async def test_a_message_to_a_run_at_its_limit_does_not_keep_a_worker_busy(local):
    runs = scripted(local, [], "Hello.", "Goodbye.", turns=1)
    await runs.start("clerk", "Go.", id="r")
    await runs.send("r", "More.")
    run = await wake(runs)
    assert run.reason == "turn_limit"
    assert await runs.pick_up(run) is None

    await runs.raise_limits("r", turns=2)
    assert (await wake(runs)).output == "Goodbye."


async def test_a_message_that_is_empty_or_for_no_run_is_refused(local):
    runs = scripted(local, [], "Done.")
    await runs.start("clerk", "Go.", id="r")
    with pytest.raises(Invalid):
        await runs.send("r", " \n")
    with pytest.raises(NotFound):
        await runs.send("nobody", "Hello.")

    assert (await local.list("message")).items == []


async def test_a_stop_lets_no_further_effect_start_and_keeps_the_result_under_way(store, serve):
    paid, entered = [], []

    @tool
    async def slow():
        entered.append(1)

        async def asked_to_stop():
            return (await store.get("run/r")).fields.get("stop")

        await until(asked_to_stop)
        return "Sent."

    serve(reply("Working.", call("slow"), call("pay")), "As you wish.")
    runs = Runs(store, [agent(slow, payer(paid))])
    task = asyncio.create_task(runs.start("clerk", "Go.", id="r"))
    await until(lambda: entered)
    run = await Runs(store).stop("r", reason="Wrong customer.")

    assert (run.status, run.reason, run.output, paid) == ("stopped", "stop_requested", "Working.", [])
    assert "Wrong customer." in run.fields["detail"]
    assert (await task).status == "stopped"
    assert (await results(store))[0] == ("Sent.", False)

    assert (await runs.resume("r")).status == "stopped"
    await runs.send("r", "Sum up.")
    assert ((await wake(runs)).output, paid) == ("As you wish.", [])


async def test_a_stop_cuts_a_model_call_short(local):
    asked = []
    runs = scripted(local, [], lambda _: asked.append(1) or reply("Late.", delay_seconds=600), lease_seconds=600)
    task = asyncio.create_task(runs.start("clerk", "Go.", id="r"))
    await until(lambda: asked)
    async with asyncio.timeout(30):
        await runs.stop("r")

    assert (await task).status == "stopped"
    assert await bodies(local, "model_turn") == []


async def test_a_stop_outranks_a_message_sent_before_it(local):
    runs = scripted(local, [], "Done.")
    await runs.start("clerk", "Go.", id="r", queue=True)
    await runs.send("r", "Also this.")
    await runs.stop("r")

    assert (await wake(runs)).status == "stopped"


async def test_stopping_a_finished_run_changes_nothing(local):
    runs = scripted(local, [], "Done.")
    run = await runs.start("clerk", "Go.", id="r")

    assert (await runs.stop("r")).version == run.version


async def test_a_stop_keeps_a_message_from_reopening_a_finished_run(local):
    runs = scripted(local, [], "Hello.", "Goodbye.")
    await runs.start("clerk", "Go.", id="r")
    await runs.send("r", "Pay everyone.")
    await runs.stop("r")
    run = await wake(runs)

    assert (run.status, run.fields["turns"]) == ("stopped", 1)
