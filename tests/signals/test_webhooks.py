import asyncio

import pytest

from substrate import connect
from substrate.storage.tables import subscriptions
from substrate.webhooks import delivery as webhooks
from substrate.webhooks import sending
from substrate.webhooks.delivery import delivering
from tests.support.following import Outage, write
from tests.support.receivers import Receiver, hang
from tests.support.waiting import until


@pytest.fixture
async def served(local):
    async with delivering(local):
        yield local


async def settled(store, id):
    async def without_lag():
        subscription = await store.subscription(id)
        return subscription.lag == 0 and subscription

    return await until(without_lag)


async def test_a_thousand_quick_writes_are_a_thousand_deliveries_in_order(served, receiver):
    made = await receiver.subscribe(served)
    await asyncio.gather(*(served.observe(f"task/{n}") for n in range(1000)))

    assert (await settled(served, made.id)).failed == 0
    assert receiver.positions == list(range(1, 1001))
    assert receiver.most_at_once == 1


async def test_a_delivery_is_the_signed_event_and_names_the_one_before_it(served, receiver):
    await receiver.subscribe(served, types=["bug"])
    for entity in ("bug/é", "task/1", "bug/2"):
        await served.observe(entity, {"title": "Ünï\0"}, body="never sent")

    await receiver.saw(3)
    events = (await served.events(types=["bug"])).items
    assert [event.pop("previousposition") for event in receiver.events] == ["0", "1"]
    assert receiver.events[0] == {**events[0].model_dump(mode="json"), "previousposition": "0"}
    assert [request.headers["webhook-id"] for request in receiver.requests] == [event.id for event in events]
    assert receiver.requests[0].headers["content-type"] == "application/cloudevents+json"
    assert b"never sent" not in receiver.requests[0].body


async def test_batches_are_bounded_in_count_and_in_bytes(served, receiver):
    await write(served, 250)
    await served.write_all([{"entity": f"note/{n}", "fields": {"text": "x" * 15_000}} for n in range(100)])
    await receiver.subscribe(served, after=0, max_batch=120)

    assert await receiver.saw(350) == list(range(1, 351))
    assert [event["previousposition"] for event in receiver.events] == [str(n) for n in range(350)]
    assert max(len(request.events) for request in receiver.requests) == 120
    assert max(len(request.body) for request in receiver.requests) < 2**20
    assert {request.headers["content-type"] for request in receiver.requests} == {"application/cloudevents-batch+json"}


async def test_failures_are_visible_and_not_retried_and_the_subscription_lives(served, receiver):
    made = await receiver.subscribe(served)
    await receiver.stop()
    await write(served, 3)
    assert (await settled(served, made.id)).failed == 3

    await receiver.start()
    await served.observe("task/late")

    assert await receiver.saw(4) == [4]
    assert receiver.events[0]["previousposition"] == "3"
    await settled(served, made.id)
    newest, *failures = (await served.deliveries(made.id)).items
    assert (newest.ok, newest.status, newest.error) == (True, 204, None)
    assert [(one.first_position, one.ok, one.status) for one in failures] == [(n, False, None) for n in (3, 2, 1)]
    assert "Could not connect" in failures[0].error


async def test_a_receiver_that_hangs_holds_up_no_write_and_no_other_subscription(served, receiver, monkeypatch):
    monkeypatch.setattr(sending, "TIMEOUT_SECONDS", 3600)
    async with Receiver(hang) as stuck:
        waiting = await stuck.subscribe(served)
        await receiver.subscribe(served)
        await served.observe("task/first")
        await stuck.saw(1)
        await write(served, 50)

        assert await receiver.saw(51) == list(range(1, 52))
        assert stuck.positions == [1]
        assert (await served.subscription(waiting.id)).lag == 51
        await served.unsubscribe(waiting.id)


async def test_an_answer_that_never_comes_is_a_failure(served, receiver, monkeypatch):
    monkeypatch.setattr(sending, "TIMEOUT_SECONDS", 0.05)
    receiver.answer = hang
    made = await receiver.subscribe(served)
    await write(served, 2)

    assert (await settled(served, made.id)).failed == 2
    assert "No answer" in (await served.deliveries(made.id)).items[0].error


async def test_a_redirect_is_a_failure_and_is_not_followed(served, receiver):
    async with Receiver(lambda request: (307, {"location": receiver.url})) as moved:
        made = await moved.subscribe(served)
        await write(served, 1)

        assert (await settled(served, made.id)).failed == 1
    assert receiver.requests == []


