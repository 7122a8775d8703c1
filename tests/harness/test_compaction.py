"""Requests are cached, and a run that outgrows its window compacts as a recorded step while its transcript stays."""

import dataclasses
import itertools

import pytest

from harness import Price, Runs, tool
from harness.testing import ScriptedModel, call, fail, reply, think
from tests.harness.kit import payer, said
from tests.harness.support import agent, bodies

WINDOW, PAGES = 12_000, 12


@pytest.fixture
def reading(monkeypatch):
    """A server with a small window, whose model reads twelve long pages; and the pages that were read."""
    read = []

    @tool
    async def page():
        read.append(len(read))
        return f"<page {len(read)}> " + "word " * 1600

    summaries = itertools.count(1)

    def script(request):
        if not request.get("tools"):
            return f"<summary {next(summaries)}>"
        return reply(think("Hm."), call("page")) if len(read) < PAGES else "Done."

    with ScriptedModel(script, context_window=WINDOW).serve() as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        yield server, agent(page, output_tokens=1000), read


async def test_each_turn_reads_the_one_before_from_the_cache(local, serve):
    @tool
    def look():
        pass

    serve(*[call("look")] * 6, "Done.")
    await Runs(local, [agent(look, prompt="Rules. " * 1000)]).start("clerk", "Go.", id="r")

    assert all(body["usage"]["cache_read_input_tokens"] > 1000 for body in (await bodies(local, "model_turn"))[1:])


async def test_a_long_run_compacts_before_it_is_refused_and_keeps_its_transcript(local, reading):
    server, clerk, read = reading
    runs = Runs(local, [dataclasses.replace(clerk, context_window=WINDOW)])
    run = await runs.start("clerk", "<request>", id="r")

    assert (run.status, len(read), server.refused) == ("succeeded", PAGES, [])
    compactions = await bodies(local, "compaction")
    last = said(server.requests[-1])
    assert "<request>" in last and f"<summary {len(compactions)}>" in last and "<page 1>" not in last
    assert len(await bodies(local, "tool_result")) == PAGES
    assert all(any(f"<page {n + 1}>" in said(each) for each in server.requests) for n in read)
    usages = [body["usage"] for body in compactions + await bodies(local, "model_turn")]
    assert run.fields["tokens"] == sum(n for each in usages for n in each.values() if isinstance(n, int))

    await runs.fork("r", turn=PAGES)
    assert "<summary" in said(server.requests[-1]) and "<page 1>" not in said(server.requests[-1])
    await runs.fork("r", turn=1)
    assert "<page 1>" in said(server.requests[-1]) and server.refused == []


async def test_a_window_smaller_than_was_thought_is_met_by_compacting(local, reading):
    server, clerk, read = reading
    run = await Runs(local, [clerk]).start("clerk", "Go.", id="r")

    assert (run.status, len(read)) == ("succeeded", PAGES)
    assert ["too long" in reason for reason in server.refused] == [True]  # that refusal named the real window


async def test_a_request_that_can_never_fit_ends_the_run(local, reading):
    server, clerk, _ = reading
    run = await Runs(local, [clerk]).start("clerk", "word " * 20_000)

    assert (run.status, run.reason) == ("failed", "context_window")
    assert len(server.requests) + len(server.refused) < 10


@pytest.mark.parametrize(
    ("model", "refusals", "least"),
    [("claude-haiku-4-5", 0, 450_000), ("claude-sonnet-5-6", 1, 600_000), ("unlisted", 1, 600_000)],
)
async def test_ten_huge_results_are_summed_up_from_all_that_fits(local, monkeypatch, model, refusals, least):
    @tool(effect="read")
    async def page(number: int):
        return f"<page {number}> " + "word " * 18_000

    def script(request):
        if not request.get("tools"):
            return "<summed up>"
        return "Done." if "<summed up>" in said(request) else reply(*(call("page", number=n) for n in range(10)))

    with ScriptedModel(script, context_window=200_000).serve() as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        clerk = dataclasses.replace(agent(page), model=model, price=Price(input=3, output=15))
        run = await Runs(local, [clerk]).start("clerk", "Go.")

    _, summing_up, _ = server.requests
    assert (run.output, len(server.refused)) == ("Done.", refusals)
    assert len(said(summing_up)) > least and all(f"<page {n}>" in said(summing_up) for n in range(10))


@pytest.mark.parametrize("sizes", ["", ": 190000 + 16000 > 200000, decrease input length or `max_tokens`"])
async def test_an_overflow_that_counts_the_reply_in_leads_to_compaction(local, serve, sizes):
    refusal = fail(400, message=f"input length and `max_tokens` exceed context limit{sizes}")

    def script(request):
        if not request.get("tools") or "<summary>" in said(request):
            return "Done."
        return reply("Never.", faults=[refusal]) if len(request["messages"]) > 1 else call("pay")

    serve(script)
    run = await Runs(local, [agent(payer([]))]).start("clerk", "Go.", id="r")

    assert (run.output, len(await bodies(local, "compaction"))) == ("Done.", 1)
    assert (await bodies(local, "model_failure"))[0].get("window_tokens") == (200_000 if sizes else None)
