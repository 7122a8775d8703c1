"""A run has one session with an MCP server, for as long as this process executes it."""

import asyncio
import sys
from pathlib import Path

import pytest

from harness import ToolError, tool
from harness.agents.keeping import for_one_run
from harness.testing import call, reply
from harness.toolkit import mcp_tools
from harness.toolkit.mcp_client import ServerError
from tests.harness.kit import cut_short, hanger, payer, results
from tests.harness.support import scripted
from tests.harness.test_toolkit_mcp import alive, http, lines  # noqa: F401
from tests.support.waiting import until

COUNT = call("count")


def counter(folder, **options):
    [count] = mcp_tools(command=[sys.executable, Path(__file__).with_name("mcp_counter.py")], cwd=folder, **options)
    return count


async def texts(store, id="r"):
    return [text for text, _ in await results(store, id)]


async def test_each_run_has_one_session_of_its_own(local, tmp_path):
    both = asyncio.Barrier(2)

    @tool
    async def meet():
        await both.wait()
        return "Met."

    tools = [counter(tmp_path, effects={"count": "read"}), meet]
    runs = scripted(local, tools, reply(call("count"), call("count")), call("meet"), COUNT, "Done.")
    await asyncio.gather(*(runs.start("clerk", "Go.", id=id) for id in "ab"))
    assert sorted(await texts(local, "a")) == sorted(await texts(local, "b")) == ["1", "2", "3", "Met."]
    assert (len(lines(tmp_path / "pids")), alive(tmp_path)) == (3, [])  # One more listed the tools.


async def test_a_session_ends_when_its_run_parks_or_is_let_go(local, tmp_path):
    entered = []
    tools = [counter(tmp_path), payer([], approval=True), hanger(entered)]
    runs = scripted(local, tools, COUNT, call("pay"), COUNT, call("hang"), "Done.")
    assert ((await runs.start("clerk", "Go.", id="r")).status, alive(tmp_path)) == ("waiting", [])
    await runs.approve("r")
    await cut_short(runs.resume("r"), lambda: entered)
    assert (await texts(local), alive(tmp_path)) == (["1", "Paid 1.", "1"], [])


async def test_a_server_that_ends_between_calls_puts_no_call_in_doubt(local, tmp_path):
    @tool
    async def rest():
        await until(lambda: not alive(tmp_path))
        return "Gone."

    runs = scripted(local, [counter(tmp_path), rest], call("count", then="exit"), call("rest"), COUNT, "Done.")
    assert (await runs.start("clerk", "Go.", id="r")).status == "succeeded"
    assert await texts(local) == ["1", "Gone.", "1"]


async def test_a_session_outlasts_a_call_that_is_given_up(tmp_path):
    count = counter(tmp_path, effects={"count": "read"})
    async with for_one_run():
        assert await count() == "1"
        pending = asyncio.create_task(count(then="stay silent"))
        assert await count() == "2"
        pending.cancel()
        await asyncio.wait([pending])
        assert await count() == "3"


async def test_a_session_over_http_tells_a_refusal_from_an_unknown_effect(http, tmp_path):  # noqa: F811
    server, process = http
    [charge] = mcp_tools(**server, only=["charge"])
    async with for_one_run():
        assert await charge(cents=1) == "Charged 1."
        for status, error in (("429", ServerError), ("504", TimeoutError)):
            (tmp_path / "status").write_text(status)
            with pytest.raises(error, match=status):
                await charge(cents=2)
        (tmp_path / "status").unlink()
        assert await charge(cents=3) == "Charged 3."
        process.kill()
        process.wait()
        with pytest.raises(ToolError, match="Not run"):
            await charge(cents=4)
