import asyncio
import subprocess
import sys

import pytest

from consumers import Consumer
from substrate import Invalid, connect, connect_sync
from tests.support.waiting import PATIENCE_SECONDS, until


@pytest.fixture(params=["file", "http"])
def address(request, server, database, monkeypatch):
    monkeypatch.setenv("SUBSTRATE_TOKEN", server.token)
    return server.url if request.param == "http" else database


async def refused(call):
    with pytest.raises(Invalid, match="closed"):
        await asyncio.wait_for(call, PATIENCE_SECONDS)


async def test_a_store_that_is_not_open_is_a_mistake_and_not_an_outage(address):
    async with connect(address) as closed:
        with pytest.raises(Invalid, match="open already"):
            await closed.__aenter__()
    for store in connect(address), closed:
        await refused(store.get("task/1"))
        await refused(store.observe("task/1"))
        await refused(anext(store.follow(after=0)))
        await refused(Consumer(store, "triage", print).run())


async def test_closing_ends_a_consumer_and_a_wait_that_are_under_way(address):
    async with connect(address) as store:
        await store.observe("task/1")
        waits = [store.events(after=1, wait=60), Consumer(store, "triage", lambda event: None).run()]
        tasks = [asyncio.create_task(wait) for wait in waits]
        await until(lambda: store.cursor("triage"))
    async with asyncio.timeout(20):  # sooner than either would look again by itself
        for task in tasks:
            await refused(task)


async def test_closing_a_blocking_store_ends_the_calls_of_other_threads(address):
    store, seen = await asyncio.to_thread(connect_sync, address), []

    def follow():
        seen.extend(store.follow(after=0))

    def write():
        while True:
            store.observe("task/1")

    threads = [asyncio.create_task(asyncio.to_thread(work)) for work in (follow, write)]
    await until(lambda: seen)
    await asyncio.gather(asyncio.to_thread(store.close), asyncio.to_thread(store.close))
    for thread in threads:
        await refused(thread)


FORKING = """
import os, signal, sys
from substrate import Invalid, connect_sync

with connect_sync(sys.argv[1]) as store:
    if os.fork() == 0:
        signal.alarm(30)
        try:
            store.observe("task/1")
        except Invalid as error:
            store.close()
            print(error, flush=True)
        os._exit(0)
    os.wait()
    print(store.observe("task/1").version)
"""


def test_a_blocking_store_used_after_a_fork_says_so_instead_of_hanging(database):
    done = subprocess.run([sys.executable, "-c", FORKING, database], capture_output=True, text=True, check=True)
    assert done.stdout.endswith("Call connect_sync in each process.\n1\n")
