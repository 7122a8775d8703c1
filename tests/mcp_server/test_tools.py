"""The tools, through the SDK's client, on a file and on a store behind HTTP."""

import asyncio
import json

import pytest
from mcp import Client

from substrate.mcp.server import build
from substrate.mcp.tools import Caller
from tests.mcp_server.kit import refusal, use


def connected(store):
    return Client(build(Caller(store)))


async def test_the_definitions_are_small_and_only_readers_claim_to_read(local):
    async with connected(local) as client:
        tools = (await client.list_tools()).tools
    assert len(tools) == 12
    assert len(json.dumps([each.model_dump(by_alias=True, exclude_none=True) for each in tools])) < 10_000
    writers = {each.name: each.annotations for each in tools if not each.annotations.read_only_hint}
    assert writers.keys() == {"observe", "link", "delete_entity", "post_message"}
    assert not any(hints.idempotent_hint for hints in writers.values())


async def test_a_write_is_conditional_and_happens_once(store):
    async with connected(store) as client:
        await use(client, "observe", entity="task/1", fields={"title": "null"}, if_version=0)
        claim = {"entity": "task/1", "fields": {"owner": "a"}, "if_fields": {"owner": None}}
        first = await use(client, "observe", **claim, idempotency_key="k")
        assert await use(client, "observe", **claim, idempotency_key="k") == {**first, "replayed": True}
        assert (await refusal(client, "observe", **claim)).startswith("expectation_failed: ")
        assert (await refusal(client, "delete_entity", entity="task/1", if_version=1)).startswith("expectation_failed")
        found = await use(client, "get_entity", entity="task/1", offset=None)
    assert found == {"entity": "task/1", "version": 2, "fields": {"title": "null", "owner": "a"}}


async def test_entities_are_found_linked_hidden_and_shown_again(store):
    await store.write_all([{"entity": f"bug/{n}", "fields": {"n": n, "title": f"Café {n}"}} for n in range(3)])
    async with connected(store) as client:
        query = {"type": "bug", "where": {"n": {"$gt": 0}}, "order": "-n", "limit": 1}
        first = await use(client, "list_entities", **query)
        second = await use(client, "list_entities", **query, after=first["next"])
        assert [each["entity"] for each in first["items"] + second["items"]] == ["bug/2", "bug/1"]
        assert len((await use(client, "search", query="cafe"))["items"]) == 3

        await use(client, "link", entity="bug/1", relation="repeats", to="bug/2")
        assert (await use(client, "get_links", entity="bug/2"))["items"][0]["relation"] == "repeats"
        await use(client, "link", entity="bug/1", relation="repeats", to="bug/2", remove=True)
        assert (await use(client, "get_links", entity="bug/2"))["items"] == []

        await use(client, "delete_entity", entity="bug/0")
        assert (await refusal(client, "get_entity", entity="bug/0")).startswith("gone: ")
        assert (await use(client, "delete_entity", entity="bug/0", undo=True))["version"] == 3


async def test_replies_are_bounded_and_long_values_can_be_read_whole(local):
    value = {"text": "Grüße " * 5000}
    await local.write_all([{"entity": f"doc/{n}", "fields": value, "body": value} for n in range(30)])

    async def whole(tool, pick, **arguments):
        text, offset = "", 0
        while offset is not None:
            item = pick(await use(client, tool, offset=offset, **arguments))
            text, offset = text + item["part"], item["next_offset"]
        return json.loads(text)

    async with connected(local) as client:
        for tool, arguments in [("list_entities", {"limit": 50}), ("wait_for_changes", {"after": 0})]:
            assert 1000 < len((await client.call_tool(tool, arguments)).content[0].text) < 16_000
        assert await whole("get_entity", dict, entity="doc/1") == {"fields": value}
        assert (await whole("get_history", lambda page: page["items"][0], entity="doc/1", limit=1))["body"] == value


async def test_waiting_misses_nothing_after_its_cursor(store, local):
    async with connected(store) as client:
        start = await use(client, "wait_for_changes", seconds=0)
        assert start["items"] == []
        waiting = asyncio.create_task(use(client, "wait_for_changes", after=start["next"], types=["task"]))
        await local.observe("bug/1")
        await local.observe("task/1", {"n": 1})
        woken = await waiting
        await local.observe("task/1", {"n": 2})
        later = await use(client, "wait_for_changes", after=woken["next"], entity="task/1")
    assert [each["fields"] for each in woken["items"] + later["items"]] == [{"n": 1}, {"n": 2}]


async def test_a_thread_is_started_once_and_replies_name_their_message(store):
    async with connected(store) as client:
        assert (await refusal(client, "post_message", thread="thread/t", text="Hi")).startswith("not_found")
        first = await use(client, "post_message", thread="thread/t", text="Hi", participants=["a", "b"])
        await refusal(client, "post_message", thread="thread/t", text="Mine", participants=["c"])
        await use(client, "post_message", thread="thread/t", text="Yes", reply_to=first["id"])
        (answer,) = (await use(client, "get_history", entity="thread/t", after=1))["items"]
    assert (answer["body"], answer["caused_by"]) == ({"text": "Yes"}, first["id"])


@pytest.mark.parametrize(
    ("tool", "arguments", "said"),
    [
        ("observe", {"entity": "task/1", "fields": {"a": 1}, "if_verison": 1}, "Unknown key 'if_verison'"),
        ("observe", {"entity": "task/1"}, "nothing to write"),
        ("observe", {"entity": "task/1", "fields": "a=1"}, "fields"),
        ("get_entity", {"entity": "42"}, "type/id"),
        ("get_entity", {}, "'entity' is missing"),
        ("get_history", {"entity": "task/1", "offset": 5}, "limit 1"),
        ("post_message", {"thread": "task/1", "text": "Hi"}, "not a thread"),
        ("wait_for_changes", {"after": 99}, "cursor_ahead"),
    ],
)
async def test_a_mistake_is_explained_and_writes_nothing(local, tool, arguments, said):
    async with connected(local) as client:
        assert said in await refusal(client, tool, **arguments)
    assert (await local.info()).position == 0
