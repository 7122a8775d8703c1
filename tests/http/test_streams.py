import asyncio
import json
import socket
import sys
import threading
import time
from contextlib import aclosing, asynccontextmanager

import pytest

from substrate import Unavailable, connect
from substrate.http import server as http_server
from substrate.http import sse
from substrate.model import entries
from substrate.storage.tables import event_reads
from tests.support.serving import serving
from tests.support.waiting import take, until


@asynccontextmanager
async def stream(http, query="", **headers):
    """The frames of a stream, as text."""

    async def frames(response):
        pending = ""
        async for text in response.aiter_text():
            *whole, pending = (pending + text).split("\n\n")
            for frame in whole:
                yield frame

    async with http.stream("GET", f"/v1/events/stream{query}", headers=headers) as response:
        assert response.headers["content-type"] == "text/event-stream"
        async with aclosing(frames(response)) as opened:
            yield opened


async def stalled_reader(server):
    """A stream that nobody reads."""
    reader = socket.create_connection(("127.0.0.1", server.port))
    reader.sendall(f"GET /v1/events/stream?after=0 HTTP/1.0\r\nauthorization: Bearer {server.token}\r\n\r\n".encode())
    await until(lambda: len(server.api.waits))
    return reader


async def write_backlog(store, count):
    """Far more than a socket's own buffers hold."""
    for start in range(0, count, 200):
        await store.write_all([{"entity": f"a/{n}", "fields": {"x": "x" * 15_000}} for n in range(start, start + 200)])


async def test_a_stream_starts_after_last_event_id_else_after_else_now(http, client):
    await client.write_all([{"entity": "task/1"}] * 3)
    async with (
        stream(http) as now,
        stream(http, "?after=1") as after,
        stream(http, "?after=0", **{"Last-Event-ID": "2"}) as resumed,
    ):
        await client.observe("task/1", {"a": 1})
        for frames, start in [(now, 3), (after, 1), (resumed, 2)]:
            opening, *rest = await take(frames, 5 - start)
            assert opening == f"id: {start}"
            assert [frame.split("\n")[0] for frame in rest] == [f"id: {n}" for n in range(start + 1, 5)]
            assert json.loads(rest[-1].partition("data: ")[2]) == (await http.get("/v1/events")).json()["items"][-1]


async def test_a_stream_is_refused_before_it_starts(http):
    for query, headers, code in [
        ("?after=9", {}, "cursor_ahead"),
        ("?type=a&entity=a/1", {}, "invalid"),
        ("?type=9", {}, "invalid"),
        ("", {"Last-Event-ID": "x"}, "invalid"),
        ("", {"Last-Event-ID": "9" * 19}, "invalid"),
    ]:
        assert (await http.get(f"/v1/events/stream{query}", headers=headers)).json()["code"] == code


async def test_a_quiet_stream_gets_keep_alives_and_only_its_scope(http, client, monkeypatch):
    monkeypatch.setattr(sse, "KEEP_ALIVE_SECONDS", 0.02)
    async with stream(http, "?type=a&type=b") as frames:
        assert await take(frames, 2) == ["id: 0", ": keep-alive"]
        await client.write_all([{"entity": "a/1"}, {"entity": "c/1"}, {"entity": "b/1"}])
        async with aclosing(frame[:5] async for frame in frames if frame != ": keep-alive") as ids:
            assert await take(ids, 2) == ["id: 1", "id: 3"]


async def test_a_slow_reader_that_reconnects_during_live_writes_sees_every_position_in_order(client):
    await client.write_all([{"entity": f"a/{n}", "fields": {"x": "x" * 3 * n}} for n in range(500)])

    async def write():
        for _ in range(100):
            await client.observe("b/1", {"text": "line\u2028break\n\nid: 1"})

    writing, seen = asyncio.create_task(write()), [0]
    while len(seen) <= 600:
        async with aclosing(client.follow(after=seen[-1])) as events:
            seen += [event.position for event in await take(events, 100)]
        await asyncio.sleep(0.01)
    await writing
    assert seen == list(range(601))


