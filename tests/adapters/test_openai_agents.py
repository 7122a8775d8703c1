import asyncio
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from agents import Agent, RunConfig, Runner, Session, function_tool, set_tracing_disabled
from agents.testing import ScriptedModel, assistant_message, function_call

from consumers.openai_agents import SubstrateSession
from substrate import Invalid, Unavailable, connect, connect_sync
from substrate.client import link
from tests.http.conftest import proxy  # noqa: F401

OFFLINE = RunConfig(tracing_disabled=True)


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    """Tracing is off, and a look-up of any other host is refused and fails the test."""
    set_tracing_disabled(True)
    resolve, others = socket.getaddrinfo, []

    def loopback_only(host, *args, **options):
        if host not in ("127.0.0.1", b"127.0.0.1", "localhost"):
            others.append(host)
            raise OSError("This test stays on loopback.")
        return resolve(host, *args, **options)

    monkeypatch.setattr(socket, "getaddrinfo", loopback_only)
    yield
    assert others == []


@function_tool
def stock(product: str) -> str:
    return f"7 {product}"


def clerk(*steps):
    return Agent(name="Clerk", model=ScriptedModel(steps), tools=[stock])


def said(*texts):
    return [{"role": "user", "content": text} for text in texts]


async def test_the_runner_remembers_tool_turns_and_each_is_signalled_and_readable(store):
    agent = clerk(
        [function_call("stock", {"product": "pens"}, call_id="c1")],
        [assistant_message("Seven.", item_id="m1")],
        [assistant_message("Still seven.", item_id="m2")],
    )
    first = await Runner.run(agent, "Pens?", session=SubstrateSession(store, "ada"), run_config=OFFLINE)
    second = Runner.run_streamed(agent, "And now?", session=SubstrateSession(store, "ada"), run_config=OFFLINE)
    assert [event async for event in second.stream_events()]
    assert second.final_output == "Still seven."
    assert agent.model.last_call.input == [*first.to_input_list(), *said("And now?")]

    items = await SubstrateSession(store, "ada").get_items()
    kinds = [item.get("role") or item["type"] for item in items]
    assert kinds == ["user", "function_call", "function_call_output", "assistant", "user", "assistant"]
    assert items[2]["output"] == "7 pens"
    history = (await store.history("openai_session/ada")).items
    assert [item for each in history for item in each.body] == items
    assert [event.id for event in (await store.events(types=["openai_session"])).items] == [o.id for o in history]


def test_the_blocking_runner_goes_on_after_the_store_is_reopened(database):
    agent = clerk([assistant_message("Hello.", item_id="m1")], [assistant_message("Ada.", item_id="m2")])

    def ask(text):
        with connect_sync(database) as store:
            return Runner.run_sync(agent, text, session=SubstrateSession(store, "ada"), run_config=OFFLINE)

    with ThreadPoolExecutor(1) as thread:  # run_sync leaves an event loop set on its thread
        first, _ = thread.map(ask, ["I am Ada.", "Who am I?"])
    assert agent.model.last_call.input == [*first.to_input_list(), *said("Who am I?")]


async def test_a_limit_gives_the_latest_items(local):
    session = SubstrateSession(local, "ada", session_settings={"limit": 2})
    assert isinstance(session, Session)
    await session.add_items(said("a", "b", "c"))
    found = [await session.get_items(limit) for limit in (None, 1, 9, 0, -1)]
    assert found == [said("b", "c"), said("c"), said("a", "b", "c"), [], []]


async def test_pop_and_clear_leave_the_id_usable_and_the_history_whole(store):
    session = SubstrateSession(store, "ada")
    assert await session.pop_item() is None
    await session.add_items([])
    await session.add_items(said("a", "b"))
    assert [await session.pop_item()] == said("b")
    await session.add_items(said("c"))
    assert await session.get_items() == said("a", "c")
    for text in "de":
        await session.clear_session()
        assert (await session.get_items(), await session.pop_item()) == ([], None)
        await session.add_items(said(text))
        assert await SubstrateSession(store, "ada").get_items() == said(text)
    history = (await store.history("openai_session/ada")).items
    assert [each.kind for each in history] == ["appended", "popped", "appended", *["cleared", "appended"] * 2]
    assert history[0].body == said("a", "b")


