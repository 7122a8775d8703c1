import asyncio
import sys
from datetime import UTC, datetime, timedelta

import httpx
import pytest
from standardwebhooks import Webhook

from consumers import Consumer
from consumers.kit import consumer as kit
from consumers.kit import listener, webhook
from substrate import Invalid, Unavailable
from substrate.webhooks.delivery import delivering
from tests.support.following import running, write
from tests.support.processes import free_port
from tests.support.receivers import Receiver
from tests.support.waiting import LONGER_AND_LONGER, until

ANY_PORT = "127.0.0.1:0"


@pytest.fixture(autouse=True)
def no_paging_on_silence(monkeypatch):
    """So that an event which is handled must have been signalled."""
    monkeypatch.setattr(kit, "SILENCE_SECONDS", 3600)


@pytest.fixture
async def served(local):
    async with delivering(local):
        yield local


@pytest.fixture
def seen():
    return []


@pytest.fixture
def consumer(local, seen):
    return Consumer(local, "triage", lambda event: seen.append(event.position), types=["task"])


async def subscribed(store, other_than=None):
    async def made():
        return next((one for one in (await store.subscriptions()).items if one.id != other_than), None)

    return await until(made)


async def test_events_arrive_by_webhook_and_a_clean_stop_unsubscribes(store, served):
    events = []
    await write(store, 2)
    async with running(Consumer(store, "triage", events.append).run(listen=ANY_PORT)):
        await until(lambda: len(events) == 2)

        async def delivered():
            await write(store, 1)
            return events[-1].previousposition

        await until(delivered)

    assert [event.position for event in events] == list(range(1, len(events) + 1))
    assert (await store.subscriptions()).items == []


async def test_deliveries_that_failed_are_paged_for_when_the_next_one_shows_the_gap(served, consumer, seen):
    port, down = free_port(), False

    async def relay(request):
        if down:
            return 502
        async with httpx.AsyncClient(verify=False) as client:
            return (
                await client.post(f"http://127.0.0.1:{port}/", content=request.body, headers=request.headers)
            ).status_code

    async with Receiver(relay) as proxy, running(consumer.run(listen=f"127.0.0.1:{port}", url=proxy.url)):
        await subscribed(served)
        await write(served, 1)
        await until(lambda: seen == [1] and proxy.requests)
        down = True
        await write(served, 3)
        await until(lambda: 4 in proxy.requests[-1].positions)
        down = False
        await write(served, 1)
        await until(lambda: 5 in seen)

    assert seen == [1, 2, 3, 4, 5]


async def test_a_missed_last_event_is_paged_for_after_a_silence(local, consumer, seen, monkeypatch):
    monkeypatch.setattr(kit, "SILENCE_SECONDS", 0.05)
    await write(local, 1)
    async with running(consumer.run(listen=ANY_PORT)):
        await until(lambda: seen)
        await write(local, 1)
        await until(lambda: seen == [1, 2])


async def test_a_slow_handler_loses_nothing_when_the_inbox_overflows(served, seen, monkeypatch):
    monkeypatch.setattr(listener, "HELD_EVENTS", 3)
    release = asyncio.Event()

    async def slow(event):
        await release.wait()
        seen.append(event.position)

    async with running(Consumer(served, "slow", slow).run(listen=ANY_PORT)):
        made = await subscribed(served)
        positions = await write(served, 250)

        async def all_sent():
            return (await served.subscription(made.id)).lag == 0

        await until(all_sent)
        release.set()
        await until(lambda: 250 in seen)

    assert seen == positions


KILLABLE = """
import asyncio, sys
from consumers import Consumer
from substrate import connect

async def main():
    async with connect(sys.argv[1]) as store:
        await Consumer(store, "triage", print).run(listen="127.0.0.1:0")

asyncio.run(main())
"""


async def test_a_killed_consumer_misses_nothing_and_leaks_no_subscription(served, database, processes, consumer, seen):
    killed = processes.spawn(sys.executable, "-c", KILLABLE, database)
    left_behind = await subscribed(served)
    killed.kill()
    await write(served, 3)

    async def failures_are_visible():
        return (await served.subscription(left_behind.id)).failed == 3

    await until(failures_are_visible)
    async with running(consumer.run(listen=ANY_PORT)):
        await until(lambda: seen == [1, 2, 3])
        (only,) = (await served.subscriptions()).items
        assert only.id != left_behind.id


async def test_other_subscriptions_are_left_alone_and_a_removed_one_is_made_again(served, consumer, monkeypatch):
    monkeypatch.setattr(webhook, "CHECK_SECONDS", 0.02)
    async with running(Consumer(served, "pre-triage", print).run(listen=ANY_PORT)):
        others = await subscribed(served)
        async with running(consumer.run(listen=ANY_PORT)):
            await served.unsubscribe((await subscribed(served, others.id)).id)
            await subscribed(served, others.id)

        assert [one.id for one in (await served.subscriptions()).items] == [others.id]


async def test_only_a_fresh_signed_event_of_bounded_size_is_accepted(local):
    await write(local, 1)
    (event,) = (await local.events()).items
    secret, inbox = "whsec_" + "a" * 32, listener.Inbox()
    inbox.expect(secret)

    def signed(body, key=secret, minutes_ago=0):
        at = datetime.now(UTC) - timedelta(minutes=minutes_ago)
        signature = Webhook(key).sign("m", at, body)
        return {"webhook-id": "m", "webhook-timestamp": str(int(at.timestamp())), "webhook-signature": signature}

    async def chunks():
        yield b"x" * (listener.BODY_BYTES + 1)

    async with listener.listening(inbox, ANY_PORT) as url, httpx.AsyncClient(verify=False) as client:
        for body, headers, status in [
            (event.encoded, {}, 401),
            (event.encoded, signed(event.encoded, key="whsec_" + "b" * 32), 401),
            (event.encoded, signed(event.encoded, minutes_ago=10), 401),
            (event.encoded + b" ", signed(event.encoded), 401),
            (b"{}", signed(b"{}"), 400),
            (chunks(), {}, 413),
        ]:
            assert (await client.post(url, content=body, headers=headers)).status_code == status
        assert not inbox.reached
        assert (await client.post(url, content=event.encoded, headers=signed(event.encoded))).status_code == 204

    assert await inbox.take() == event


async def test_asking_for_a_webhook_that_nothing_delivers_is_an_error(local, consumer, monkeypatch):
    monkeypatch.setattr(webhook, "CHECK_SECONDS", 0.01)
    await write(local, 1)

    with pytest.raises(Unavailable, match="substrate serve"):
        await consumer.run(listen=ANY_PORT)
    assert (await local.subscriptions()).items == []


async def test_an_address_that_the_server_cannot_reach_is_an_error(served, consumer, monkeypatch):
    await write(served, 1)

    async with Receiver(lambda request: 404) as wrong:
        for seconds in LONGER_AND_LONGER:
            monkeypatch.setattr(webhook, "CHECK_SECONDS", seconds / 10)
            with pytest.raises(Unavailable) as failure:
                await consumer.run(listen=ANY_PORT, url=wrong.url)
            if "No webhook has reached" not in str(failure.value):  # the server has had time to try
                break
    failure.match(r"answered 404.*url=")


async def test_an_address_that_cannot_be_listened_on_is_an_error(local, consumer):
    async with Receiver() as taken:
        with pytest.raises(Invalid, match="in use"):
            await consumer.run(listen=f"127.0.0.1:{taken.port}")
    with pytest.raises(Invalid, match="host and a port"):
        await consumer.run(listen="8801")
    assert (await local.subscriptions()).items == []
