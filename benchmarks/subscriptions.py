"""A write beside 200 webhook subscriptions that match nothing, against `substrate serve` on loopback.

Three servers take turns. One has no subscription. On the second, half of the subscriptions follow another type each,
and half another entity. On the third, 200 principals each follow the very type that is written, but may read only their
own prefix of it. A write is synced, and creates an entity with 1 KB of fields. At the end, each subscription is given
one event that it does match, and must have had that attempt and no other.
"""

import asyncio
import uuid
from collections import defaultdict
from statistics import mean, median
from typing import NamedTuple

import uvloop

from benchmarks import load
from benchmarks.load import CONNECTIONS, PATIENCE_SECONDS, require
from benchmarks.results import Result, Target
from benchmarks.servers import Server, Servers
from substrate import connect

NONE, ELSEWHERE, HIDDEN = "No subscription", "on other types and entities", "of tenants who may not read it"


class Sizes(NamedTuple):
    subscriptions: int
    rounds: int
    lone: int
    together: int


FULL = Sizes(subscriptions=200, rounds=7, lone=300, together=2000)
QUICK = Sizes(subscriptions=20, rounds=1, lone=30, together=200)


def measure(quick: bool) -> list[Result]:
    return uvloop.run(_measure(QUICK if quick else FULL))


async def _measure(sizes: Sizes) -> list[Result]:
    lone, together = defaultdict(list), defaultdict(list)
    with Servers() as servers:
        sides = {name: await servers.substrate(f"{n}.db") for n, name in enumerate((NONE, ELSEWHERE, HIDDEN))}
        url = f"http://127.0.0.1:{await servers.bare()}/hooks/idle"
        matching = {
            ELSEWHERE: await _subscribe_elsewhere(sides[ELSEWHERE], url, sizes.subscriptions),
            HIDDEN: await _subscribe_tenants(sides[HIDDEN], url, sizes.subscriptions),
        }
        for _ in range(1 + sizes.rounds):  # The first round warms up.
            for name, server in sides.items():
                async with load.connected(server.port) as connection:
                    lone[name].append(mean([(await connection.time(it))[0] for it in _writes(server, sizes.lone)]))
                together[name].append(1000 / await load.rate(server.port, _writes(server, sizes.together)))
        for name, entities in matching.items():
            await _require_one_attempt_each(sides[name], entities)
    return [
        Result(
            f"A write, {how}, beside {sizes.subscriptions} subscriptions {name}",
            median(times[name][1:]),
            "ms",
            {NONE: median(times[NONE][1:])},
            Target(at_most=1.25, of=(NONE,)),
            f"Elapsed time for each write: the median of {sizes.rounds} rounds of {count:,}.",
        )
        for name in (ELSEWHERE, HIDDEN)
        for how, times, count in (("alone", lone, sizes.lone), (f"{CONNECTIONS} at once", together, sizes.together))
    ]


def _writes(server: Server, count: int) -> list[load.Request]:
    return [load.write(load.kilobyte_write(f"task/busy/{uuid.uuid4().hex}"), server.token) for _ in range(count)]


async def _subscribe_elsewhere(server: Server, url: str, count: int) -> list[str]:
    """Returns an entity that matches, for each subscription."""
    async with server.as_principal() as store:
        for n in range(count // 2):
            await store.subscribe(url, types=[f"other{n}"])
            await store.subscribe(url, entity=f"task/quiet{n}")
    return [entity for n in range(count // 2) for entity in (f"other{n}/1", f"task/quiet{n}")]


async def _subscribe_tenants(server: Server, url: str, count: int) -> list[str]:
    async with server.as_operator() as operator:
        for n in range(count):
            tenant = await operator.create_principal(f"tenant{n}", read=[f"task/tenant{n}/*"])
            async with connect(server.url, token=tenant.token) as store:
                await store.subscribe(url, types=["task"])
    return [f"task/tenant{n}/1" for n in range(count)]


async def _require_one_attempt_each(server: Server, entities: list[str]) -> None:
    async with asyncio.timeout(PATIENCE_SECONDS), server.as_operator() as store:
        await store.write_all([{"entity": entity} for entity in entities])
        while True:
            found = await store.subscriptions(owner="*", limit=1000)
            if not any(each.lag for each in found.items):
                break
            await asyncio.sleep(0.2)
        attempts = [len((await store.deliveries(each.id)).items) for each in found.items]
    require(attempts == [1] * len(entities), "A subscription missed its event, or was sent another.")
