"""One caller's slow work is held at a gate, and others must be served meanwhile."""

import asyncio
import json
import os
import signal
import threading
from contextlib import asynccontextmanager

import pytest

from substrate import Invalid, Unavailable, connect, keys
from substrate.http import routes
from substrate.model import jsontext
from substrate.storage import readers
from substrate.storage.pools import FairPool
from tests.access.cast import bearer
from tests.http.tenants import ALL, MCP, heavy_requests
from tests.mcp_server.kit import over_http, use
from tests.support.waiting import PATIENCE_SECONDS, until

RECORDS = [{"id": n, "tag": "é"} for n in range(20_000)]


async def test_slow_lists_of_two_tenants_hold_up_neither_another_tenant_nor_their_own_gets(cast, gate):
    noisy, loud, small = [await cast.principal(name, **ALL) for name in ("noisy", "loud", "small")]
    await small.observe("task/1", {"n": 1})
    lists = [asyncio.create_task(store.list("task", order="n")) for store in (noisy, loud) for _ in range(15)]
    await until(lambda: heavy_requests(cast) == 30 and len(gate.entered) == 2 * readers.THREADS_EACH)

    assert len((await small.history("task/1")).items) == len((await small.events()).items) == 1
    assert (await noisy.get("task/1")).version == 1
    assert (await cast.operator.verify()).ok
    assert len(gate.entered) == 2 * readers.THREADS_EACH and not gate.left

    gate.opened.set()
    assert [len(page.items) for page in await asyncio.gather(*lists)] == [1] * 30


async def test_health_is_told_while_every_reader_is_busy(cast, gate):
    tenants = [await cast.principal(f"tenant-{n}", **ALL) for n in range(readers.THREADS)]
    lists = []
    for tenant in tenants:
        lists.append(asyncio.create_task(tenant.list("task")))
        await until(lambda: len(gate.entered) == len(lists))
    assert (await cast.http.get("/healthz")).status_code == 200
    gate.opened.set()
    await asyncio.gather(*lists)


async def test_health_fails_rather_than_hangs_when_the_database_is_silent(cast, gate, monkeypatch):
    monkeypatch.setattr(routes, "HEALTH_SECONDS", 0.01)
    monkeypatch.setattr(routes.origins, "every", lambda sql: gate.opened.wait(PATIENCE_SECONDS))
    assert (await cast.http.get("/healthz")).json()["code"] == "unavailable"


@pytest.mark.parametrize("surface", ["http", "mcp"])
async def test_reads_whose_client_has_gone_are_dropped_or_stop_at_their_next_statement(cast, gate, surface):
    noisy = await cast.principal("noisy", **ALL)
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "list_entities", "arguments": {}}}

    def ask():
        headers = bearer(cast.tokens["noisy"]) | MCP
        return noisy.list("task") if surface == "http" else cast.http.post("/mcp", json=call, headers=headers)

    lists = [asyncio.create_task(ask()) for _ in range(8)]
    await until(lambda: heavy_requests(cast) == 8 and len(gate.entered) == readers.THREADS_EACH)
    for each in lists:
        each.cancel()
    await until(lambda: not heavy_requests(cast))
    gate.opened.set()
    await until(lambda: len(gate.left) == readers.THREADS_EACH)
    await noisy.list("task")
    assert (len(gate.entered), len(gate.finished)) == (readers.THREADS_EACH + 1, 1)


def test_a_pool_keeps_threads_for_callers_that_run_nothing_and_finishes_all_work():
    pool, opened = FairPool("test", threads=4, each=3, reserved=2), threading.Event()
    held = [pool.submit(caller, lambda: opened.wait(PATIENCE_SECONDS)) for caller in "aaaabbbb"]
    try:
        assert pool.submit("c", lambda: 7).result(PATIENCE_SECONDS) == 7
    finally:
        opened.set()
        pool.shutdown()
    assert all(each.result(0) for each in held)


# Large bodies


@asynccontextmanager
async def frozen_parser(cast):
    """Stops the server's one process for large bodies. The block gets a function that tells whether it has work."""
    processes = cast.operator.engine.processes
    pid = await processes.run(None, os.getpid)
    os.kill(pid, signal.SIGSTOP)
    try:
        yield lambda: not processes._idle
    finally:
        os.kill(pid, signal.SIGCONT)


