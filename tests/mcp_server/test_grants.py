"""Each MCP call, and each notification, is limited to what its own caller may do."""

import asyncio

import pytest
from mcp.shared.exceptions import MCPError

from substrate import connect
from tests.mcp_server.kit import over_http, refusal, use
from tests.support.waiting import take, until


@pytest.fixture
async def tokens(server):
    grants = {"ana": ["bug/acme/*", "thread"], "bo": ["thread"], "eve": ["bug/other/*", "thread"]}
    async with connect(server.url, token=server.token) as operator:
        return {id: (await operator.create_principal(id, read=on, write=on)).token for id, on in grants.items()}


async def test_participants_are_woken_and_an_outsider_learns_nothing(server, tokens):
    watched = ["substrate://thread/t", "substrate://bug/acme/1", "substrate://thread", "substrate://bug/other/1"]
    async with (
        over_http(server, tokens["ana"]) as ana,
        over_http(server, tokens["bo"], mode="legacy") as bo,
        over_http(server, tokens["eve"]) as eve,
        eve.listen(resource_subscriptions=watched) as overheard,
    ):
        waiting = asyncio.create_task(use(bo, "wait_for_changes", after=0, types=["thread"]))
        await use(ana, "observe", entity="bug/acme/1", fields={"title": "Secret"})
        await use(ana, "post_message", thread="thread/t", text="Secret", participants=["ana", "bo"])
        assert (await waiting)["items"][0]["writer"] == {"id": "ana", "tier": "token"}
        assert (await use(bo, "get_history", entity="thread/t"))["items"][0]["body"] == {"text": "Secret"}

        for entity in ("thread/t", "bug/acme/1"):
            await refusal(eve, "get_entity", entity=entity)
            await refusal(eve, "get_history", entity=entity)
            await refusal(eve, "observe", entity=entity, note="Hi")
            with pytest.raises(MCPError):
                await eve.read_resource(f"substrate://{entity}")
        assert (await use(eve, "list_entities"))["items"] == []
        assert (await use(eve, "search", query="secret"))["items"] == []
        assert (await use(eve, "wait_for_changes", after=0, seconds=0))["items"] == []
        await use(eve, "observe", entity="bug/other/1", note="Mine")
        assert (await take(aiter(overheard), 1))[0].uri == "substrate://bug/other/1"


async def test_revoking_a_principal_ends_its_stream(server, tokens):
    async with over_http(server, tokens["ana"]) as ana, connect(server.url, token=server.token) as operator:
        async with ana.listen(resource_subscriptions=["substrate://thread"]):
            await until(lambda: len(server.api.waits) == 1)
            await operator.revoke_principal("ana")
            await until(lambda: len(server.api.waits) == 0)
        with pytest.raises(MCPError):
            await ana.call_tool("list_entities", {})
