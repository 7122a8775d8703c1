import asyncio
from contextlib import aclosing

import pytest

from substrate import CursorAhead, Invalid, NotFound, SubstrateError, TooLarge, Unauthorized, Unavailable, connect
from substrate.client import link, sse
from tests.support.processes import TOKEN, free_port
from tests.support.serving import serving
from tests.support.waiting import take, until

BAD_GATEWAY = b"HTTP/1.1 502 Bad Gateway\r\ncontent-length: 0\r\nconnection: close\r\n\r\n"
HOOK = "http://127.0.0.1:1/never-called"


@pytest.fixture
async def proxied(proxy):
    async with connect(proxy.url, token=TOKEN) as store:
        yield store


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(link, "RETRY_SECONDS", 0.1)
    monkeypatch.setattr(link, "FIRST_CONTACT_SECONDS", 0.1)


@pytest.mark.parametrize("instead", [b"", BAD_GATEWAY, b"HTTP/1.1 201 Created\r\ncontent-length: 99\r\n\r\n[{"])
async def test_a_write_whose_reply_is_lost_is_saved_once(proxy, proxied, instead):
    proxy.drop_next_reply(instead)
    receipts = await proxied.write_all(
        [{"entity": "a/1", "fields": {"n": 1}, "expect": {"version": 0}}, {"entity": "a/1"}]
    )
    assert proxy.connections == 2
    assert [(r.version, r.changed, r.replayed) for r in receipts] == [(1, ["n"], False), (2, [], False)]
    assert (await proxied.info()).position == 2


async def test_a_write_in_doubt_says_so_and_gives_keys_to_send_it_again(proxy, proxied, client, impatient):
    proxy.drop_next_reply(then=proxy.listener.close)
    with pytest.raises(Unavailable, match="may have been saved") as failure:
        await proxied.observe("a/1", {"n": 1})
    [key] = failure.value.details["idempotency_keys"]
    assert (await client.observe("a/1", {"n": 1}, idempotency_key=key)).replayed


async def test_a_refusal_of_the_resend_does_not_deny_the_first_attempt(server, proxy, proxied, monkeypatch):
    async def full_disk(*arguments):
        raise Unavailable("The disk is full. Nothing was written.")

    proxy.drop_next_reply(then=lambda: monkeypatch.setattr(type(server.store), "write_all", full_disk))
    with pytest.raises(Unavailable, match="may have been saved") as failure:
        await proxied.observe("a/1")
    assert "Nothing was written" not in str(failure.value)
    with pytest.raises(Unavailable, match="Nothing was written"):
        await proxied.observe("a/2")


async def test_a_lost_reply_never_makes_two_subscriptions(proxy, proxied):
    proxy.drop_next_reply()
    with pytest.raises(Unavailable, match="may have been made"):
        await proxied.subscribe(HOOK)
    [made] = (await proxied.subscriptions()).items
    proxy.drop_next_reply()
    await proxied.unsubscribe(made.id)
    with pytest.raises(NotFound):
        await proxied.unsubscribe(made.id)