async def test_others_are_served_while_a_large_body_is_parsed_on_any_route(cast, tmp_path, monkeypatch):
    noisy = await cast.principal("noisy", **ALL, sync=True)
    small = await cast.principal("small", **ALL)
    await cast.operator.create_principal("signer", public_key=keys.generate("signer", tmp_path / "key"), **ALL)
    signer = await cast.holding(key=tmp_path / "key")
    async with connect(str(tmp_path / "peer.db")) as peer:
        await peer.observe("task/synced", body=RECORDS)
        replicas = (await peer.replicas()).items
    parsed_here = []
    parse = jsontext.parse
    monkeypatch.setattr(jsontext, "parse", lambda data: parsed_here.append(data) or parse(data))

    async with over_http(cast.server, cast.tokens["noisy"]) as agent:
        for send in (
            lambda: noisy.observe("task/plain", body=RECORDS),
            lambda: signer.observe("task/signed", body=RECORDS),
            lambda: noisy.accept(replicas),
            lambda: use(agent, "observe", entity="task/told", fields={"records": RECORDS[:5000]}),
        ):
            async with frozen_parser(cast) as is_busy:
                sending = asyncio.create_task(send())
                await until(is_busy)
                version = (await small.observe("task/small")).version
                assert (await small.get("task/small")).version == version and not sending.done()
            await sending

    for entity in ("task/plain", "task/signed", "task/synced"):
        assert (await small.history(entity)).items[0].body == RECORDS
    assert (await small.get("task/told")).fields == {"records": RECORDS[:5000]}
    assert (await small.history("task/signed")).items[0].writer.tier == "signed"
    assert parsed_here and not any(b'"tag"' in data for data in parsed_here)
    assert (await cast.operator.verify()).ok


async def test_a_large_request_is_answered_as_a_small_one_is(cast):
    writer = await cast.principal("writer", read=["task"], write=["task"])
    token = cast.tokens["writer"]
    write = {"entity": "task/1", "increment": {"n": 1}, "body": RECORDS, "idempotency_key": "once"}
    first, again = await cast.post(write, token), await cast.post([write], token)
    assert (first.status_code, again.status_code) == (201, 200)
    assert again.json() == [first.json() | {"replayed": True}] and first.json()["fields"] == {"n": 1}

    wide = dict.fromkeys(map(str, range(140_000)), 0)
    for refused, code in [
        (write | {"body": RECORDS[1:]}, "idempotency_conflict"),
        (write | {"idempotency_key": None, "expect": {"where": {"n": {"$gt": 1}}}}, "expectation_failed"),
        (write | {"entity": "bug/1"}, "forbidden"),
        (write | {"entity": "_principal/writer"}, "invalid"),
        ({"entity": "task/1", "fields": wide}, "too_large"),
        (wide, "invalid"),
    ]:
        assert (await cast.post(refused, token)).json()["code"] == code
    with pytest.raises(Invalid, match="Write 2 of 2"):
        await writer.write_all([write, {"entity": "task/2", "op": "link"}])
    for path in ("/mcp", "/v1/subscriptions", "/v1/replication"):
        assert (await cast.http.post(path, json=wide, headers=bearer(token) | MCP)).status_code == 413
    assert (await writer.get("task/1")).version == 1
    await writer.write({"entity": "task/fork", "op": "fork", "from": {"entity": "task/1"}, "body": RECORDS})
    assert (await cast.operator.verify()).ok

    # A parser that dies is replaced.
    processes = cast.operator.engine.processes
    os.kill(await processes.run(None, os.getpid), signal.SIGKILL)
    assert (await writer.observe("task/2", body=RECORDS)).version == 1
    with pytest.raises(Unavailable, match="Nothing was written"):
        await processes.run(None, os._exit, 1)


async def test_a_large_stored_body_is_sent_on_without_being_decoded(cast, monkeypatch):
    await cast.operator.observe("task/1", {"body": None}, body=RECORDS)
    await cast.operator.observe("task/1", body="small")
    expected = json.loads((await cast.operator.history("task/1")).model_dump_json())
    decoded = []
    decode = jsontext.decode
    monkeypatch.setattr(jsontext, "decode", lambda data: decoded.append(len(data)) or decode(data))
    for path in ("/v1/history/task/1", "/v1/timeline?type=task"):
        items = (await cast.http.get(path, headers=cast.server.headers)).json()["items"]
        assert sorted(items, key=lambda item: item["version"]) == expected["items"]
    assert max(decoded) < 1000
