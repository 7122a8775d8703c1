"""A worker beside many finished runs, and beside many parked ones, on SQLite files with their default indexes.

The stores are filled with copies of the records of one real run. A worker's start lasts until it has listed what
there is to do and has finished two queued runs. That, an empty inbox and an empty `run review` are timed in this
process, on the two stores in turn, and a figure is their median. The idle worker is `substrate worker` in a process
of its own, measured once it has looked at every parked run. Each of those waits for an entity of its own.
"""

import asyncio
import json
import os
import subprocess
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from statistics import median

import uvloop

from benchmarks.load import require
from benchmarks.results import Result, Target
from benchmarks.servers import ROOT, SUBSTRATE, Servers, running
from consumers import Worker
from harness import Agent, Runs, ToolContext, Wait, queries, reports, tool
from harness.testing import ScriptedModel, call
from substrate import Store, connect
from substrate.paging import every

_SAMPLE = "the-sample"
_WRITES_A_COMMIT = 250
_CATCHING_UP_SECONDS = 600


@tool(effect="read")
async def await_payment(ctx: ToolContext) -> Wait:
    """Wait for this run's payment."""
    return Wait("The payment.", evidence=f"payment/{ctx.run_id}")


clerk = Agent(name="clerk", model="claude-sonnet-5-6", tools=[await_payment])


def measure(quick: bool) -> list[Result]:
    async def both() -> list[Result]:
        with Servers() as servers:
            finished = await _finished(servers.folder, *((20, 200, 3) if quick else (5000, 50_000, 21)))
            return [*finished, *await _parked(servers, *((50, 1) if quick else (10_000, 20)))]

    return uvloop.run(both())


async def _fill(store: Store, model: ScriptedModel, count: int) -> None:
    await Runs(store, [clerk], model=model).start("clerk", "Go.", id=_SAMPLE)
    records = [each.model_dump(include={"entity", "kind", "fields", "body"}) async for each in every(store.timeline)]
    sample, copies = json.dumps(records), _WRITES_A_COMMIT // len(records)
    for first in range(1, count, copies):
        numbers = range(first, min(first + copies, count))
        await store.write_all([write for n in numbers for write in json.loads(sample.replace(_SAMPLE, f"run-{n}"))])


async def _finished(folder: Path, few: int, many: int, rounds: int) -> list[Result]:
    measures: dict[str, Callable[[Store], Awaitable[float]]] = {
        "A worker's start": _start,
        "An empty inbox": _inbox,
        "`run review`": _review,
    }
    results, baseline = [], f"At {few:,}"
    async with connect(folder / "few.db") as small, connect(folder / "many.db") as large:
        for store, count in ((small, few), (large, many)):
            await _fill(store, ScriptedModel("Done."), count)
        for name, seconds in measures.items():
            times = [(await seconds(small), await seconds(large)) for _ in range(rounds)]
            at_few, at_many = (median(each) * 1e3 for each in zip(*times, strict=True))
            target = Target(at_most=1.5, of=(baseline,))
            results.append(Result(f"{name}, at {many:,} finished runs", at_many, "ms", {baseline: at_few}, target))
    return results


async def _start(store: Store) -> float:
    runs, stop = Runs(store, [clerk], model=ScriptedModel("Done.")), asyncio.Event()
    began = time.perf_counter()
    worker = asyncio.create_task(Worker(runs).run(stop))
    # The first may be found by the worker's lists. It hears of the second only once those are over.
    for _ in range(2):
        ended = await runs.wait((await runs.start("clerk", "Go.", queue=True)).id)
        require(ended.status == "succeeded", f"The run ended as {ended.reason}.")
    seconds = time.perf_counter() - began
    stop.set()
    await worker
    return seconds


async def _inbox(store: Store) -> float:
    began = time.perf_counter()
    require(not (await queries.needing_a_person(store, 100))["items"], "The inbox is not empty.")
    return time.perf_counter() - began


async def _review(store: Store) -> float:
    began = time.perf_counter()
    require(not [item async for item in reports.review_batch(store)], "A run needs review.")
    return time.perf_counter() - began


async def _parked(servers: Servers, count: int, idle_seconds: float) -> list[Result]:
    path, model = servers.folder / "parked.db", ScriptedModel(call("await_payment"), "Done.")
    async with connect(path) as store:
        await _fill(store, model, count)
        runs = Runs(store, [clerk])

        async def finishes(id: str) -> None:
            async with asyncio.timeout(_CATCHING_UP_SECONDS):
                await store.observe(f"payment/{id}", {"paid": True})
                require((await runs.wait(id)).status == "succeeded", f"The run {id} did not wake.")

        with model.serve() as server:
            command = [*SUBSTRATE, "worker", "--store", path, "--agents", __name__]
            with running(command, servers.folder / "worker.log", cwd=ROOT, env=servers.environment | server.env) as it:
                await finishes(f"run-{count - 1}")  # the last that it looks at
                await asyncio.sleep(idle_seconds / 10)
                before = _cpu_seconds(it.pid)
                await asyncio.sleep(idle_seconds)
                percent = (_cpu_seconds(it.pid) - before) / idle_seconds * 100
                megabytes = int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(it.pid)])) * 1024 / 1e6
                await finishes("run-1")
    name, note = f"An idle worker with {count:,} parked runs", f"Over {idle_seconds:g} s. A run still woke afterwards."
    return [
        Result(f"{name}: processor", percent, "% of a core", target=Target(at_most=2), note=note),
        Result(f"{name}: memory", megabytes, "MB", target=Target(at_most=250)),
    ]


def _cpu_seconds(pid: int) -> float:
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")
