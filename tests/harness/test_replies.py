"""Whatever the API sends, the run can go on or says why not. These use the real SDK against the strict server."""

import asyncio
import dataclasses
import time

import anthropic
import pytest

from harness import Agent, Limits, Price, Runs, ToolError, tool
from harness.providers import claude
from harness.providers.echo import sendable
from harness.providers.prices import cost, listed_price
from harness.testing import ScriptedModel, call, fail, reply, say, think
from substrate import Invalid
from tests.harness.kit import payer, said
from tests.harness.support import agent, bodies, scripted


def in_turn(*replies):
    """An empty reply is not sent back, so a plain script would give it again."""
    left = iter(replies)
    return lambda request: next(left)


@pytest.mark.parametrize("blank", ["", " \n"])
async def test_blank_text_is_recorded_as_it_came_and_never_sent_back(local, serve, blank):
    server = serve(reply(say(blank), think("Hm."), say(blank), call("pay")), "Done.")
    run = await Runs(local, [agent(payer([]))]).start("clerk", "Go.", id="r")

    assert run.output == "Done."
    assert (await bodies(local, "model_turn"))[0]["content"][0] == say(blank)
    assert [block["type"] for block in server.requests[1]["messages"][1]["content"]] == ["thinking", "tool_use"]


async def test_a_tool_that_says_nothing_gives_a_result_that_can_be_sent(local, serve):
    @tool
    async def mute(error: bool):
        if error:
            raise ToolError("")
        return " "

    serve(reply(call("mute", error=True), call("mute", error=False)), "Done.")

    assert (await Runs(local, [agent(mute)]).start("clerk", "Go.")).output == "Done."


async def test_a_run_whose_reply_gave_two_calls_one_id_can_be_continued(local, serve):
    serve(reply({**call("pay"), "id": "same"}, {**call("pay"), "id": "same"}), "Done.")
    runs = Runs(local, [agent(payer(paid := []))])
    assert (await runs.start("clerk", "Go.", id="r")).reason == "invalid_reply"
    await runs.send("r", "Try again.")

    assert ((await runs.resume("r")).output, paid) == ("Done.", [])


def test_thinking_is_left_out_only_if_it_was_cut_before_it_was_signed():
    signed, unsigned = ({"type": "thinking", "thinking": "", "signature": each} for each in ("c2ln", ""))

    assert sendable([signed, unsigned], "max_tokens") == [signed]
    assert sendable([signed, unsigned], "end_turn") == [signed, unsigned]


@pytest.mark.parametrize("empty", [reply(), reply(" \n"), reply(think("Hm."), "")], ids=["none", "blank", "thought"])
@pytest.mark.parametrize("answer", ["Paid.", None])
async def test_an_empty_last_reply_is_asked_for_once_more(local, serve, empty, answer):
    server = serve(in_turn(reply("I will pay.", call("pay")), empty, answer or empty))
    runs = Runs(local, [agent(payer(paid := []))])
    run = await runs.start("clerk", "Go.", id="r")

    assert (run.status, run.output, paid, len(server.requests)) == ("succeeded", answer, [1], 3)
    assert "was empty" in said(server.requests[-1])


async def test_a_run_with_no_room_to_ask_again_succeeds_without_an_answer(local):
    dear = reply(usage={"input_tokens": 1, "output_tokens": 16_000})
    price = cost(listed_price("claude-sonnet-5-6"), dear.usage)
    for limit in ({"turns": 2}, {"dollars": 1.5 * price / 1e6}):
        run = await scripted(local, [payer([])], reply("I will pay.", call("pay")), dear, **limit).start("clerk", "Go.")

        assert (run.status, run.output, run.fields["turns"]) == ("succeeded", None, 2)


@pytest.mark.parametrize(
    "cap",
    [
        fail(429, code="enforced_spend_limit_reached", headers={"x-should-retry": "true"}),
        fail(400, message="You have reached your specified workspace API usage limits."),
    ],
)
async def test_a_spending_cap_is_named_and_not_retried(local, serve, cap):
    server = serve(reply("Done.", faults=[cap]))
    runs = Runs(local, [agent()])
    run = await runs.start("clerk", "Go.", id="r")

    assert (run.reason, len(server.requests), run.fields["microdollars"]) == ("model_rejected", 1, 0)
    assert "spending limit" in run.fields["detail"] and "req_scripted" in run.fields["detail"]
    assert (await runs.resume("r")).output == "Done."


