import asyncio
import signal
import sys
from collections import Counter
from contextlib import AsyncExitStack

import pytest

from harness import Runs
from harness.testing import ScriptedModel, call
from substrate import ExpectationFailed, Unauthorized, connect
from substrate.storage.postgres.database import PostgresDatabase
from tests.support.postgres import session, sql
from tests.support.receivers import Receiver
from tests.support.serving import serving
from tests.support.waiting import take, until

LEASES = "FROM pg_locks WHERE locktype = 'advisory' AND objid != 0 AND granted"
AGENTS = """
import asyncio, os
from harness import Agent, ToolContext, tool

def sent(ctx: ToolContext):
    return "sent" if ctx.run_id in open("effects").read().split() else None

@tool(reconcile=sent)
async def send(ctx: ToolContext):
    with open("effects", "a") as effects:
        print(ctx.run_id, file=effects)
    while os.path.exists("hold"):
        open(f"held-{os.getpid()}-{ctx.run_id}", "w").close()
        await asyncio.sleep(0.02)
    return "sent"

clerk = Agent(name="clerk", model="claude-sonnet-5-6", tools=[send])
"""
HOLDS_A_LEASE = """
import os, signal, sys
from substrate.storage.postgres import database as postgres
from substrate.storage.postgres import signals
signals.LEASE_SECONDS = 1
lock = postgres.PostgresDatabase(sys.argv[1], "test").try_lock("webhooks")
print(lock.held, flush=True)
os.kill(os.getpid(), signal.SIGSTOP)
print(lock.held, flush=True)
"""


@pytest.fixture
async def nodes(postgres):
    async with serving(postgres) as first, serving(postgres) as second:
        yield first, second


@pytest.fixture
async def clients(nodes):
    async with AsyncExitStack() as stack:
        yield [await stack.enter_async_context(connect(node.url, token=node.token)) for node in nodes]


async def test_readers_of_either_node_see_every_position_and_each_webhook_goes_once(clients):
    async def write(client, name):
        for _ in range(25):
            await client.observe(f"n/{name}")

    async with Receiver() as receiver:
        await receiver.subscribe(clients[1])
        readers = [take(client.follow(after=0), 200) for client in clients]
        done = await asyncio.gather(*readers, *(write(clients[n % 2], n) for n in range(8)))

        for positions in (*([each.position for each in seen] for seen in done[:2]), await receiver.saw(200)):
            assert positions == list(range(1, 201))
    assert receiver.most_at_once == 1
    assert (await clients[0].verify()).ok


async def test_claims_and_idempotency_keys_hold_across_nodes(clients):
    claims = [clients[n % 2].observe("job/1", {"owner": n}, expect={"version": 0}) for n in range(20)]
    outcomes = await asyncio.gather(*claims, return_exceptions=True)
    receipts = await asyncio.gather(*(clients[n % 2].observe("job/2", idempotency_key="k") for n in range(20)))

    assert sum(isinstance(each, ExpectationFailed) for each in outcomes) == 19
    assert Counter((each.position, each.replayed) for each in receipts) == {(2, False): 1, (2, True): 19}


async def test_revocation_on_one_node_ends_reads_writes_and_streams_on_another(nodes, clients):
    token = (await clients[0].create_principal("ana", read=["task"], write=["task"])).token
    async with connect(nodes[1].url, token=token) as ana:
        await ana.observe("task/1")
        await take(stream := ana.follow(after=0), 1)
        await clients[0].revoke_principal("ana")
        await clients[0].observe("task/2")

        for attempt in (ana.observe("task/1"), ana.get("task/1"), take(stream, 1)):
            with pytest.raises(Unauthorized):
                await attempt


