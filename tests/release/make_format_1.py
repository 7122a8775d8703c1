"""Made all of format_1/, which stands for users' data and so is never made again. Later formats' makers build on it.

The keys, tokens and secrets in it were made for it, and guard nothing else.
"""

import asyncio
import gzip
import json
import multiprocessing
import os
import re
import signal
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from harness import Agent, Price, Runs, ToolContext, tool
from harness.testing import ScriptedModel, call, reply, think
from substrate import connect
from tests.support import postgres
from tests.support.backups import back_up

FOLDER = Path(__file__).with_name("format_1")
STORED, FACTS = FOLDER / "store.sqlite.gz", FOLDER / "facts.json"
BACKUP, DUMP = FOLDER / "store.backup.gz", FOLDER / "postgres.sql"
TYPES = ["task", "note", "person", "run"]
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
    await store.write_all([{"entity": "count/1", "fields": {"n": n}} for n in range(1, 67)])  # to keep a past snapshot
    await store.save_cursor("reader", 5)
    await store.subscribe("http://127.0.0.1:9/", types=["unused"], after=0)
    await store.set_policy("feedback", guests="submit")
    await store.save_embeddings("m", [{"entity": "task/2", "version": 3, "vector": [0.6, 0.8]}])
    await store.search("roof")  # builds the text index
    return (await store.create_principal("viewer", read=["task"])).token


def die_in_mid_call(address, key_file):
    def die(key):
        key_file.write_text(key)
        os.kill(os.getpid(), signal.SIGKILL)

    async def run():
        async with connect(address, writer="maker") as store:
            await start(store, Recording(), die)

    asyncio.run(run())


async def make(address, scratch, write_more):
    key_file = scratch / "key"
    async with connect(scratch / "uncut.db") as store:
        await start(store, uncut := Recording(), lambda key: None)
    async with connect(address, writer="maker") as store:
        token = await write_every_op(store)
        await write_more(store, scratch)
    child = multiprocessing.get_context("spawn").Process(target=die_in_mid_call, args=[address, key_file])
    child.start()
    child.join()
    assert child.exitcode == -signal.SIGKILL
    async with connect(address) as store:
        return {
            "head": (await store.verify()).head.model_dump(mode="json"),
            "token": token,
            "key_in_flight": key_file.read_text(),
            "requests_to_come": uncut.requests[2:],
            "snapshots": [each.model_dump(mode="json") for each in (await store.list()).items],
            "events": [each.model_dump(mode="json") for each in (await store.events(types=TYPES)).items],
            "subscriptions": [each.model_dump(mode="json") for each in (await store.subscriptions()).items],
        }


def make_sqlite(scratch, write_more):
    facts = asyncio.run(make(path := scratch / "store.db", scratch, write_more))
    asyncio.run(back_up(path, backup := scratch / "backup"))
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    return facts, *(gzip.compress(each.read_bytes(), mtime=0) for each in (path, backup))


def make_postgres(scratch, write_more):
    with postgres.Cluster() as cluster:
        facts = asyncio.run(make(url := cluster.create(), scratch, write_more))
        command = [postgres.programs() / "pg_dump", "--rows-per-insert=100", "--no-owner", "--no-privileges", url]
        dump = subprocess.run(command, check=True, stdout=subprocess.PIPE, encoding="utf-8").stdout
    # Its settings and psql commands are what differs between versions. The rest is SQL that any of them takes.
    noise = re.compile(r"--|SET |SELECT pg_catalog\.set_config|\\|$")
    return facts, "".join(f"{line}\n" for line in dump.split("\n") if not noise.match(line))


def make_folder(folder, write_more):
    if folder.exists() and sys.argv[1:] != ["--replace"]:
        sys.exit(f"Later versions must open {folder.name}/ as it is. Give --replace only if it is not yet released.")
    if not postgres.programs():
        sys.exit("PostgreSQL is not installed, so nothing was made. Install it first.")
    with tempfile.TemporaryDirectory() as one, tempfile.TemporaryDirectory() as other:
        of_sqlite, stored, backup = make_sqlite(Path(one), write_more)
        of_postgres, dump = make_postgres(Path(other), write_more)
    folder.mkdir(exist_ok=True)
    (folder / STORED.name).write_bytes(stored)
    (folder / BACKUP.name).write_bytes(backup)
    (folder / DUMP.name).write_text(dump, encoding="utf-8")
    (folder / FACTS.name).write_text(json.dumps({"sqlite": of_sqlite, "postgres": of_postgres}, indent=1) + "\n")
