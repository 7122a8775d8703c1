"""The storm's writers and consumers: `python -m tests.storm.clients ROLE NAME STORE ARGUMENT`, in its folder."""

import asyncio
import random
import sys
from itertools import count
from pathlib import Path

from substrate import Unavailable, connect
from tests.storm.ledger import Ledger, Ledgers

PAUSE_SECONDS = 0.03


def request(seed, name, number):
    """One to three writes, each with a mark of its own. All writers share the items, so the peers' writes conflict."""
    chance, writes = random.Random(f"{seed}/{name}/{number}"), []
    for index in range(chance.randint(1, 3)):
        mark = f"{name}-{number}-{index}"
        entity = f"item/{chance.randrange(8)}" if chance.random() < 0.7 else f"note/{mark}"
        fields = {"mark": mark, f"field{chance.randrange(4)}": chance.randrange(1000)}
        unset = [name for name in [f"field{chance.randrange(12)}"] if name not in fields]
        writes.append({"entity": entity, "fields": fields, "unset": unset, "idempotency_key": mark})
    return writes


async def writer(store, name, seed):
    ledger = Ledger(".", name)
    # After a kill it goes back a few requests, so some that were saved are always sent again.
    last = max((line["number"] for line in Ledgers(".").lines(name, "sent")), default=0)
    for number in count(max(last - 2, 0)):
        if number > last and Path("stop").exists():
            return ledger.note("finished")
        writes = request(seed, name, number)
        ledger.note("sent", number=number, writes=writes)
        while True:
            try:
                receipts = await store.write_all(writes)
                break
            except Unavailable as error:
                ledger.note("refused", why=str(error))
                await asyncio.sleep(PAUSE_SECONDS)
        for write, receipt in zip(writes, receipts, strict=True):
            proof = {"id": receipt.id, "position": receipt.position, "replayed": receipt.replayed}
            ledger.note("acknowledged", mark=write["fields"]["mark"], **proof)
        await asyncio.sleep(PAUSE_SECONDS)
    return None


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
