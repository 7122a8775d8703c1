"""Real processes and sockets, with the current protocol and the handshake ones."""

import asyncio
import json
import subprocess
import sys

import httpx
import pytest
from mcp.shared.exceptions import MCPError

from tests.mcp_server.kit import over_http, over_stdio, use
from tests.support.processes import SUBSTRATE
from tests.support.waiting import take, until

ACCEPT = {"Accept": "application/json, text/event-stream"}


def request(method, **params):
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


def hello(version):
    return request("initialize", protocolVersion=version, capabilities={}, clientInfo={"name": "t", "version": "1"})


async def test_stdio_on_a_file_signals_the_server_and_hears_other_processes(database, server, local):
    uri = "substrate://task/caf%C3%A9/1"
    async with over_stdio("--store", database, "--writer", "claude") as client:
        await use(client, "observe", entity="task/1", fields={"n": 1})
        (event,) = await take(server.store.follow(after=0), 1)
        assert (event.entity, event.writer.id) == ("task/1", "claude")

        async with client.listen(resource_subscriptions=[uri, "substrate://bug"]) as changes:
            for entity in ("task/other", "task/café/1", "bug/7"):
                await local.observe(entity, {"n": 2})
            assert [each.uri for each in await take(aiter(changes), 2)] == [uri, "substrate://bug"]
        assert json.loads((await client.read_resource(uri)).contents[0].text)["fields"] == {"n": 2}


@pytest.mark.filterwarnings("ignore:.*subscribe")
async def test_stdio_on_a_server_notifies_a_handshake_client(server, local):
    heard = []

    async def hear(message):
        heard.append(message.params.uri)

    env = {"SUBSTRATE_STORE": server.url, "SUBSTRATE_TOKEN": server.token}
    async with over_stdio(env=env, mode="legacy", message_handler=hear) as client:
        assert client.server_capabilities.resources.subscribe
        await client.subscribe_resource("substrate://task/1")
        await client.subscribe_resource("substrate://task/2")
        await client.unsubscribe_resource("substrate://task/1")
        await local.observe("task/1")
        await use(client, "observe", entity="task/2", fields={"n": 1})
        assert await until(lambda: heard) == ["substrate://task/2"]


async def test_stdio_stops_at_sigterm_while_its_input_is_open(database):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([SUBSTRATE, "mcp", "--store", database], text=True, **pipes) as process:
        print(json.dumps(hello("2024-11-05")), file=process.stdin, flush=True)
        assert json.loads(process.stdout.readline())["result"]["protocolVersion"] == "2024-11-05"
        process.terminate()
        assert (process.wait(30), process.stderr.read()) == (0, "")


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_http_serves_both_eras_under_any_host_name(server, mode):
    async with over_http(server, headers={"Host": "state.example"}, mode=mode) as client:
        assert (client.protocol_version < "2026") == (mode == "legacy")
        await use(client, "observe", entity="task/1", fields={"n": 2**70})
        (item,) = (await use(client, "get_history", entity="task/1"))["items"]
        with pytest.raises(MCPError, match="not a resource"):
            await client.read_resource("file:///a")
    assert (item["writer"], item["fields"]) == ({"id": "operator", "tier": "token"}, {"n": 2**70})


async def test_http_refuses_bad_requests_and_forgets_a_client_that_leaves(server):
    async with httpx.AsyncClient(base_url=server.url, headers=ACCEPT, verify=False) as http:
        for headers in ({}, {"Authorization": "Bearer wrong"}):
            assert (await http.post("/mcp", json=hello("2025-03-26"), headers=headers)).status_code == 401
        http.headers.update(server.headers)
        assert (await http.get("/mcp")).status_code == 405
        for junk in (b"{", b"[]", b"null"):
            reply = await http.post("/mcp", content=junk, headers={"Content-Type": "application/json"})
            assert reply.status_code == 400
        wait = request("tools/call", name="wait_for_changes", arguments={"seconds": 50})
        async with http.stream("POST", "/mcp", json=wait):
            await until(lambda: len(server.api.waits) == 1)
        await until(lambda: len(server.api.waits) == 0, 30)


async def test_a_stopping_server_ends_waits_and_streams_in_good_order(processes, database, local):
    server = await processes.serve(database)
    async with over_http(server) as client, client.listen(resource_subscriptions=["substrate://task/1"]) as changes:
        await client.list_tools()
        waiting = asyncio.create_task(use(client, "wait_for_changes", after=0, types=["bug"], seconds=50))
        await local.observe("task/1")
        await take(aiter(changes), 1)
        await use(client, "get_entity", entity="task/1")
        assert (await server.process.terminate()).code == 0
        assert (await waiting)["items"] == []
        assert [each async for each in changes] == []
    lines = [json.loads(line) for line in server.process.stderr.splitlines() if line.startswith("{")]
    assert lines and all(line["logger"].startswith("substrate") for line in lines)


def test_serving_does_not_load_the_sdk():
    check = "import sys, substrate.http.server, substrate.cli.mcp; sys.exit('mcp' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