async def test_a_node_whose_lock_is_lost_stops_delivering_until_it_has_it_again(postgres, caplog):
    async with serving(postgres) as node, Receiver() as receiver:
        await receiver.subscribe(node.store)
        await node.store.observe("n/1")
        await receiver.saw(1)
        [(pid, *key)] = sql(postgres, f"SELECT pid, classid::int, objid::int {LEASES}")
        with session(postgres) as rival:
            taking = asyncio.to_thread(rival.execute, "SELECT pg_advisory_lock(%s::int, %s::int)", key)
            taken = asyncio.create_task(taking)
            await until(lambda: sql(postgres, "SELECT 1 FROM pg_locks WHERE NOT granted"))
            sql(postgres, "SELECT pg_terminate_backend(%s)", pid)
            await taken
            await until(lambda: "lost the lock" in caplog.text)
            await node.store.observe("n/2")
            await node.store.events(after=2, wait=0.5)
            assert receiver.positions == [1]

        await receiver.saw(2)


async def test_a_frozen_node_loses_its_lock_and_knows_it_when_it_wakes(postgres, processes):
    frozen = processes.spawn(sys.executable, "-c", HOLDS_A_LEASE, postgres)
    await until(lambda: frozen.stdout)
    database = PostgresDatabase(postgres, "test")
    with await until(lambda: database.try_lock("webhooks")):
        assert database.try_lock("webhooks") is None
        frozen.popen.send_signal(signal.SIGCONT)
        assert (await frozen.wait()).stdout.split() == ["True", "False"]
    database.close()


async def test_two_nodes_and_two_workers_finish_50_runs_while_one_of_each_is_killed(postgres, processes, tmp_path):
    (tmp_path / "agents.py").write_text(AGENTS)
    (effects := tmp_path / "effects").touch()
    ids, defined = [f"r{n}" for n in range(50)], {}
    exec(AGENTS, defined)
    nodes = await asyncio.gather(
        *(processes.serve(f"{postgres}?application_name=node{n}") for n in range(2))  # on an empty database
    )
    holder = f"SELECT application_name FROM pg_stat_activity WHERE pid IN (SELECT pid {LEASES})"
    [(name,)] = await until(lambda: sql(postgres, holder))
    doomed, survivor = nodes if name == "node0" else nodes[::-1]
    slots = 4

    def held_by(worker):
        return [path.name.rpartition("-")[2] for path in tmp_path.glob(f"held-{worker.popen.pid}-*")]

    async with connect(survivor.url, token=survivor.token) as store, Receiver() as receiver:
        await receiver.subscribe(store, max_batch=20)
        runs, streamed = Runs(store, [defined["clerk"]]), []

        async def listen():
            async for event in store.follow(after=0):
                streamed.append(event.position)

        listening = asyncio.create_task(listen())
        with ScriptedModel(call("send"), "Done.").serve() as model:
            # A run that loses its worker between a call's intent and its effect rightly goes to review. So no lease
            # runs out by itself here, and a worker is killed only once each of its runs has had its effect.
            env = {**model.env, "SUBSTRATE_TOKEN": survivor.token, "SUBSTRATE_LEASE_SECONDS": 3600}
            workers = [
                processes.start("worker", "--agents", "agents.py", "--store", node.url, "--concurrency", slots, env=env)
                for node in (doomed, survivor)
            ]
            for id in ids[:20]:
                await runs.start("clerk", "Go.", id=id, queue=True)
            await until(lambda: len(effects.read_text().split()) >= 10)
            (tmp_path / "hold").touch()
            for id in ids[20:]:
                await runs.start("clerk", "Go.", id=id, queue=True)
            await until(lambda: all(len(held_by(each)) == slots for each in workers))
            workers[0].kill()  # between an effect and its record
            (tmp_path / "hold").unlink()
            doomed.kill()  # the one that delivers
            for id in held_by(workers[0]):
                await store.observe(f"run/{id}", {"lease_expires_at": "2000-01-01T00:00:00Z"})

            assert [(await runs.wait(id)).status for id in ids] == ["succeeded"] * 50

        last = (await store.info()).position
        await until(lambda: last in streamed)
        listening.cancel()
        delivered = await receiver.saw(last)
        kinds = Counter()
        for id in ids:
            kinds.update(each.kind for each in (await store.history(f"run/{id}")).items)

        assert sorted(effects.read_text().split()) == sorted(ids)
        assert kinds["taken_over"] == slots and kinds["tool_result"] == 50
        assert streamed[:last] == list(dict.fromkeys(delivered))[:last] == list(range(1, last + 1))
        assert (await store.verify()).ok