async def test_every_failure_keeps_the_vendors_request_id(local, serve):
    last = fail(400, message="No! " * 1000, headers={"request-id": "req_last"})
    serve(reply("Done.", faults=[fail("overload"), fail("disconnect"), fail("early_end"), last]))
    run = await Runs(local, [agent()]).start("clerk", "Go.", id="r")

    assert [body["request_id"] for body in await bodies(local, "model_failure")] == [*["req_scripted"] * 3, "req_last"]
    assert "req_last" in run.fields["detail"]


# Length


async def test_silence_times_a_reply_out(local, serve, monkeypatch):
    monkeypatch.setattr(claude, "SILENCE_SECONDS", 0.3)
    serve(reply("Done.", faults=[fail("stall")]))

    assert (await Runs(local, [agent()]).start("clerk", "Go.", id="r")).output == "Done."
    assert "Timeout" in (await bodies(local, "model_failure"))[0]["error"]


async def test_a_long_reply_is_not_cut(local, monkeypatch):
    class Slow(ScriptedModel):
        async def respond(self, request):
            monotonic = time.monotonic
            monkeypatch.setattr(time, "monotonic", lambda: monotonic() + 1000)
            await asyncio.sleep(0.001)
            return await super().respond(request)

    run = await Runs(local, [agent()], model=Slow("Done."), lease_seconds=3600).start("clerk", "Go.", id="r")

    assert (run.output, await bodies(local, "model_failure")) == ("Done.", [])


@pytest.mark.parametrize("limit", [None, 500_000])
async def test_a_request_asks_for_no_more_than_the_model_can_write(local, serve, limit):
    server = serve("Done.")
    run = await Runs(local, [agent(output_tokens=limit)]).start("clerk", "Go.")

    assert server.requests[0]["max_tokens"] == 128_000
    assert run.fields["limits"]["output_tokens"] == (limit or 128_000)  # a number, which every release can read


def test_the_most_of_a_model_that_is_not_listed_cannot_be_asked_for():
    with pytest.raises(Invalid, match="as a number"):
        Agent(name="clerk", model="local", limits=Limits(output_tokens=None))


async def test_output_tokens_cannot_be_raised_past_the_models_most(local):
    runs = scripted(local, [], reply("It was", stop_reason="max_tokens"), "Done.")
    await runs.start("clerk", "Go.", id="r")
    with pytest.raises(Invalid, match="128,000"):
        await runs.raise_limits("r", output_tokens=128_001)
    await runs.raise_limits("r", output_tokens=128_000)

    assert (await runs.resume("r")).output == "Done."


# A reply that is stopped


@pytest.fixture
def streaming(monkeypatch):
    """Set once the SDK has handed over some text."""
    began, events = asyncio.Event(), anthropic.AsyncMessageStream.__aiter__

    async def watched(stream):
        async for event in events(stream):
            yield event
            if event.type == "text":
                began.set()

    monkeypatch.setattr(anthropic.AsyncMessageStream, "__aiter__", watched)
    return began


@pytest.mark.parametrize("how", ["stopped", "queued"])
async def test_a_stopped_reply_is_charged_what_was_reported_and_an_estimate(local, serve, streaming, how):
    serve(reply("word " * 40, usage={"input_tokens": 100}, faults=[fail("stall")]))
    await local.observe("budget/b", {"limit_microdollars": 1_000_000})
    runs = Runs(local, [dataclasses.replace(agent(), price=Price(input=1, output=10))])
    task = asyncio.create_task(runs.start("clerk", "Go.", id="r", budget="budget/b"))
    await asyncio.wait_for(streaming.wait(), 30)
    if how == "stopped":
        await runs.stop("r")
    else:
        task.cancel()
    await asyncio.wait([task])

    run, [failure] = await runs.get("r"), await bodies(local, "model_failure")
    assert (run.status, run.fields["tokens"], failure["estimated_microdollars"]) == (how, 101, 500)
    assert run.fields["microdollars"] == (await local.get("budget/b")).fields["spent_microdollars"] == 110 + 500
    assert (run.fields["unconfirmed_microdollars"], failure["retryable"]) == (500, False)