async def test_following_resumes_after_silence_and_after_half_a_frame(server, proxy, proxied, client, monkeypatch):
    monkeypatch.setattr(sse, "IDLE_SECONDS", 0.3)
    await client.observe("a/1")
    async with aclosing(proxied.follow(after=0)) as events:
        seen = await take(events, 1)
        proxy.fall_silent()
        await client.observe("a/2")
        seen += await take(events, 1)
        proxy.spoil.append(lambda data: data[: len(data) // 2])
        await client.write_all([{"entity": "a/3"}, {"entity": "a/4"}])
        seen += await take(events, 2)
    assert [event.position for event in seen] == [1, 2, 3, 4]
    assert proxy.connections >= 3


async def test_following_keeps_unicode_line_breaks_and_gives_up_on_a_frame_past_the_bound(client, monkeypatch):
    await client.observe("a/1", {"text": "one\u2028two\x85three\r\n" * 100})
    async with aclosing(client.follow(after=0)) as events:
        assert (await anext(events)).fields == (await client.get("a/1")).fields
    monkeypatch.setattr(sse, "MAX_FRAME_BYTES", 1000)
    with pytest.raises(Unavailable, match="never ends"):
        await anext(client.follow(after=0))


async def test_following_from_now_misses_nothing_written_while_the_server_was_down(database, local):
    port = free_port()
    await local.observe("a/before")
    async with connect(f"http://127.0.0.1:{port}", token=TOKEN) as client, aclosing(client.follow()) as events:
        async with serving(database, port=port) as server:
            following = asyncio.create_task(take(events, 1))
            await until(lambda: len(server.api.waits))
        await local.observe("a/meanwhile")
        async with serving(database, port=port):
            assert [event.entity for event in await following] == ["a/meanwhile"]


async def test_waits_do_not_hold_up_writes(server, client):
    waits = [asyncio.create_task(client.events(wait=60)) for _ in range(20)]
    await until(lambda: len(server.api.waits) == 20)
    await client.observe("a/1")
    assert [page.next for page in await asyncio.gather(*waits)] == [1] * 20


async def test_refusals_are_raised_and_not_retried(server, client):
    with pytest.raises(CursorAhead):
        await anext(client.follow(after=5))
    with pytest.raises(TooLarge, match="16,777,216 bytes"):
        await client.observe("a/1", body="x" * 2**24)
    with pytest.raises(TooLarge, match="URL"):
        await client.list(where={"x": "x" * 70_000})
    async with connect(server.url, token="wrong") as stranger:
        with pytest.raises(Unauthorized):
            await stranger.observe("a/1")


async def test_a_wrong_base_path_is_not_mistaken_for_a_missing_entity(server):
    async with connect(f"{server.url}/api/", token=TOKEN) as lost:
        with pytest.raises(SubstrateError, match="no route") as failure:
            await lost.get("a/1")
    assert not isinstance(failure.value, NotFound)


@pytest.mark.parametrize("body", [b"<p>Hello</p>", b'{"hello": 1}'])
async def test_a_server_that_is_not_a_store_is_named(proxy, proxied, body):
    for ask in (proxied.info, lambda: proxied.observe("a/1"), lambda: proxied.cursor("a"), proxied.follow().__anext__):
        proxy.drop_next_reply(b"HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n" + body)
        with pytest.raises(Unavailable, match="not as a store"):
            await ask()


async def test_without_a_server_the_client_gives_up_and_says_what_to_check(impatient):
    async with connect(f"http://127.0.0.1:{free_port()}", token=TOKEN) as client:
        with pytest.raises(Unavailable, match="substrate serve"):
            await client.observe("a/1")
        with pytest.raises(Invalid, match=r"fields\.x is NaN"):
            await client.observe("a/1", {"x": float("nan")})


def test_a_bad_url_or_token_is_refused_without_being_quoted():
    for url, token in [
        ("http://", None),
        ("http://127.0.0.1:99999", None),
        ("http://me:hunter2@127.0.0.1", None),
        ("http://127.0.0.1?token=hunter2", None),
        ("http://127.0.0.1", "hunter2\nx: y"),
    ]:
        with pytest.raises(Invalid) as refusal:
            connect(url, token=token)
        assert "hunter2" not in str(refusal.value)


async def test_closing_while_a_write_is_in_doubt_does_not_deny_it(proxy, client):
    async with connect(proxy.url, token=TOKEN) as store:
        proxy.drop_next_reply(then=proxy.listener.close)
        writing = asyncio.create_task(store.observe("a/1"))
        await until(lambda: not proxy.spoil)
    with pytest.raises(Invalid, match="may have been saved") as failure:
        await writing
    [key] = failure.value.details["idempotency_keys"]
    assert (await client.observe("a/1", idempotency_key=key)).replayed


async def test_a_proxy_setting_that_cannot_be_used_is_named(monkeypatch):
    monkeypatch.setenv("all_proxy", "gopher://127.0.0.1:1")
    with pytest.raises(Invalid, match="ALL_PROXY"):
        async with connect("http://store.invalid", token=TOKEN):  # opening sends nothing
            pass
