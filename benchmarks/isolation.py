"""A small tenant beside a noisy one, on one server with SQLite and `--scrub-later`.

The small tenant alternates a write of 1 KB and a get, one request at a time, with 2 ms between them. It does so first
alone and then beside the noise. A stall delays only the request that meets it, so each note gives the longest too.

The noisy tenant is a process of its own, with its requests prepared in advance. It does three things at once, without a
pause: four connections list its entities in the order of a field that has no index; one writes a `body` of 15 MiB of
small records; and one writes and erases small entities. Each reply is checked, and each of the three must be served.
"""

import asyncio
import itertools
import json
import random
import sys
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from statistics import median, quantiles
from typing import NamedTuple

import uvloop

from benchmarks import load
from benchmarks.load import PATIENCE_SECONDS, require
from benchmarks.results import Result, Target
from benchmarks.servers import ROOT, Server, Servers

SCANNERS = 4
_ARRAY = 1000
_PAUSE_SECONDS = 0.002


class Sizes(NamedTuple):
    entities: int
    body_bytes: int
    quiet_seconds: float
    noisy_seconds: float


FULL = Sizes(entities=50_000, body_bytes=15 * 2**20, quiet_seconds=8, noisy_seconds=20)
QUICK = Sizes(entities=5000, body_bytes=2 * 2**20, quiet_seconds=1, noisy_seconds=3)


def measure(quick: bool) -> list[Result]:
    return uvloop.run(_measure(QUICK if quick else FULL))


async def _measure(sizes: Sizes) -> list[Result]:
    with Servers() as servers:
        server = await servers.substrate("isolation.db", "--scrub-later")
        small, noisy = [await _tenant(server, name) for name in ("small", "noisy")]
        await _fill(server.port, noisy, sizes.entities)
        await _times(server.port, small, 0.3)  # to warm up
        quiet = await _times(server.port, small, sizes.quiet_seconds)
        command = [sys.executable, "-m", __name__, str(server.port), noisy, str(sizes.body_bytes)]
        pipe = asyncio.subprocess.PIPE
        noise = await asyncio.create_subprocess_exec(*command, stdin=pipe, stdout=pipe, cwd=ROOT)
        try:
            async with asyncio.timeout(PATIENCE_SECONDS):
                require(await noise.stdout.readline(), "The noisy tenant did not start.")
                beside = await _times(server.port, small, sizes.noisy_seconds)
                report, _ = await noise.communicate(b"\n")
        finally:
            if noise.returncode is None:
                noise.kill()
                await noise.wait()
    require(noise.returncode == 0, "The noisy tenant failed.")
    served = Counter(json.loads(report))
    require(served["scans"] and served["bodies"] and served["erases"], f"The noisy tenant was starved: {served}.")
    meanwhile = (
        f"In those {sizes.noisy_seconds:g} s the other had {served['scans']:,} scans of {sizes.entities:,} entities, "
        f"{served['bodies']:,} bodies of {sizes.body_bytes // 2**20} MiB and {served['erases']:,} erases."
    )
    return [
        Result(
            f"{name} beside a noisy tenant, p99",
            _p99(times),
            "ms",
            {"Quiet": _p99(quiet[name])},
            Target(at_most=10, of=("Quiet",)),
            f"Of {len(times):,}, the median took {median(times):.1f} ms and the longest {max(times):.0f}. {meanwhile}",
        )
        for name, times in beside.items()
    ]


def _p99(times: list[float]) -> float:
    return quantiles(times, n=100, method="inclusive")[-1]


async def _tenant(server: Server, name: str) -> str:
    own = [f"task/{name}/*"]
    async with server.as_operator() as operator:
        return str((await operator.create_principal(name, read=own, write=own, admin=own)).token)


async def _fill(port: int, token: str, entities: int) -> None:
    async with load.connected(port) as connection:
        for start in range(0, entities, _ARRAY):
            names = (f"task/noisy/{n}" for n in range(start, start + _ARRAY))
            writes = [{"entity": name, "fields": {"status": "open", "rank": random.random()}} for name in names]
            await connection.send(load.write(writes, token))


async def _times(port: int, token: str, seconds: float) -> dict[str, list[float]]:
    times: dict[str, list[float]] = {"Write": [], "Get": []}
    end = time.monotonic() + seconds
    async with load.connected(port) as connection:
        while time.monotonic() < end:
            write = load.kilobyte_write(f"task/small/{random.randrange(100)}")
            requests = load.write(write, token), load.get(f"/v1/entities/{write['entity']}", token)
            for taken, request in zip(times.values(), requests, strict=True):
                await asyncio.sleep(_PAUSE_SECONDS)
                ms, reply = await connection.time(request)
                taken.append(ms)
            require(json.loads(reply)["fields"] == write["fields"], "A get did not show the write before it.")
    return times


async def _make_noise(port: int, token: str, body_bytes: int) -> None:
    """Prints a line once it has begun. When it reads one, it prints how much was served in between."""
    record_bytes = len(json.dumps(_record(10**6))) + 2
    body = [_record(10**6 + n) for n in range(body_bytes // record_bytes)]
    large = load.write({"entity": "task/noisy/large", "body": body}, token)
    del body
    ordered = load.get("/v1/entities?type=task&order=-rank&limit=100", token)
    numbers = itertools.count()
    served = Counter[str]()

    async def scan(connection: load.Connection) -> None:
        require(len(json.loads(await connection.send(ordered))["items"]) == 100, "A scan came back short.")

    async def erase(connection: load.Connection) -> None:
        entity = f"task/noisy/passing-{next(numbers)}"
        await connection.send(load.write(load.kilobyte_write(entity), token))
        await connection.send(load.write({"entity": entity, "op": "erase"}, token))

    async def repeat(name: str, step: Callable[[load.Connection], Awaitable[object]]) -> None:
        async with load.connected(port) as connection:
            while True:
                await step(connection)
                served[name] += 1

    steps = [*[("scans", scan)] * SCANNERS, ("bodies", lambda connection: connection.send(large)), ("erases", erase)]
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(repeat(name, step)) for name, step in steps]
        print(flush=True)
        await asyncio.to_thread(sys.stdin.readline)
        print(json.dumps(served), flush=True)
        for task in tasks:
            task.cancel()


def _record(n: int) -> dict[str, object]:
    return {"id": n, "ok": True, "tag": f"{random.getrandbits(16):04x}"}


if __name__ == "__main__":
    uvloop.run(_make_noise(int(sys.argv[1]), sys.argv[2], int(sys.argv[3])))
