import asyncio
import threading
from contextlib import suppress

import httpx
import pytest

from substrate import connect
from substrate.storage.reads import listing
from tests.access.cast import cast_for
from tests.support.waiting import PATIENCE_SECONDS


@pytest.fixture
async def http(server):
    """Plain requests with the operator's token."""
    async with httpx.AsyncClient(base_url=server.url, headers=server.headers, verify=False, timeout=60) as client:
        yield client


@pytest.fixture
async def client(server):
    async with connect(server.url, token=server.token) as store:
        yield store


class Proxy:
    """Relays to the server. `spoil` holds a function for each coming reply, which returns the bytes to send instead."""

    def __init__(self, port):
        self.port, self.spoil, self.connections, self.muted = port, [], 0, set()
        self.tasks = set()

    def drop_next_reply(self, instead=b"", then=lambda: None):
        self.spoil.append(lambda data: then() or instead)

    def fall_silent(self):
        self.muted |= set(range(self.connections))

    async def relay(self, from_client, to_client):
        self.tasks.add(asyncio.current_task())
        number, self.connections = self.connections, self.connections + 1
        from_server, to_server = await asyncio.open_connection("127.0.0.1", self.port)

        async def upstream():
            with suppress(ConnectionError):
                while data := await from_client.read(2**16):
                    to_server.write(data)
            to_server.close()

        sending = asyncio.create_task(upstream())
        with suppress(ConnectionError, asyncio.CancelledError):
            while data := await from_server.read(2**16):
                if self.spoil:
                    to_client.write(self.spoil.pop(0)(data))
                    break
                if number not in self.muted:
                    to_client.write(data)
        sending.cancel()
        to_server.close()
        to_client.close()


@pytest.fixture
async def proxy(server):
    relay = Proxy(server.port)
    relay.listener = await asyncio.start_server(relay.relay, "127.0.0.1", 0)
    relay.url = f"http://127.0.0.1:{relay.listener.sockets[0].getsockname()[1]}"
    yield relay
    relay.listener.close()
    for task in relay.tasks:
        task.cancel()
    await asyncio.gather(*relay.tasks, return_exceptions=True)


@pytest.fixture
async def cast(database):
    async with cast_for(database) as made:
        yield made


class Gate:
    """Stands in for a list's work. Each read that enters waits, and then goes on with a statement."""

    def __init__(self, page):
        self.page, self.opened = page, threading.Event()
        self.entered, self.left, self.finished = [], [], []

    def __call__(self, sql, *arguments):
        self.entered.append(1)
        try:
            assert self.opened.wait(PATIENCE_SECONDS)
            page = self.page(sql, *arguments)
            self.finished.append(1)
            return page
        finally:
            self.left.append(1)


@pytest.fixture
async def gate(cast, monkeypatch):
    monkeypatch.setattr(listing, "page", held := Gate(listing.page))
    yield held
    held.opened.set()
