import asyncio
import json
import logging
from contextlib import AsyncExitStack, asynccontextmanager

import pytest

from substrate import RateLimited, connect
from substrate.access import quotas
from substrate.access.options import Access
from substrate.cli.serve import serve
from substrate.http import bodies, protocol
from substrate.model.limits import Quotas
from tests.access.cast import bearer, cast_for
from tests.http.tenants import ALL, MCP, heavy_requests
from tests.support.processes import SUBSTRATE, TOKEN, free_port
from tests.support.waiting import PATIENCE_SECONDS, until

STREAM = "/v1/events/stream"


@asynccontextmanager
async def sent(port, text):
    """A connection on which this was sent."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    writer.write(text.encode())
    try:
        async with asyncio.timeout(PATIENCE_SECONDS):
            yield reader, writer
    finally:
        writer.close()


async def open_stream(stack, port, token=None, query=""):
    """Its status."""
    authorization = f"authorization: Bearer {token}\r\n" if token else ""
    reader, _ = await stack.enter_async_context(sent(port, f"GET {STREAM}{query} HTTP/1.1\r\n{authorization}\r\n"))
    return int((await reader.readline()).split()[1])


def named(caplog):
    return [record.principal for record in caplog.records if hasattr(record, "principal")]


async def test_streams_of_every_kind_share_one_bound_for_each_principal(cast, caplog):
    cast.operator.quotas = Quotas(streams=2)
    ana, _ = await cast.principal("ana", **ALL), await cast.principal("ben", **ALL)
    await cast.operator.set_policy("task", guests="read")
    port, headers = cast.server.port, bearer(cast.tokens["ana"]) | MCP
    rpc = {"jsonrpc": "2.0", "id": 1}
    async with AsyncExitStack() as stack:
        assert await open_stream(stack, port, cast.tokens["ana"]) == 200
        assert await open_stream(stack, port, query=f"?token={(await ana.stream_token()).token}") == 200
        for refused in [
            await cast.http.get(STREAM, headers=headers),
            await cast.http.get("/v1/events?wait=1", headers=headers),
            await cast.http.post("/mcp", json=rpc | {"method": "subscriptions/listen"}, headers=headers),
            await cast.http.post(
                "/mcp", json=rpc | {"method": "tools/call", "params": {"name": "wait_for_changes"}}, headers=headers
            ),
        ]:
            assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")
            assert "--max-streams" in refused.json()["detail"]
        await ana.observe("task/1")
        assert (await ana.events()).items
        for token, statuses in [(cast.tokens["ben"], [200, 200, 429]), (None, [200, 200, 429]), (TOKEN, [200] * 3)]:
            assert [await open_stream(stack, port, token) for _ in statuses] == statuses
    assert named(caplog) == ["ana", "ben", "guest at 127.0.0.1"]
    await until(lambda: not cast.server.api.holdings._held)
    assert (await ana.events(wait=1)).items


async def test_heavy_requests_queue_up_to_the_bound_and_are_refused_past_it(cast, gate, caplog):
    cast.operator.quotas = Quotas(heavy_requests=5)
    ana = await cast.principal("ana", **ALL)
    lists = [asyncio.create_task(ana.list("task")) for _ in range(5)]
    await until(lambda: heavy_requests(cast) == 5)
    for refused in (ana.count("task"), ana.observe("task/1", body=[0] * 10_000)):
        with pytest.raises(RateLimited, match="--max-heavy-requests"):
            await refused
    await ana.observe("task/1")
    gate.opened.set()
    await asyncio.gather(*lists)
    assert len((await ana.list("task")).items) == 1 and named(caplog) == ["ana"]


def test_a_warning_is_repeated_once_a_minute(caplog):
    now = [0]
    warnings = quotas.Warnings(lambda: now[0])
    with caplog.at_level(logging.WARNING):
        for now[0] in (0, 1, 59, 61, 62):
            warnings.give("Refused.", principal="ana")
    assert named(caplog) == ["ana", "ana"]


def test_each_quota_has_a_flag():
    assert vars(Quotas()).keys() <= {parameter.name for parameter in serve.params}


async def test_one_principal_cannot_use_up_the_descriptors_and_the_flags_take_effect(processes, database, local):
    ana, ben = [(await local.create_principal(name, **ALL, admin=["*"])).token for name in ("ana", "ben")]
    port = free_port()
    flags = ["--store", database, "--port", port, "--token", TOKEN, "--max-cursors", 1, "--scrub-later"]
    server = processes.spawn("sh", "-c", 'ulimit -n 256 && exec "$0" "$@"', SUBSTRATE, "serve", *flags)
    await until(lambda: "curl" in server.stdout or server.code is not None)
    async with AsyncExitStack() as stack:
        assert {await open_stream(stack, port, ana) for _ in range(270)} == {200, 429}
        for _ in range(200):
            await stack.enter_async_context(sent(port, ""))
        assert await open_stream(stack, port, ben) == 200
        store = await stack.enter_async_context(connect(f"http://127.0.0.1:{port}", token=ben))
        await store.save_cursor("first", 0)
        with pytest.raises(RateLimited):
            await store.save_cursor("second", 0)
        await store.observe("task/1")
        await store.erase("task/1")
    assert await local.engine.read(lambda sql: sql.all("SELECT entity FROM erasures WHERE scrubbed <> 1"))
    await server.terminate()
    warned = [line for line in map(json.loads, server.stderr.splitlines()) if line["level"] == "warning"]
    assert [line.get("principal") for line in warned] == ["ana", None, "ben"]
    assert "open files" in warned[0]["message"] and "Descriptors" in warned[1]["message"]


POST = f"POST /v1/observations HTTP/1.1\r\nauthorization: Bearer {TOKEN}\r\n"


@pytest.mark.parametrize(
    ("text", "statuses"),
    [
        ("", []),
        ("GET /healthz HTTP/1.1\r\nhost: ", [408]),
        (f"{POST}content-length: 9\r\n\r\n{{", [408]),
        (f"{POST}transfer-encoding: chunked\r\n\r\n1\r\n{{\r\n", [408]),
        ("POST /v1/observations HTTP/1.1\r\nsignature: x\r\ncontent-length: 9\r\n\r\n", [408]),
        ("GET /healthz HTTP/1.1\r\n\r\nGET /hea", [200, 408]),
    ],
)
async def test_a_request_that_stops_arriving_times_out(server, monkeypatch, text, statuses):
    monkeypatch.setattr(bodies, "SILENT_SECONDS", 0.05)
    if "\r\n\r\n" not in text or statuses[0] == 200:
        monkeypatch.setattr(protocol, "HEAD_SECONDS", 0.3)
    async with sent(server.port, text) as (reader, _):
        replies = (await reader.read()).split(b"HTTP/1.1 ")[1:]
    assert [int(reply[:3]) for reply in replies] == statuses
    assert not statuses or b'"code":"request_timeout"' in replies[-1]


async def test_a_body_that_trickles_times_out_though_it_is_never_silent(monkeypatch):
    monkeypatch.setattr(bodies, "SILENT_SECONDS", 0.1)

    async def trickle():
        await asyncio.sleep(0.01)
        return {"type": "http.request", "body": b" ", "more_body": True}

    with pytest.raises(bodies.RequestTimeout):
        await bodies.read({}, trickle, 1000)


async def test_mcp_refuses_a_page_from_an_origin_that_the_operator_has_not_named(database):
    access = Access(cors_origins=("https://app.example",), public_url="https://state.example/substrate")
    async with cast_for(database, access) as cast:

        async def status(**headers):
            ping = {"jsonrpc": "2.0", "id": 1, "method": "ping"}
            return (await cast.http.post("/mcp", json=ping, headers=cast.server.headers | MCP | headers)).status_code

        for origin in ("https://app.example", "https://state.example", cast.server.url):
            assert await status(Origin=origin) == 200
        for origin in ("https://other.example", "null", "https://app.example.other.example", "http://127.0.0.1:1"):
            assert await status(Origin=origin) == 403
        assert await status(Origin="http://rebound.example", Host="rebound.example") == 403
        assert await status() == 200
