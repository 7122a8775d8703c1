import asyncio
import sys

import pytest

from substrate import connect
from tests.harness.test_shared_budgets import BUDGET, COST, LIMIT, SPENT, Gated, priced, spends, start
from tests.support.waiting import until

SPEND = """
import asyncio, sys
from harness import Agent, Limits, Price, Runs
from harness.testing import ScriptedModel, reply
from substrate import connect

async def main():
    agent = Agent(name="old", model="m", price=Price(input=0, output=1), limits=Limits(output_tokens=1000))
    model = ScriptedModel(reply("Done.", usage={"input_tokens": 0, "output_tokens": 7}))
    async with connect(sys.argv[1], token=sys.argv[2]) as store:
        for _ in range(10):
            await Runs(store, [agent], model=model).start("old", "Go.", budget="budget/acme")

asyncio.run(main())
"""


@pytest.mark.parametrize("served_by", ["ours", "released"])
async def test_our_runs_and_the_releases_charge_one_budget_exactly(served_by, processes, released):
    server = await (processes if served_by == "ours" else released).serve("store.db")
    async with connect(server.url, token=server.token) as store:
        await store.observe(BUDGET, {LIMIT: 10**9})
        runs = priced(store, model := Gated(opened=False))
        ours = [start(runs, f"r{n}") for n in range(10)]
        old = released.spawn(sys.executable, "-c", SPEND, server.url, server.token)

        async def theirs_began():
            return (await store.list("run", where={"agent": "old"})).items

        await until(theirs_began)
        model.gate.set()

        assert {run.status for run in await asyncio.gather(*ours)} == {"succeeded"}
        assert (await old.wait()).stderr == ""
        assert (await store.get(BUDGET)).fields[SPENT] == 20 * COST + 10 * 7
        assert len(await spends(store)) == 60
