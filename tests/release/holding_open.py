"""Given `ADDRESS`, the released code makes a store, a backup and facts.json, and holds the store open.

Once a file named `go` exists, it tries to use the store again, and prints what came of that.
"""

import asyncio
import json
import sys
from contextlib import closing, contextmanager
from pathlib import Path

from substrate import SubstrateError, connect
from substrate.storage import backup, groups  # where the release has them
from substrate.storage.addresses import open_database

YEAR_MS = 365 * 86_400_000


@contextmanager
def clock_ahead():
    now = groups.now_ms
    groups.now_ms = lambda: now() + YEAR_MS
    yield
    groups.now_ms = now


async def fill(store, peer):
    with clock_ahead():
        await store.write_all([{"entity": name, "fields": {"n": 0}} for name in ("task/own", "task/both")])
        await peer.observe("task/both", {"n": -1})
        await store.observe("task/ahead", {"n": 0})
    await peer.observe("task/both", {"n": 2**70})
    await store.accept((await peer.replicas()).items)
    await store.write_all(
        [{"entity": name, "fields": {"m": m}} for name in ("task/own", "task/both") for m in range(70)]
    )
    await store.fork("task/fork", "task/both")
    await store.observe("task/gone", {"n": 1})
    await store.erase("task/gone")
    await store.observe("task/long", body="words " * 1000)
    await store.observe("wide/1", unset=[f"name{n}" for n in range(8000)])


async def outcome(attempt):
    try:
        await attempt
    except SubstrateError as error:
        return f"{error.code}: {error}"
    return "done"


async def open_again(address):
    async with connect(address):
        pass


async def main(address):
    async with connect(address) as store, connect("peer.db") as peer:
        await fill(store, peer)
        with closing(open_database(address)) as database:
            await asyncio.to_thread(backup.back_up, database, "backup")
        facts = {
            "head": (await store.verify()).head.model_dump(mode="json"),
            "replicas": [each.model_dump() for each in (await store.replicas(limit=1000)).items],
            "snapshots": [each.model_dump(mode="json") for each in (await store.list("task")).items],
        }
        Path("facts.part").write_text(json.dumps(facts))
        Path("facts.part").rename("facts.json")
        async with asyncio.timeout(300):
            while not Path("go").exists():
                await asyncio.sleep(0.02)
        outcomes = {
            "write": await outcome(store.observe("task/late")),
            "read": await outcome(store.history("task/long")),
            "open": await outcome(open_again(address)),
            "verify": (await store.verify()).ok,
        }
        print(json.dumps(outcomes))


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