async def test_racing_writers_split_no_batch_and_pop_each_item_once(database, local):
    async def work(session, name):
        for n in range(5):
            await session.add_items(said(f"{name}{n}", f"{name}{n}!"))

    async def drain(session):
        return [(await session.pop_item())["content"] for _ in range(10)]

    async with connect(database, writer="second") as second:
        with connect_sync(database, writer="third") as third:
            sessions = [SubstrateSession(store, "ada") for store in (local, second, third)]
            await asyncio.gather(*map(work, sessions, "xyz"))
            texts = [item["content"] for item in await sessions[0].get_items()]
            popped = await asyncio.gather(*map(drain, sessions))
    assert sorted(texts[::2]) == [f"{name}{n}" for name in "xyz" for n in range(5)]
    assert texts[1::2] == [f"{text}!" for text in texts[::2]]
    assert sorted(text for each in popped for text in each) == sorted(texts)
    assert await sessions[0].get_items() == []


async def test_any_text_is_a_session_id_of_its_own_and_comes_back_as_an_item(store):
    odd = ["a", "A", "a/b", "a-b", "a@b.example", "", "..", "*", "\0", "日本", "\ud83d", "x" * 999, "x" * 1000]
    for text in odd:
        await SubstrateSession(store, text).add_items(said(text))
    assert [await SubstrateSession(store, text).get_items() for text in odd] == [said(text) for text in odd]


async def test_bad_input_names_the_remedy_and_saves_nothing(local):
    with pytest.raises(Invalid, match="connect_sync"):
        SubstrateSession("substrate.db", "ada")
    with pytest.raises(Invalid, match="must be text"):
        SubstrateSession(local, 42)
    with pytest.raises(Invalid, match="not JSON"):
        await SubstrateSession(local, "ada").add_items(said("fine", b"bytes"))
    assert await SubstrateSession(local, "ada").get_items() == []


async def unanswered(store, change, *, saved=True):
    """Await a change whose write gets no reply."""
    write_all = type(store).write_all

    async def lose(self, writes):
        if saved:
            await write_all(self, writes)
        raise Unavailable("The write may have been saved.")

    with pytest.MonkeyPatch.context() as patch, pytest.raises(Unavailable):
        patch.setattr(type(store), "write_all", lose)
        await change


async def test_items_added_again_after_a_proxy_lost_the_reply_are_stored_once(server, proxy, monkeypatch):  # noqa: F811
    monkeypatch.setattr(link, "RETRY_SECONDS", 0)
    async with connect(proxy.url, token=server.token) as store:
        for _ in range(2):
            proxy.drop_next_reply()
            with pytest.raises(Unavailable):
                await SubstrateSession(store, "ada").add_items(said("a", "b"))
        await SubstrateSession(server.store, "ada").add_items(said("c"))
        await SubstrateSession(store, "ada").add_items(said("a", "b"))
        assert await SubstrateSession(store, "ada").get_items() == said("a", "b", "c")


@pytest.mark.parametrize("saved", [True, False])
async def test_an_add_or_a_pop_in_doubt_happens_once_and_the_next_one_is_new(store, saved):
    session = SubstrateSession(store, "ada")
    await unanswered(store, session.add_items(said("a", "b")), saved=saved)
    for _ in range(2):
        await session.add_items(said("a", "b"))
    assert await session.get_items() == said("a", "b", "a", "b")

    await unanswered(store, session.pop_item(), saved=saved)
    assert [await session.pop_item(), await session.pop_item()] == said("b", "a")
    assert await session.get_items() == said("a", "b")


async def test_a_pop_that_was_never_saved_takes_what_is_latest_by_then(local):
    session = SubstrateSession(local, "ada")
    await session.add_items(said("a"))
    await unanswered(local, session.pop_item(), saved=False)
    await session.add_items(said("b"))
    assert ([await session.pop_item()], await session.get_items()) == (said("b"), said("a"))


@pytest.mark.parametrize("since", ["add", "pop", "clear", "read"])
async def test_the_same_words_said_later_are_not_taken_for_a_retry(database, local, since):
    session = SubstrateSession(local, "ada")
    await unanswered(local, session.add_items(said("yes")))
    async with connect(database) as elsewhere:
        other = SubstrateSession(elsewhere, "ada")
        if since == "read":
            await other.add_items(said("more"))
        steps = {"add": lambda: session.add_items(said("more")), "pop": session.pop_item, "read": session.get_items}
        await steps.get(since, session.clear_session)()
        before = await other.get_items()
        await session.add_items(said("yes"))
        assert await other.get_items() == [*before, *said("yes")]


async def test_a_question_asked_again_after_its_save_was_in_doubt_is_stored_once(local):
    agent = clerk([assistant_message("Hello.", item_id="m1")])

    def ask():
        return Runner.run(agent, "I am Ada.", session=SubstrateSession(local, "ada"), run_config=OFFLINE)

    await unanswered(local, ask())
    await ask()
    assert [item["role"] for item in await SubstrateSession(local, "ada").get_items()] == ["user", "assistant"]
