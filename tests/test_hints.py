"""Wrong guesses that the store would take literally are refused or remarked on, for people and for models."""

import pytest

from substrate import Invalid
from tests.harness.test_toolkit_memory import use as use_memory
from tests.mcp_server.kit import refusal, use
from tests.mcp_server.test_tools import connected

TASK = {"title": "Fix it", "hours": 2, "tags": ["ui"], "meta": {"area": "web"}, "example.com": 1}


async def test_a_model_is_told_why_a_mistaken_question_found_nothing(store):
    await store.observe("task/1", TASK)
    mistakes = [
        ({"type": "tasks"}, "no entity of the type tasks"),
        ({"where": {"meta.aera": "web"}}, "No task has the field 'meta.aera'"),
        ({"where": {"updated_at": {"$gt": "2026"}}}, "$updated"),
        ({"where": {"tags": "ui"}}, "Match an item with $contains"),
        ({"where": {"title": {"$contains": "Fix"}}}, "only for an item of a list"),
        ({"where": {"hours": {"gt": 1}}}, "begins with $"),
        ({"where": {"hours": "2"}}, "compared with text"),
    ]
    async with connected(store) as client:
        for tool in ("list_entities", "count_entities"):
            for asked, hint in mistakes:
                assert hint in (await use(client, tool, **{"type": "task", **asked}))["note"]
            assert "note" not in await use(client, tool, type="task", where={"hours": {"$gt": 5}})
        assert "by itself" in (await use(client, "count_entities", type="task", group_by=["title,hours"]))["note"]
        assert "only numbers" in (await use(client, "count_entities", type="task", sum=["title"]))["note"]


async def test_a_path_is_not_taken_for_a_new_field_and_an_operator_in_fields_is_remarked_on(store):
    await store.observe("task/1", TASK)
    async with connected(store) as client:
        for entity in ("task/1", "task/new"):
            assert '{"meta":{"area":' in await refusal(client, "observe", entity=entity, merge={"meta.area": "api"})
        assert (await store.get("task/1")).fields == TASK
        counted = await use(client, "observe", entity="task/1", increment={"example.com": 1})
        assert counted["fields"] == {"example.com": 2}
        assert "increment" in (await use(client, "observe", entity="task/1", fields={"n": {"$inc": 1}}))["note"]
    assert (await store.get("task/1")).fields["n"] == {"$inc": 1}


async def test_the_memory_tools_hint_only_from_the_runs_own_scope(local):
    await local.write_all([{"entity": "task/acme/1", "fields": TASK}, {"entity": "task/zeta/1", "fields": {"pay": 1}}])
    for asked in ({"where": {"pay": "x"}}, {"group_by": ["pay"]}):
        assert (await use_memory(local, "list_entities", type="task", **asked))[
            "note"
        ] == "No task has the field 'pay'."
    with pytest.raises(Invalid, match="take no paths"):
        await use_memory(local, "write_entity", type="task", id="1", increment={"meta.n": 1})
    assert "plain data" in (await use_memory(local, "write_entity", type="task", id="1", fields={"$set": {}}))["note"]
