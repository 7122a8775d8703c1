"""Many runs at once on one worker, over HTTP, with and without one shared budget.

The server is `substrate serve` on SQLite, in a process of its own on loopback. The runs are queued first, and then one
worker with a slot for each executes them, with the default lease. A run has four turns, of which three call a tool. The
model answers at once, which leaves the budget nothing to hide behind. The sides take turns, and a rate is the median of
its rounds. A run that does not succeed ends the measure, and so does a budget that differs from what the runs spent.
"""

import asyncio
import time
from statistics import median

import uvloop

from benchmarks.load import PATIENCE_SECONDS, require
from benchmarks.results import Result, Target
from benchmarks.servers import Server, Servers
from consumers.workers.worker import Worker
from harness import Agent, Runs, tool
from harness.record.base import Entry
from harness.testing import ScriptedModel, call
from substrate.paging import every

_TURNS = 4
_BASELINE = "Without a budget"


@tool(effect="read")
async def look() -> str:
    """Look something up."""
    return "Fine."


def measure(quick: bool) -> list[Result]:
    return uvloop.run(_compare(rounds=1, count=20) if quick else _compare(rounds=2, count=200))


async def _compare(rounds: int, count: int) -> list[Result]:
    free, shared, takeovers = [], [], 0
    with Servers() as servers:
        server = await servers.substrate("budgets.db")
        await _round(server, "warm", 10, budget="budget/warm")
        for number in range(rounds):
            free.append((await _round(server, f"free{number}", count, budget=None))[0])
            rate, taken_over = await _round(server, f"shared{number}", count, budget=f"budget/{number}")
            shared.append(rate)
            takeovers += taken_over
    name = f"{count} runs at once on one budget"
    note = f"{rounds} x {count * _TURNS:,} turns on each side. The budget equalled what the runs spent."
    target = Target(at_least=0.8, of=(_BASELINE,))
    return [
        Result(name, median(shared), "turns/s", {_BASELINE: median(free)}, target, note),
        Result(f"Takeovers among {name}", takeovers, "takeovers", target=Target(at_most=0)),
    ]


async def _round(server: Server, name: str, count: int, budget: str | None) -> tuple[float, int]:
    """The turns a second, and the number of takeovers."""
    halted, done = set(), asyncio.Event()

    def hear(entry: Entry) -> None:
        if entry.kind == "halted":
            halted.add(entry.run)
            if len(halted) == count:
                done.set()

    async with server.as_principal() as store:
        if budget:
            await store.observe(budget, {"limit_microdollars": 10**12})
        agent = Agent(name="reader", model="claude-sonnet-5-6", tools=[look])
        runs = Runs(store, [agent], model=ScriptedModel(*[call("look")] * (_TURNS - 1), "Done."), on_record=hear)
        ids = [f"{name}-{number}" for number in range(count)]
        await asyncio.gather(*[runs.start("reader", "Look.", id=id, budget=budget, queue=True) for id in ids])
        began = time.perf_counter()
        worker = asyncio.create_task(Worker(runs, concurrency=count).run(done))
        try:
            await asyncio.wait_for(done.wait(), PATIENCE_SECONDS)
            seconds = time.perf_counter() - began
        finally:
            done.set()
            await worker

        ended = [each.fields async for each in every(store.list, "run", prefix=f"{name}-")]
        outcomes = [(each["status"], each["turns"]) for each in ended]
        require(outcomes == [("succeeded", _TURNS)] * count, f"The runs ended as {set(outcomes)}.")
        if budget:
            charged, spent = (await store.get(budget)).fields["spent_microdollars"], [e["microdollars"] for e in ended]
            require(charged == sum(spent), f"The budget was charged {charged}, and the runs spent {sum(spent)}.")
        histories = await asyncio.gather(*[store.contents(f"run/{id}") for id in ids])
    return count * _TURNS / seconds, sum(each.kind == "taken_over" for page in histories for each in page.items)
