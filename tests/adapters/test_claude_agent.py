import asyncio
import sys
from contextlib import AsyncExitStack
from uuid import uuid4

import claude_agent_sdk as sdk
import pytest
from claude_agent_sdk.testing import run_session_store_conformance

from consumers import claude_agent
from consumers.claude_agent import SubstrateSessionStore
from consumers.sessions import session_log
from substrate import Gone, Invalid, StoreLimits, TooLarge, connect, connect_sync
from tests.support.processes import ROOT, TOKEN
from tests.support.serving import serving

KEY = {"project_key": "shop", "session_id": "s1"}
SUB = {**KEY, "subpath": "subagents/agent-1"}
ENTITY = "claude_session/shop/s1"


def entries(*uuids):
    return [{"type": "user", "uuid": uuid} for uuid in uuids]


@pytest.mark.parametrize("kind", ["file", "blocking", "http", "postgres"])
async def test_all_14_contracts_of_the_sdk_hold_and_none_is_skipped(kind, tmp_path, request):
    cluster = request.getfixturevalue("postgres_server") if kind == "postgres" else None
    made, called = [], set()

    class Watched(SubstrateSessionStore):
        def __getattribute__(self, name):
            method = super().__getattribute__(name)
            if name.startswith("_"):
                return method
            return lambda *args: called.add(name) or method(*args)

    async with AsyncExitStack() as stack:

        async def make():
            await stack.aclose()
            address = cluster.create() if cluster else str(tmp_path / f"{len(made)}.db")
            made.append(address)
            if kind == "blocking":
                return Watched(stack.enter_context(connect_sync(address)))
            if kind == "http":
                server = await stack.enter_async_context(serving(address))
                return Watched(await stack.enter_async_context(connect(server.url, token=TOKEN)))
            return Watched(await stack.enter_async_context(connect(address)))

        await run_session_store_conformance(make)
    if cluster:
        cluster.drop_all()
    assert len(made) - 1 == 14  # the suite makes a store to probe, then one for each contract that it runs
    assert called == {"append", "load", "list_sessions", "list_session_summaries", "delete", "list_subkeys"}


async def test_a_uuid_lands_once_and_entries_without_one_always_land(store):
    one, other = SubstrateSessionStore(store), SubstrateSessionStore(store)
    tag = {"type": "tag", "tag": "x"}
    await one.append(KEY, [*entries("a", "b", "a"), tag])
    await other.append(KEY, [{"type": "user", "uuid": "b", "late": True}, *entries("c"), tag])
    await one.append(KEY, entries("c", "a"))
    await one.append(SUB, entries("a"))
    assert await one.load(KEY) == [*entries("a", "b"), tag, *entries("c"), tag]
    assert await one.load(SUB) == entries("a")
    assert (await store.get(ENTITY)).version == 2


WRITER = """
import asyncio, sys
from consumers.claude_agent import SubstrateSessionStore
from substrate import connect

async def main(address, name):
    async with connect(address, writer=name) as store:
        sessions = SubstrateSessionStore(store)
        print("ready", flush=True)
        input()
        for n in range(30):
            batch = [{"type": "user", "uuid": uuid} for uuid in (f"shared-{n}", f"{name}-{n}", f"{name}-{n}-too")]
            await sessions.append({"project_key": "shop", "session_id": "s1"}, batch)

asyncio.run(main(*sys.argv[1:]))
"""


async def test_racing_processes_lose_nothing_repeat_nothing_and_split_no_batch(database, local):
    pipes = {"stdin": asyncio.subprocess.PIPE, "stdout": asyncio.subprocess.PIPE, "cwd": ROOT}
    writers = [await asyncio.create_subprocess_exec(sys.executable, "-c", WRITER, database, n, **pipes) for n in "xyz"]
    ready = [await writer.stdout.readline() for writer in writers]
    await asyncio.gather(*(writer.communicate(b"\n") for writer in writers))
    assert ready == [b"ready\n"] * 3
    assert [writer.returncode for writer in writers] == [0] * 3
    uuids = [entry["uuid"] for entry in await SubstrateSessionStore(local).load(KEY)]
    assert len(uuids) == len(set(uuids)) == (await local.get(ENTITY)).fields["entries"] == 30 + 3 * 60
    for name in ("shared", *"xyz"):
        assert [u for u in uuids if u.startswith(name) and "too" not in u] == [f"{name}-{n}" for n in range(30)]
    assert all(uuids[at - 1] + "-too" == uuid for at, uuid in enumerate(uuids) if uuid.endswith("too"))


async def test_a_writer_that_is_overtaken_looks_again(local, monkeypatch):
    write = local.write

    async def overtaken(mine):
        monkeypatch.undo()
        await write({**mine, "body": entries("a"), "fields": {**mine["fields"], "entries": 1}})
        return await write(mine)

    monkeypatch.setattr(local, "write", overtaken)
    await SubstrateSessionStore(local).append(KEY, entries("a", "b"))
    assert await SubstrateSessionStore(local).load(KEY) == entries("a", "b")