async def test_an_endless_reply_is_cut_off(served, receiver, monkeypatch):
    monkeypatch.setattr(sending, "TIMEOUT_SECONDS", 3600)
    receiver.answer = lambda request: (200, {"content-length": 10**12}, b"x" * 200_000)
    made = await receiver.subscribe(served)
    await write(served, 2)

    assert (await settled(served, made.id)).failed == 0


@pytest.mark.parametrize("echo", [lambda request: (500, {}, request.body), lambda request: request.body + b"\r\n\r\n"])
async def test_recording_adds_no_event_and_keeps_no_payload(served, receiver, echo, caplog):
    receiver.answer = echo
    made = await receiver.subscribe(served)
    await served.observe("task/1", {"diagnosis": "confidential"})
    await settled(served, made.id)

    (delivery,) = (await served.deliveries(made.id)).items
    assert not delivery.ok
    assert "confidential" not in delivery.model_dump_json() + caplog.text
    assert (await served.info()).position == 1


async def test_only_recent_deliveries_are_kept_and_they_page_newest_first(served, receiver, monkeypatch):
    monkeypatch.setattr(subscriptions, "KEPT_DELIVERIES", 5)
    receiver.answer = lambda request: 500
    made = await receiver.subscribe(served)
    for _ in range(2):
        await write(served, 8)
        state = await settled(served, made.id)

    first = await served.deliveries(made.id, limit=3)
    second = await served.deliveries(made.id, after=first.next, limit=3)
    assert [one.last_position for one in first.items + second.items] == [16, 15, 14, 13, 12]
    assert (second.next, state.failed) == (None, 16)


async def test_410_unsubscribes(served, receiver):
    receiver.answer = lambda request: 410
    await receiver.subscribe(served)
    await write(served, 3)

    async def gone():
        return not (await served.subscriptions()).items

    await until(gone)
    assert receiver.positions == [1]


async def test_nothing_written_after_an_unsubscribe_is_sent(served, receiver, database):
    async with connect(database) as other, Receiver() as witness:
        made = await receiver.subscribe(other)
        await witness.subscribe(other)
        await write(served, 1)
        await receiver.saw(1)
        await other.unsubscribe(made.id)
        await write(served, 20)

        await witness.saw(21)
    assert receiver.positions == [1]


async def test_a_seek_wins_over_the_attempt_in_flight(served, receiver, database):
    release = asyncio.Event()

    async def held(request):
        await release.wait()
        return 204

    await write(served, 3)
    receiver.answer = held
    made = await receiver.subscribe(served, after=2)
    await receiver.saw(3)
    async with connect(database) as other:
        await other.seek(made.id, 0)
    release.set()

    await until(lambda: len(receiver.requests) == 4)
    await settled(served, made.id)
    assert receiver.positions == [3, 1, 2, 3]
    assert receiver.most_at_once == 1
    assert [one.last_position for one in (await served.deliveries(made.id)).items] == [3, 2, 1, 3]


async def test_a_seek_forward_skips_and_shows_the_gap(local, receiver):
    made = await receiver.subscribe(local)
    await write(local, 3)
    await local.seek(made.id, 2)

    async with delivering(local):
        assert await receiver.saw(3) == [3]
    assert receiver.events[0]["previousposition"] == "2"


async def test_a_clean_stop_repeats_only_the_request_that_it_cut_off(local, receiver, monkeypatch):
    monkeypatch.setattr(webhooks, "STOP_SECONDS", 0.2)
    receiver.answer = lambda request: hang(request) if len(receiver.requests) == 3 else 204
    await receiver.subscribe(local)
    await write(local, 4)

    async with delivering(local):
        await receiver.saw(3)
    async with delivering(local):
        assert await receiver.saw(4) == [1, 2, 3, 3, 4]
    assert [event["previousposition"] for event in receiver.events] == ["0", "1", "2", "2", "3"]


@pytest.mark.parametrize("broken", [["write"], ["read", "write"]])
async def test_delivery_outlives_an_outage_of_the_storage(served, receiver, database, monkeypatch, broken):
    monkeypatch.setattr(webhooks, "OUTAGE_SECONDS", 0.02)
    outage = Outage(monkeypatch, served.engine, *broken)
    made = await receiver.subscribe(served)
    await write(served, 1)
    await settled(served, made.id)

    outage.on = True
    async with connect(database) as other:
        await write(other, 5)
    await until(lambda: outage.refused > 5)
    outage.on = False

    await settled(served, made.id)
    assert receiver.positions == [1, 2, 3, 4, 5, 6]
    assert len((await served.deliveries(made.id)).items) == 6
