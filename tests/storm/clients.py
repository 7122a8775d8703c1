"""The storm's writers and consumers: `python -m tests.storm.clients ROLE NAME STORE ARGUMENT`, in its folder."""

import asyncio
import sys
import time
from itertools import count
from pathlib import Path

from substrate import Conflict, NotFound, Unavailable, connect
from tests.storm.ledger import Ledger, Ledgers
from tests.storm.workload import claim, mixture

PAUSE_SECONDS = 0.04
CLAIM_SECONDS = 0.32


async def writer(store, name, seed):
    ledger, position = Ledger(".", name), 0

    async def patiently(step):
        while True:
            try:
                return await step()
            except Unavailable as error:
                ledger.note("refused", why=str(error))
                await asyncio.sleep(PAUSE_SECONDS)

    async def send(label, writes):
        nonlocal position
        ledger.note("sent", label=label, writes=writes)
        try:
            receipts = await patiently(lambda: store.write_all(writes))
        except (Conflict, NotFound) as error:
            since, position = position, (await patiently(store.info)).position
            ledger.note("rejected", label=label, code=error.code, since=since, until=position)
            return
        for write, receipt in zip(writes, receipts, strict=True):
            ledger.note("acknowledged", mark=write["kind"], **receipt.model_dump())
            position = max(position, receipt.position)

    # After a kill it sends several saved requests again. A store that forgot their keys would refuse some of them
    # for another reason, but would save at least one twice.
    earlier = {line["label"]: line["writes"] for line in Ledgers(".").lines(name, "sent")}
    saved = [line["mark"].rpartition("-")[0] for line in Ledgers(".").lines(name, "acknowledged")]
    for label in dict.fromkeys([*saved[-12:], *list(earlier)[-3:]]):
        await send(label, earlier[label])
    claimed, mixed = None, 0
    for number in count(len(earlier)):
        if Path("stop").exists():
            break
        # All writers keep the beat of one clock, so that they reach for each claim at the same moment.
        await asyncio.sleep(-time.monotonic() % PAUSE_SECONDS)
        label, due = f"{name}-{number}", int(time.monotonic() / CLAIM_SECONDS)
        if due != claimed and mixed >= 3:  # or a slow machine would do nothing but claim
            claimed, mixed = due, 0
            await send(label, claim(label, due))
        else:
            mixed += 1
            await send(label, await mixture(store, seed, label))
    ledger.note("finished")


async def consumer(store, name, listen):
    from consumers import Consumer

    ledger = Ledger(".", name)

    def handle(event):
        ledger.note("event", id=event.id, position=event.position, entity=event.entity, fields=event.fields)

    await Consumer(store, name, handle).run(listen=listen or None)


async def main(role, name, address, argument):
    async with connect(address) as store:
        await {"writer": writer, "consumer": consumer}[role](store, name, argument)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