async def test_concurrent_appends_keep_the_order_of_the_calls(store):
    sessions, uuids = SubstrateSessionStore(store), [str(n) for n in range(20)]
    await asyncio.gather(*(sessions.append(KEY, entries(uuid)) for uuid in uuids))
    assert await sessions.load(KEY) == entries(*uuids)


async def test_a_deleted_id_and_its_uuids_can_be_used_again_and_the_history_stays(store):
    one, other = SubstrateSessionStore(store), SubstrateSessionStore(store)
    old = [{"type": "user", "uuid": "a", "customTitle": "old"}]
    await one.append(KEY, old)
    await one.append(SUB, old)
    await other.delete(KEY)
    await one.append(KEY, entries("a"))
    assert await other.load(KEY) == entries("a")
    assert await other.list_subkeys(KEY) == []
    assert "custom_title" not in (await other.list_session_summaries("shop"))[0]["data"]
    history = [(each.kind, each.body) for each in (await store.history(ENTITY)).items]
    assert history == [("appended", old), ("cleared", None), ("appended", entries("a"))]
    assert [event.data.kind for event in (await store.events(entity=ENTITY)).items] == [kind for kind, _ in history]


async def test_any_text_is_a_key_of_its_own(store):
    sessions = SubstrateSessionStore(store)
    odd = ["a", "A", "a/b", "a-b", "a_", "", ".", "..", "*", "%", "\0\n", "日本", "\ud83d", "x" * 999, "x" * 1000]
    for text in odd:
        key = {"project_key": text, "session_id": text}
        await sessions.append(key, entries(f"main{text}"))
        await sessions.append({**key, "subpath": text or "/"}, entries("sub"))
    for text in odd:
        key = {"project_key": text, "session_id": text}
        assert await sessions.load(key) == entries(f"main{text}")
        assert [each["session_id"] for each in await sessions.list_sessions(text)] == [text]
        assert await sessions.list_subkeys(key) == [text or "/"]


@pytest.mark.parametrize("title", ["cut \ud83d", "long" * 100_000], ids=["half an emoji", "past the snapshot limit"])
async def test_a_title_that_no_snapshot_could_hold_is_kept(local, title):
    sessions, batch = SubstrateSessionStore(local), [{"type": "custom-title", "customTitle": title}, *entries("a")]
    for entry in batch:
        await sessions.append(KEY, [entry])
    assert await sessions.load(KEY) == batch
    assert (await sessions.list_session_summaries("shop"))[0]["data"]["custom_title"] == title


async def test_reads_go_past_one_page_and_past_what_is_remembered(local, monkeypatch):
    monkeypatch.setattr(session_log, "PAGE", 2)
    monkeypatch.setattr(claude_agent, "PAGE", 2)
    monkeypatch.setattr(claude_agent, "_REMEMBERED", 1)
    sessions = SubstrateSessionStore(local)
    for name in "abcde":
        await sessions.append(KEY, entries("a", name))
        await sessions.append({**KEY, "subpath": name}, entries(name))
    assert await sessions.load(KEY) == entries(*"abcde")
    assert await sessions.list_subkeys(KEY) == list("abcde")
    await sessions.delete(KEY)
    assert await sessions.list_subkeys(KEY) == []


async def test_a_refused_batch_leaves_nothing_and_can_be_sent_again(database):
    async with connect(database, limits=StoreLimits(request_bytes=4096)) as store:
        sessions = SubstrateSessionStore(store)
        for bad, error in [({"text": "x" * 5000}, TooLarge), ({"when": object()}, Invalid), ("text", Invalid)]:
            with pytest.raises(error):
                await sessions.append(KEY, [*entries("a"), bad])
        assert await sessions.load(KEY) is None
        await sessions.append(KEY, entries("a"))
        assert await sessions.load(KEY) == entries("a")


async def test_a_hidden_entity_does_not_pass_for_an_empty_session(local):
    await SubstrateSessionStore(local).append(KEY, entries("a"))
    await local.delete(ENTITY)
    with pytest.raises(Gone):
        await SubstrateSessionStore(local).load(KEY)


async def test_the_sdks_own_functions_list_rename_fork_and_delete(local, tmp_path):
    sessions, session_id, where = SubstrateSessionStore(local), str(uuid4()), {"directory": str(tmp_path)}
    said = {"type": "user", "uuid": str(uuid4()), "sessionId": session_id, "message": {"role": "user", "content": "Hi"}}
    await sessions.append({"project_key": sdk.project_key_for_directory(tmp_path), "session_id": session_id}, [said])
    await sdk.rename_session_via_store(sessions, session_id, "Greeting", **where)
    (listed,) = await sdk.list_sessions_from_store(sessions, **where)
    assert (listed.summary, listed.first_prompt) == ("Greeting", "Hi")
    fork = await sdk.fork_session_via_store(sessions, session_id, **where)
    await sdk.delete_session_via_store(sessions, session_id, **where)
    assert [each.session_id for each in await sdk.list_sessions_from_store(sessions, **where)] == [fork.session_id]
    (message,) = await sdk.get_session_messages_from_store(sessions, fork.session_id, **where)
    assert message.message == said["message"]
