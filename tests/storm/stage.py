"""What the storm blows on: two servers and their clients. Only processes started here are ever signalled."""

import asyncio
import re
import socket
import sys
from collections import defaultdict
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

from harness import Runs
from harness.testing import ScriptedModel, call, fail, reply, say
from substrate import NotFound, Unavailable, connect
from tests.storm import databases
from tests.storm.agents import CALL_MICRODOLLARS, OUTPUT_TOKENS, clerk, poisoner
from tests.storm.ledger import Ledger, Ledgers
from tests.support.processes import ROOT, SUBSTRATE, TOKEN, Processes
from tests.support.receivers import Receiver
from tests.support.waiting import until

SIDES = ("a", "b")
WRITERS = ("writer-a", "writer-a-direct", "writer-b")
CONSUMERS = ("consumer-a", "consumer-b")
WORKERS = ("worker-1", "worker-2")
PATIENCE_SECONDS = 120
LEASE_SECONDS = 3
EXITS_A_ROUND = 14


async def patiently(step):
    """Make a call that is safe to repeat, through any outage."""
    async with asyncio.timeout(PATIENCE_SECONDS):
        while True:
            with suppress(Unavailable):
                return await step()
            await asyncio.sleep(0.05)


class Stage:
    def __init__(self, folder, seed, database, mutants, outage_seconds):
        self.folder, self._seed, self._database, self._mutants = folder, seed, database, mutants
        self.ledger, self.ledgers = Ledger(folder, "storm"), Ledgers(folder)
        self.running, self.stores, self.clusters, self.run_ids = {}, {}, {}, []
        self.busy = defaultdict(asyncio.Lock)  # one fault at a time for each process
        self.hanging, self.hung = set(), defaultdict(int)
        self.model_is_down = False
        self.outages_due = [outage_seconds]  # only the first is this long

    @asynccontextmanager
    async def set(self):
        async with AsyncExitStack() as stack:
            self._model = stack.enter_context(ScriptedModel(self._reply).serve())
            self._processes = Processes(self.folder)
            if self._database == "postgres":
                self.clusters = {side: stack.enter_context(databases.server(self.folder, side)) for side in SIDES}
            stack.callback(self._processes.close)
            ports = {name: _reserve_port(stack) for name in (*SIDES, "listener")}
            urls = {side: f"http://127.0.0.1:{ports[side]}" for side in SIDES}
            self._commands = self._cast(ports, urls)
            for side in SIDES:
                self.start(f"server-{side}")
            for side in SIDES:
                store = self.stores[side] = await stack.enter_async_context(connect(urls[side], token=TOKEN))
                await self.at_work(f"server-{side}")
                receiver = await stack.enter_async_context(Receiver(self._answerer(side)))
                await receiver.subscribe(store, max_batch=50)
            self.runs = Runs(self.stores["a"], [clerk, poisoner])
            for name in self._commands.keys() - self.running.keys():
                self.start(name)
            yield self

    def _reply(self, request):
        """Call the agent's one tool, then finish. Only a request that gets an answer is billed."""
        run = re.search(rb"Bill ([\w-]+)\.", request.raw)[1].decode()
        if self.model_is_down:
            self.ledger.note("model_refusal", run=run)
            return reply(say("Never sent."), faults=[fail(529, times=10**6, headers={"retry-after": "0.1"})])
        self.ledger.note("model_call", budget=run.partition("-")[0], microdollars=CALL_MICRODOLLARS)
        block = call(request["tools"][0]["name"]) if len(request["messages"]) == 1 else say("Done.")
        return reply(block, usage={"input_tokens": 1, "output_tokens": OUTPUT_TOKENS})

    def _cast(self, ports, urls):
        client = [sys.executable, "-m", "tests.storm.clients"]
        worker = [SUBSTRATE, "worker", "--agents", Path(__file__).with_name("agents.py"), "--store", urls["a"]]
        stores = {x: self.clusters[x].store if self.clusters else f"{x}.db" for x in SIDES}
        return {
            **{f"server-{x}": [SUBSTRATE, "serve", "--store", stores[x], "--port", ports[x]] for x in SIDES},
            **{f"writer-{x}": [*client, "writer", f"writer-{x}", urls[x], self._seed] for x in SIDES},
            "writer-a-direct": [*client, "writer", "writer-a-direct", stores["a"], self._seed],
            "consumer-a": [*client, "consumer", "consumer-a", urls["a"], ""],
            "consumer-b": [*client, "consumer", "consumer-b", urls["b"], f"127.0.0.1:{ports['listener']}"],
            "sync": [SUBSTRATE, "sync", "--store", urls["a"], "--peer", urls["b"], "--types", "item,note"],
            **dict.fromkeys(WORKERS, worker),
        }

    def start(self, name):
        env = {"SUBSTRATE_TOKEN": TOKEN, "SUBSTRATE_PEER_TOKEN": TOKEN, **self._model.env}
        env |= {"SUBSTRATE_LEASE_SECONDS": LEASE_SECONDS, "STORM_CLOCK": "yes" if name in WORKERS else ""}
        env |= {"PYTHONPATH": f"{Path(__file__).with_name('site')}:{ROOT}", "STORM_MUTANTS": ",".join(self._mutants)}
        self.running[name] = self._processes.spawn(*self._commands[name], env=env)
        self.ledger.note("started", name=name, process=self.running[name].popen.pid)

    async def supervise(self, rounds):
        """Start again what ends by itself, as a service manager would. The checker judges why it ended."""
        for _ in range(EXITS_A_ROUND * rounds):
            while not (ended := [name for name, each in self.running.items() if each.code not in (None, 0, -9)]):
                await asyncio.sleep(0.1)
            process = self.running[ended[0]]
            self.ledger.note("exit", name=ended[0], process=process.popen.pid, said=(said := process.stderr[-2000:]))
            self.start(ended[0])
        raise AssertionError(f"{ended[0]} keeps ending: {said}")

    async def at_work(self, name):
        """Wait until this life of a process has done something."""
        role, _, side = name.partition("-")
        if role == "server":
            await patiently(self.stores[side].info)
        elif role == "sync":
            await self.round_trip(f"probe-{self.running[name].popen.pid}")
        else:
            what = "acknowledged" if role == "writer" else "event"
            await self.until(
                lambda: any(line["pid"] == self.running[name].popen.pid for line in self.ledgers.lines(name, what))
            )

    def refusals(self, writers, words):
        return sum(words in line["why"] for line in self.ledgers.lines(writers, "refused"))

    async def until(self, condition):
        return await until(condition, PATIENCE_SECONDS)

    async def round_trip(self, label):
        """Write on each side, and wait until the other has it, and so all that came before."""

        async def cross(here, there):
            entity = f"item/{label}-{here}"
            await patiently(lambda: self.stores[here].observe(entity, idempotency_key=entity))

            async def arrived():
                with suppress(NotFound, Unavailable):
                    return await self.stores[there].get(entity)

            await self.until(arrived)

        await asyncio.gather(cross("a", "b"), cross("b", "a"))

    async def open_budget(self, name, calls):
        await self.stores["a"].observe(f"budget/{name}", {"limit_microdollars": calls * CALL_MICRODOLLARS})
        self.ledger.note("budget", name=name, limit=calls * CALL_MICRODOLLARS)

    async def queue_run(self, budget, *, held=False, agent="clerk"):
        self.run_ids.append(id := f"{budget}-{len(self.run_ids)}")
        if held:
            (self.folder / f"hold-{id}").touch()
        await patiently(lambda: self.runs.start(agent, f"Bill {id}.", id=id, budget=f"budget/{budget}", queue=True))
        self.ledger.note("run", run=id, agent=agent)
        return id

    async def status(self, id):
        return (await patiently(lambda: self.runs.get(id))).status

    async def settle(self):
        """With the faults over, let all work finish. Then kill everything, and leave the folder to the checker."""
        (self.folder / "stop").touch()
        await self.until(lambda: all(self.ledgers.lines(name, "finished") for name in WRITERS))
        for id in self.run_ids:
            await self._finish(id)
        for name in WORKERS:
            self.running[name].kill()
        await self.round_trip("end")
        for side, store in self.stores.items():
            await self._caught_up(f"consumer-{side}", (await store.info()).position)
            self.ledger.note("verified", side=side, report=(await store.verify()).model_dump(mode="json"))
        for side, cluster in self.clusters.items():
            databases.copy_out(cluster, self.folder / f"{side}.db")

    async def _caught_up(self, name, last):
        await self.until(lambda: any(line["position"] >= last for line in self.ledgers.lines(name, "event")[-1:]))

    async def _finish(self, id):
        async with asyncio.timeout(PATIENCE_SECONDS):
            while (await self.runs.wait(id)).fields["reason"] == "effect_unknown":
                self.ledger.note("in_doubt", run=id)
                await self.runs.resolve(id, result="Do not pay again.")

    def _answerer(self, side):
        ledger = Ledger(self.folder, f"receiver-{side}")

        async def answer(request):
            for event in request.events:
                data = event["data"]
                ledger.note("event", id=event["id"], **{key: data.get(key) for key in ("position", "entity", "fields")})
            if side not in self.hanging:
                return 204
            self.hung[side] += 1
            await self.until(lambda: side not in self.hanging)
            return b""  # closes without a reply

        return answer


def _reserve_port(stack):
    """Bound but not listening, so that nothing else is given the port while its server is dead."""
    holder = stack.enter_context(socket.socket())
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    return holder.getsockname()[1]
