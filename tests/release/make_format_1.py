"""Made the store in format_1/, which stands for users' files and so is never made again once its format is released.

Its key and its token were made for it, and guard nothing else.
"""

import asyncio
import gzip
import json
import multiprocessing
import os
import signal
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from harness import Agent, Price, Runs, ToolContext, tool
from harness.testing import ScriptedModel, call, reply, think
from substrate import connect

FOLDER = Path(__file__).with_name("format_1")
STORED, FACTS = FOLDER / "store.sqlite.gz", FOLDER / "facts.json"
ERASED_TEXT = "a private remark"
AWKWARD = {"z": 2**70, "a": [0.1, None, "nul \x00, é, 雪"]}


class Recording(ScriptedModel):
    def __init__(self):
        first = reply(think("Pay first."), call("pay", cents=1200))
        super().__init__(first, call("file_receipt"), call("pay", cents=34), "Paid and filed.")
        self.requests = []

    async def respond(self, request):
        self.requests.append(json.dumps(request))
        return await super().respond(request)


def clerk(on_pay, on_file):
    @tool
    def pay(cents: int) -> str:
        """Pay the customer."""
        on_pay(cents)
        return f"Paid {cents}."

    @tool(effect="idempotent")
    def file_receipt(ctx: ToolContext) -> str:
        """File the receipt."""
        on_file(ctx.idempotency_key)
        return "Filed."

    return Agent(
        name="clerk", model="scripted", prompt="Be brief.", tools=[pay, file_receipt], price=Price(input=3, output=15)
    )


async def start(store, model, on_file):
    runs = Runs(store, [clerk(lambda cents: None, on_file)], model=model)
    return await runs.start("clerk", "Settle December.", id="december", context={"customer": "acme"})


async def write_every_op(store):
    await store.observe("task/1", {"status": "new", "owner": "a", **AWKWARD}, body=AWKWARD, idempotency_key="first")
    await store.observe("task/1", {"status": "open", "title": "Mend the roof"}, unset=["owner"], kind="triaged")
    await store.correct("task/1", {"status": "done", "size": 3})
    await store.observe("task/1", {"status": "shadowed"})
    await store.unpin("task/1", ["size"])
    await store.link("task/1", "fixes", "bug/7")
    await store.link("task/1", "blocks", "bug/8")
    await store.unlink("task/1", "blocks", "bug/8")
    await store.fork("task/2", "task/1", version=2, fields={"title": "Paint the door"})
    for name in ("note/hidden", "note/shown again"):
        await store.observe(name, {"text": "kept"})
        await store.delete(name)
    await store.restore("note/shown again")
    await store.observe("person/1", {"remark": ERASED_TEXT}, body=ERASED_TEXT)
    await store.erase("person/1")
    await store.save_cursor("reader", 5)
    return (await store.create_principal("viewer", read=["task"])).token


def die_in_mid_call(path):
    def die(key):
        Path(f"{path}.key").write_text(key)
        os.kill(os.getpid(), signal.SIGKILL)

    async def run():
        async with connect(path, writer="maker") as store:
            await start(store, Recording(), die)

    asyncio.run(run())


async def make(path):
    async with connect(f"{path}.uncut") as store:
        await start(store, uncut := Recording(), lambda key: None)
    async with connect(path, writer="maker") as store:
        token = await write_every_op(store)
    (child := multiprocessing.get_context("spawn").Process(target=die_in_mid_call, args=[path])).start()
    child.join()
    async with connect(path) as store:
        return {
            "head": (await store.verify()).head.model_dump(mode="json"),
            "token": token,
            "key_in_flight": Path(f"{path}.key").read_text(),
            "requests_to_come": uncut.requests[2:],
            "snapshots": [each.model_dump(mode="json") for each in (await store.list()).items],
            "events": [each.model_dump(mode="json") for each in (await store.events()).items],
        }


if __name__ == "__main__":
    if STORED.exists():
        sys.exit(f"{STORED.name} exists, and later versions must open it as it is. A new format gets a new folder.")
    with tempfile.TemporaryDirectory() as scratch:
        facts = asyncio.run(make(path := f"{scratch}/store.db"))
        with closing(sqlite3.connect(path)) as connection:
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        FOLDER.mkdir(exist_ok=True)
        STORED.write_bytes(gzip.compress(Path(path).read_bytes(), mtime=0))
    FACTS.write_text(json.dumps(facts, indent=1) + "\n")
