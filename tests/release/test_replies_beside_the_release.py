import sys

from harness import Runs, tool
from harness.testing import ScriptedModel, call, reply, think
from substrate import connect
from tests.harness.support import agent

RESUME = """
import asyncio, sys
from harness import Agent, Runs, tool
from substrate import connect

async def main():
    clerk = Agent(name="clerk", model="any", tools=[tool(lambda: None, name="look", effect="read")])
    async with connect(sys.argv[1], token=sys.argv[2]) as store:
        print((await Runs(store, [clerk]).resume("r")).output)

asyncio.run(main())
"""


async def test_the_release_continues_a_run_with_the_models_own_limit_that_was_asked_again(
    released, server, monkeypatch
):
    left = iter([reply(), reply(think("Bound to the reminder."), call("look")), "Done."])
    with ScriptedModel(lambda request: next(left)).serve() as model:
        for name, value in model.env.items():
            monkeypatch.setenv(name, value)
        look = tool(lambda: None, name="look", effect="read")
        async with connect(server.url, token=server.token) as store:
            runs = Runs(store, [agent(look, output_tokens=None, turns=2)])
            assert (await runs.start("clerk", "Go.", id="r")).reason == "turn_limit"
            await runs.raise_limits("r", turns=3)
        old = await released.spawn(sys.executable, "-c", RESUME, server.url, server.token, env=model.env).wait()

    assert old.stdout.strip() == "Done.", old.stderr
    assert ([request["max_tokens"] for request in model.requests], model.refused) == ([128_000] * 3, [])
