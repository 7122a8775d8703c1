import json
from types import SimpleNamespace
from uuid import uuid4

import pytest

from harness import ToolError
from harness.agents.guard import PROTECTED_TYPES
from harness.testing import call
from harness.toolkit import memory_tools
from substrate import ExpectationFailed, Invalid, Unavailable
from tests.harness.support import bodies, scripted

TOOLS = memory_tools(read=["task", "plan"], write=["task"], notes="note", scope="customer")


async def use(store, tool, /, customer="acme", key=None, **given):
    chosen = next(each for each in TOOLS if each.name == tool)
    ctx = SimpleNamespace(run_id="r", context={"customer": customer}, idempotency_key=key or uuid4().hex, store=store)
    return await chosen(ctx=ctx, **chosen.validate(given))


async def test_a_note_reaches_the_tenants_later_runs_and_no_others(store):
    runs = scripted(store, TOOLS, call("save_note", name="terms", text="Pays in euros."), "Saved.")
    await runs.start("clerk", "Remember.", context={"customer": "acme"})
    for customer, sees in (("acme", True), ("acm", False)):
        runs = scripted(store, TOOLS, call("read_notes"), "Read.")
        run = await runs.start("clerk", "Recall.", id=customer, context={"customer": customer})
        assert run.status == "succeeded"
        assert ("Pays in euros." in json.dumps(await bodies(store, "tool_result", customer))) is sees


async def test_a_write_whose_reply_was_lost_is_repeated_without_writing_twice(store):
    async def lose_reply(*arguments, **options):
        await store.observe(*arguments, **options)
        raise Unavailable("The connection dropped.")

    write = {"key": "k", "type": "task", "id": "1", "fields": {"n": 1}, "if_version": 0}
    with pytest.raises(TimeoutError):
        await use(SimpleNamespace(observe=lose_reply), "write_entity", **write)
    assert await use(store, "write_entity", **write) == {"version": 1, "changed": ["n"]}
    with pytest.raises(ExpectationFailed):
        await use(store, "write_entity", **{**write, "key": "other"})
    assert (await store.get("task/acme/1")).version == 1


async def test_the_agent_is_told_of_fields_that_a_correction_pins(store):
    await store.observe("task/acme/1")
    await store.correct("task/acme/1", {"owner": "ana"})
    reply = await use(store, "write_entity", type="task", id="1", fields={"owner": "bot", "n": 1})
    assert (reply["changed"], reply["shadowed"]) == (["n"], ["owner"])
    read = await use(store, "read_entity", type="task", id="1")
    assert read == {"id": "1", "version": 3, "pinned": ["owner"], "fields": {"owner": "ana", "n": 1}}


async def test_nothing_outside_the_types_and_the_scope_is_reached(store):
    await store.observe("task/zeta/1", {"n": 1})
    for type in ("plan", "run", "task/zeta"):
        with pytest.raises(ToolError, match="Use one of: task"):
            await use(store, "write_entity", type=type, id="1", fields={"n": 2})
    with pytest.raises(Invalid):
        await use(store, "read_entity", type="task", id="../zeta/1")
    for customer in (None, "", "zeta/1", True, ["zeta"]):
        with pytest.raises(ToolError, match="context needs 'customer'"):
            await use(store, "list_entities", customer=customer, type="task")
    assert (await store.info()).position == 1


async def test_long_lists_and_entities_come_in_short_pages_that_lose_nothing(store):
    fields = {"text": "é" * 20_000}
    names = [f"task/{customer}/{n:02}" for customer in ("acme", "beta", "zeta") for n in range(25)]
    await store.write_all([{"entity": name, "fields": fields} for name in names])
    first = await use(store, "list_entities", type="task")
    second = await use(store, "list_entities", type="task", after=first["next"])
    assert [each["id"] for each in first["items"] + second["items"]] == [f"{n:02}" for n in range(25)]
    assert second["next"] is None and len(str(first)) < 12_000
    borrowed = await use(store, "list_entities", customer="zeta", type="task", after=first["next"])
    assert not any("/" in each["id"] for each in borrowed["items"])
    parts = [await use(store, "read_entity", type="task", id="00", offset=n) for n in (0, 8000, 16000)]
    assert [each["next_offset"] for each in parts] == [8000, 16000, None]
    assert json.loads("".join(each["part"] for each in parts)) == fields


async def test_without_a_scope_ids_are_the_stores_own(store):
    await store.write_all([{"entity": f"task/{n}", "fields": {"n": n}} for n in (1, 2)])
    _, listing = memory_tools(read=["Task"], prefix="shared_")
    reply = await listing(SimpleNamespace(context={}, store=store), "task", where={"n": {"$gt": 1}})
    assert listing.name == "shared_list_entities"
    assert reply == {"items": [{"id": "2", "version": 1, "fields": {"n": 2}}], "next": None}


def test_the_harnesss_own_types_cannot_be_listed():
    for name in [*PROTECTED_TYPES, "RUN", "_key", "*"]:
        for options in ({"read": [name]}, {"write": [name]}, {"notes": name}):
            with pytest.raises(Invalid):
                memory_tools(**options)
    with pytest.raises(Invalid, match="takes a list"):
        memory_tools(read="task")


async def test_agents_change_one_value_together_and_a_repeat_adds_nothing(store):
    for agent in ("qa", "legal", "legal"):
        change = {"merge": {"checks": {agent: "ok"}}, "increment": {"tries": 1}, "append": {"by": [agent]}}
        reply = await use(store, "write_entity", key=agent, type="task", id="1", **change)
    assert reply["fields"] == {"checks": {"qa": "ok", "legal": "ok"}, "tries": 2, "by": ["qa", "legal"]}
    with pytest.raises(ExpectationFailed):
        await use(store, "write_entity", type="task", id="1", increment={"tries": 1}, if_where={"tries": {"$lt": 2}})


async def test_an_agent_that_may_only_write_cannot_learn_a_value_by_changing_it(local):
    [write] = memory_tools(write=["task"])
    ctx = SimpleNamespace(run_id="r", context={}, idempotency_key="k", store=local)
    for probe in ({"increment": {"salary": 0.0001}}, {"fields": {"a": 1}, "if_where": {"salary": {"$gt": 5}}}):
        with pytest.raises(ToolError, match="may not read task"):
            await write(ctx=ctx, type="task", id="1", **probe)


async def test_counts_and_fields_cover_only_the_runs_own_scope(store):
    await store.write_all([{"entity": f"task/acme/{n}", "fields": {"meta": {"odd": n % 2}, "n": n}} for n in range(5)])
    await store.observe("task/zeta/1", {"meta": {"odd": 7}, "secret": 1})
    counted = await use(store, "list_entities", type="task", show="count", group_by=["meta.odd"], sum=["n"])
    assert sorted(counted["items"], key=lambda each: each["count"]) == [
        {"group": {"meta.odd": 1}, "count": 2, "sum": {"n": 4}},
        {"group": {"meta.odd": 0}, "count": 3, "sum": {"n": 6}},
    ]
    fields = await use(store, "list_entities", type="task", show="fields")
    assert fields == {"sampled": 5, "fields": 2, "examples": {"meta": '{"odd":0}', "n": "4"}}
    assert (await use(store, "list_entities", type="task", order="-n"))["items"][0]["id"] == "4"
