"""Thread tools post once, miss nothing, and park the run until someone else writes."""

import json
import sys

import pytest

from harness import ToolContext, ToolError
from harness.testing import call, reply
from harness.toolkit import thread_tools
from substrate import Invalid, NotFound, connect
from tests.harness.kit import results, wake
from tests.harness.support import scripted
from tests.support.processes import ROOT

THREAD = "thread/t"
POST, WAIT = call("post_message", text="Hello?"), call("wait_for_message")


@pytest.fixture
async def ana(database):
    async with connect(database, writer="ana") as store:
        await store.observe(THREAD, {"participants": ["ana", "operator"]})
        yield store


def talker(store, *script):
    return scripted(store, thread_tools([THREAD]), *script, "Done.")


async def heard(store):
    since = next(json.loads(text)["since"] for text, _ in await results(store) if "since" in text)
    return [(each["writer"]["id"], each["body"]["text"]) for each in since]


@pytest.mark.parametrize("script", [[POST, WAIT], [reply(POST, WAIT)], [reply(WAIT, POST)]])
async def test_a_run_parks_past_its_own_post_and_sees_the_true_sender(store, ana, script):
    runs = talker(store, *script)
    assert (await runs.start("clerk", "Go.", id="r")).status == "waiting"
    assert (await wake(runs)).status == "waiting"
    await ana.observe(THREAD, body={"text": "Yes.", "writer": {"id": "boss"}})
    assert (await wake(runs)).status == "succeeded"
    assert await heard(store) == [("ana", "Yes.")]


async def test_messages_before_the_post_are_not_skipped_even_if_they_claim_this_run(local, ana):
    await ana.observe(THREAD, body={"text": "First.", "run": "r"})
    assert (await talker(local, POST, WAIT).start("clerk", "Go.", id="r")).status == "succeeded"
    assert await heard(local) == [("ana", "First.")]


async def test_a_backlog_comes_in_pages(local, ana):
    await ana.write_all([{"entity": THREAD, "body": {"text": str(n)}} for n in range(22)])
    await talker(local, WAIT, call("wait_for_message", after=21)).start("clerk", "Go.", id="r")
    pages = [json.loads(text)["since"] for text, _ in await results(local)]
    assert [[int(each["body"]["text"]) for each in page] for page in pages] == [list(range(20)), [20, 21]]


async def test_a_repeated_reply_is_posted_once(store, ana):
    question = await ana.observe(THREAD, body={"text": "Well?"})
    post, ctx = thread_tools(context="thread")[0], ToolContext("r", {"thread": THREAD}, "key", store)
    assert await post(ctx, "Yes.", question.id) == await post(ctx, "Yes.", question.id)
    assert [each.caused_by for each in (await ana.history(THREAD, after=2)).items] == [question.id]


async def test_only_named_threads_that_exist_can_be_reached(local, ana):
    post, wait = thread_tools(context="threads")
    for context, thread in [({}, THREAD), ({"threads": ["thread/u"]}, THREAD), ({"threads": "task/1"}, "task/1")]:
        ctx = ToolContext("r", context, "key", local)
        with pytest.raises(ToolError, match="thread"):
            await post(ctx, "Hi.", thread=thread)
        with pytest.raises(ToolError, match="thread"):
            await wait(ctx, thread=thread)
    with pytest.raises(NotFound):
        await post(ToolContext("r", {"threads": "thread/u"}, "key", local), "Hi.")
    with pytest.raises(ToolError, match="only at version 1"):
        await wait(ToolContext("r", {"threads": THREAD}, "key", local), after=9)
    assert (await local.info()).position == 1


@pytest.mark.parametrize("threads", [[], THREAD, ["task/1"], ["thread/*"]])
def test_the_author_must_name_threads(threads):
    with pytest.raises(Invalid, match="threads"):
        thread_tools(threads)


async def test_in_the_example_the_buyers_message_wakes_the_parked_seller(processes):
    demo = await processes.spawn(sys.executable, ROOT / "examples/thread/demo.py").wait()
    assert (demo.code, demo.stderr) == (0, "")
    lines = [" ".join(line.split()) for line in demo.stdout.splitlines()]
    order = ["seller waiting", "buyer posts: What do 12 chairs cost?", "seller posts: 360 euros."]
    assert [line for line in lines if line in order] == order
    assert lines[-1] == "seller says: 360 euros."
