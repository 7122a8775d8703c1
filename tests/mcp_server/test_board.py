"""Several agents on one board of tasks, each with its own connection to a server."""

import asyncio

from substrate import connect
from tests.mcp_server.kit import over_http, refusal, use
from tests.mcp_server.test_tools import connected

AGENTS = ("qa", "legal", "design")


async def test_three_agents_change_one_map_and_nothing_is_lost(server, local):
    await local.write_all([{"entity": f"task/{n}", "fields": {"status": "open"}} for n in range(8)])

    async def work(agent):
        async with connect(server.url, token=server.token) as operator:
            token = (await operator.create_principal(agent, read=["task"], write=["task"])).token
        async with over_http(server, token) as client:
            for n in range(8):
                change = {"merge": {"checks": {agent: "ok"}}, "increment": {"tries": 1}, "append": {"by": [agent]}}
                await use(client, "observe", entity=f"task/{n}", **change, if_where={"status": "open"})

    await asyncio.gather(*map(work, AGENTS))
    for task in (await local.list("task")).items:
        assert task.fields["checks"] == dict.fromkeys(AGENTS, "ok")
        assert (task.fields["tries"], sorted(task.fields["by"])) == (3, sorted(AGENTS))


async def test_a_change_in_place_tells_the_new_value_and_happens_once(store):
    async with connected(store) as client:
        change = {"entity": "task/1", "increment": {"tries": 2}, "if_where": {"tries": {"$exists": False}}}
        first = await use(client, "observe", **change, idempotency_key="k")
        assert first["fields"] == {"tries": 2}
        assert await use(client, "observe", **change, idempotency_key="k") == {**first, "replayed": True}
        assert (await refusal(client, "observe", **change)).startswith("expectation_failed: ")
        assert "tries" in await refusal(client, "observe", entity="task/1", append={"tries": [1]})
        await use(client, "observe", entity="task/1", merge={"tries": None, "checks": {"qa": None}})
    assert (await store.get("task/1")).fields == {"checks": {}}


async def test_how_many_are_open_by_owner_is_one_call(store):
    tasks = [{"status": "done" if n % 4 == 0 else "open", "owner": f"agent-{n % 150}", "hours": 2} for n in range(900)]
    await store.write_all([{"entity": f"task/{n}", "fields": fields} for n, fields in enumerate(tasks)])
    async with connected(store) as client:
        asked = {"type": "task", "where": {"status": "open"}}
        found = await use(client, "count_entities", **asked, group_by=["owner"], sum=["hours"])
        assert (len(found["items"]), found["next"]) == (150, None)
        assert {"group": {"owner": "agent-1"}, "count": 6, "sum": {"hours": 12}} in found["items"]
        assert (await use(client, "count_entities", **asked))["items"] == [{"count": 675}]
        assert "$regex" in await refusal(client, "count_entities", type="task", where={"owner": {"$regex": "a"}})


async def test_an_agent_learns_the_types_and_their_fields(store):
    await store.write_all([{"entity": "task/1", "fields": {"hours": 2}}, {"entity": "bug/1"}])
    async with connected(store) as client:
        assert (await use(client, "describe_types"))["items"] == [{"type": t, "count": 1} for t in ("bug", "task")]
        [task] = (await use(client, "describe_types", type="task"))["items"]
    assert task["fields"] == {"hours": {"kinds": ["number"], "count": 1}}
