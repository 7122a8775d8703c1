"""Many clients increment one field, against `substrate serve` on SQLite in a process of its own on loopback.

The baseline is the plain write of the same size: each sets one number, on an entity of its own. Every write carries a
random idempotency key and a principal's token, and every commit is synced. The sides take turns, and a rate is the
median of its rounds. A refusal ends the run, and so does a total that is not exactly the number of increments.
"""

import uuid
from statistics import median

import uvloop

from benchmarks import load
from benchmarks.load import CONNECTIONS, require
from benchmarks.results import Result, Target
from benchmarks.servers import Servers

_COUNTER = "counter/shared"
_BASELINE = "Plain writes"


def measure(quick: bool) -> list[Result]:
    return [uvloop.run(_increments(rounds=1, writes=500) if quick else _increments(rounds=5, writes=5000))]


async def _increments(rounds: int, writes: int) -> Result:
    counts = [2 * CONNECTIONS, *[writes] * rounds]  # the first warms up
    plain, increments = [], []
    with Servers() as servers:
        server = await servers.substrate("contention.db")

        def request(entity: str, member: str) -> load.Request:
            return load.write({"entity": entity, member: {"n": 1}, "idempotency_key": uuid.uuid4().hex}, server.token)

        for count in counts:
            requests = [request(f"task/{uuid.uuid4().hex}", "fields") for _ in range(count)]
            plain.append(await load.rate(server.port, requests))
            increments.append(await load.rate(server.port, [request(_COUNTER, "increment") for _ in range(count)]))
        await server.must_have_saved(2 * sum(counts))
        async with server.as_principal() as store:
            total = (await store.get(_COUNTER)).fields["n"]
        require(total == sum(counts), f"The counter is at {total}, after {sum(counts)} increments.")
    return Result(
        f"{CONNECTIONS} clients increment one field",
        median(increments[1:]),
        "writes/s",
        {_BASELINE: median(plain[1:])},
        Target(at_least=0.7, of=(_BASELINE,)),
        f"{rounds} x {writes:,} writes on each side. None was refused, and the total was exact.",
    )