async def test_a_stalled_reader_is_not_read_for_and_later_misses_nothing(server, monkeypatch):
    reached, next_chunk = [], sse.EventStream._next_chunk

    async def watched(self, wait):
        reached.append(self.after)
        return await next_chunk(self, wait)

    monkeypatch.setattr(sse.EventStream, "_next_chunk", watched)
    with await stalled_reader(server) as reader:
        await write_backlog(server.store, 1000)
        async with connect(server.url, token=server.token) as other, aclosing(other.follow(after=999)) as events:
            assert (await take(events, 1))[0].position == 1000
        # Left to itself, Linux would take about 4 MB, or 250 of these events, for each such reader.
        assert max(position for position in reached if position < 999) < (80 if sys.platform == "linux" else 800)

        def read():
            with reader.makefile("rb") as lines:
                ids = (int(line[4:]) for line in lines if line.startswith(b"id: "))
                return [next(ids) for _ in range(1001)]

        assert await asyncio.to_thread(read) == list(range(1001))


async def test_stopping_does_not_wait_for_a_stalled_reader(database, monkeypatch):
    monkeypatch.setattr(http_server, "GRACE_SECONDS", 60)
    async with serving(database) as server:
        reader = await stalled_reader(server)
        await write_backlog(server.store, 600)
        async with connect(server.url, token=server.token) as other, aclosing(other.follow(after=0)) as events:
            await take(events, 600)  # by now the stalled stream has gone as far as it can
        stopping = time.monotonic()
    reader.close()
    assert time.monotonic() - stopping < 30


async def test_streams_and_waits_end_when_their_client_leaves(server, http, client):
    waiting = asyncio.create_task(client.events(wait=60))
    async with stream(http):
        await until(lambda: len(server.api.waits) == 2)
    waiting.cancel()
    await until(lambda: len(server.api.waits) == 0, seconds=10)


async def test_a_write_from_another_process_reaches_streams_and_waits(server, client, processes, database):
    async with aclosing(client.follow()) as events:
        followed, waited = asyncio.create_task(take(events, 1)), asyncio.create_task(client.events(wait=60))
        await until(lambda: len(server.api.waits) == 2)
        assert (await processes.run("observe", "task/1", "status=open", "--store", database)).code == 0
        assert [event.fields for event in await followed] == [{"status": "open"}]
        assert (await waited).items == await followed


async def test_a_stream_that_loses_its_storage_ends_and_reconnecting_gets_the_problem(server, client, monkeypatch):
    async def unavailable(*arguments, **options):
        raise Unavailable("The database went away.")

    monkeypatch.setattr(sse, "KEEP_ALIVE_SECONDS", 0.02)
    following = asyncio.create_task(anext(client.follow()))
    await until(lambda: len(server.api.waits))
    monkeypatch.setattr(type(server.store), "events", unavailable)
    with pytest.raises(Unavailable, match="went away"):
        await following


async def test_a_fault_further_on_in_the_log_reaches_a_follower_instead_of_endless_reconnects(client, monkeypatch):
    await client.write_all([{"entity": "task/1"}] * 5)
    render = entries.event

    def damaged(entry):
        if entry.position == 3:
            raise Unavailable("That page cannot be read.")
        return render(entry)

    monkeypatch.setattr(entries, "event", damaged)
    with pytest.raises(Unavailable, match="cannot be read"):
        await take(client.follow(after=0), 5)


async def test_a_crowd_that_catches_up_does_not_hold_up_other_reads(server, client, monkeypatch):
    await client.observe("task/1")
    read, reading, released = event_reads.page, threading.Event(), threading.Event()

    def slowly(*arguments, **options):
        reading.set()
        released.wait()
        return read(*arguments, **options)

    monkeypatch.setattr(event_reads, "page", slowly)
    crowd = asyncio.gather(*(server.store.events() for _ in range(20)))
    try:
        await until(reading.is_set)
        assert (await asyncio.wait_for(client.get("task/1"), 20)).version == 1
    finally:
        released.set()
    assert [page.next for page in await crowd] == [1] * 20
