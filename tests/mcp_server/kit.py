import json
from contextlib import asynccontextmanager

import httpx2
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

from tests.support.processes import SUBSTRATE


@asynccontextmanager
async def over_http(server, token=None, headers=None, **options):
    headers = {"Authorization": f"Bearer {token or server.token}", **(headers or {})}
    async with (
        httpx2.AsyncClient(headers=headers, timeout=60, verify=False) as http,
        Client(streamable_http_client(f"{server.url}/mcp", http_client=http), **options) as client,
    ):
        yield client


def over_stdio(*arguments, env=None, **options):
    return Client(StdioServerParameters(command=SUBSTRATE, args=["mcp", *arguments], env=env), **options)


async def use(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    assert not result.is_error, result.content[0].text
    return json.loads(result.content[0].text)


async def refusal(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    assert result.is_error, result.content[0].text
    return result.content[0].text
