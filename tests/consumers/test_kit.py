import asyncio

import pytest

from consumers import Consumer, TryLater
from consumers.kit import consumer as kit
from substrate import CursorAhead, Invalid, connect
from tests.support.following import Outage, running, write
from tests.support.waiting import until


class Handler:
    """Keeps the positions that it was given and that it handled, and fails on the entities in `bad`."""

    def __init__(self, *bad):
        self.bad, self.tried, self.handled = set(bad), [], []

    async def __call__(self, event):
        self.tried.append(event.position)
        if event.entity in self.bad:
            raise ValueError("cannot digest this")
        self.handled.append(event.position)


def quick(store, handle, name="triage", **options):
    return Consumer(store, name, handle, **{"attempts": 3, "backoff_seconds": 0.001, **options})


async def passed(store, position, name="triage"):
    async def saved():
        return (await store.cursor(name) or 0) >= position

    await until(saved)


async def test_the_backlog_and_then_live_events_of_the_scope_are_handled_in_order(store):
    handle = Handler()
    old = await write(store, 150, "bug")
    await write(store, 5, "task")

    async with running(Consumer(store, "triage", handle, types=["bug"]).run()):
        await passed(store, 155)
        new = await write(store, 3, "bug")
        await passed(store, new[-1])

    assert handle.tried == old + new


async def test_a_slow_consumer_that_reconnects_during_live_writes_sees_every_position_in_order(store):
    seen = []

    async def slowly(event):
        await asyncio.sleep(0.001)
        seen.append(event.position)

    async def keep_writing():
        for n in range(100):
            await store.observe(f"live/{n}")

    await write(store, 200)
    writing = asyncio.create_task(keep_writing())
    for enough in (40, 150, 300):
        async with running(Consumer(store, "slow", slowly).run()):
            await until(lambda enough=enough: len(seen) >= enough)
        assert await store.cursor("slow") >= seen[-1]
    await writing

    assert seen == list(range(1, 301))


@pytest.mark.parametrize("disguise", [asyncio.CancelledError, RuntimeError])
async def test_an_event_whose_handler_was_cancelled_is_handled_again(local, disguise):
    entered, again = asyncio.Event(), Handler()

    async def stuck_on_the_second(event):
        if event.position == 2:
            entered.set()
            try:
                await asyncio.Event().wait()
            except asyncio.CancelledError:
                raise disguise from None

    await write(local, 3)
    before = asyncio.all_tasks()
    async with running(quick(local, stuck_on_the_second, attempts=1).run()):
        await entered.wait()
    assert asyncio.all_tasks() <= before
    async with running(quick(local, again).run()):
        await passed(local, 3)

    assert again.tried == [2, 3]


async def test_from_now_is_fixed_by_the_first_start(local):
    seen = []
    await write(local, 2)
    async with running(quick(local, seen.append, after=None).run()):
        await passed(local, 2)
    await write(local, 1)
    async with running(quick(local, seen.append, after=None).run()):
        await passed(local, 3)

    assert [event.position for event in seen] == [3]


async def test_a_stream_that_goes_silent_is_paged_over(local, monkeypatch):
    opened = asyncio.Event()

    async def mute(**scope):
        opened.set()
        yield await asyncio.Event().wait()

    monkeypatch.setattr(kit, "SILENCE_SECONDS", 0.05)
    monkeypatch.setattr(local, "follow", mute)
    handle = Handler()
    async with running(quick(local, handle).run()):
        await opened.wait()
        await write(local, 2)
        await passed(local, 2)

    assert handle.tried == [1, 2]


async def test_an_event_that_keeps_failing_is_parked_and_can_be_retried_after_a_restart(store):
    handle = Handler("task/1")
    await write(store, 3)
    async with running(quick(store, handle).run()):
        await passed(store, 4)

    assert handle.tried == [1, 2, 2, 2, 3]
    (record,) = (await store.list("parked_event", where={"status": "parked"})).items
    assert (record.fields["consumer"], record.fields["position"], record.fields["entity"]) == ("triage", 2, "task/1")
    assert record.fields["error"].startswith("ValueError: cannot digest")

    restarted = quick(store, handle)
    assert await restarted.retry_parked() == 0
    assert [parked.entity async for parked in restarted.parked()] == [record.entity]
    assert await quick(store, Handler(), name="tri").retry_parked() == 0
    handle.bad.clear()
    assert await restarted.retry_parked() == 1
    assert handle.handled == [1, 3, 2]
    assert [parked async for parked in restarted.parked()] == []


async def test_more_than_a_page_of_parked_events_is_retried_in_order(local):
    handle = Handler(*(f"task/{n}" for n in range(105)))
    consumer = quick(local, handle, name="a/../*", attempts=1)
    positions = await write(local, 105)
    async with running(consumer.run()):
        await passed(local, 105, "a/../*")
    handle.bad.clear()

    assert await consumer.retry_parked() == 105
    assert handle.handled == positions


async def test_an_error_that_is_huge_and_not_valid_text_is_still_parked(local, caplog):
    caplog.set_level("CRITICAL", "consumers")  # pytest cannot report a lone surrogate

    async def fail(event):
        raise ValueError("\ud800" + "x" * 10**6)

    consumer = quick(local, fail, attempts=1)
    await write(local, 1)
    async with running(consumer.run()):
        await passed(local, 1)

    assert (await anext(consumer.parked())).fields["error"].startswith(r"ValueError: \ud800x")


async def test_a_dismissed_record_returns_if_its_event_fails_again(local):
    consumer = quick(local, Handler("task/0"))
    await write(local, 1)
    async with running(consumer.run()):
        await passed(local, 2)
    await local.delete((await anext(consumer.parked())).entity)
    await local.save_cursor("triage", 0)
    async with running(consumer.run()):
        await passed(local, 5)

    assert [record.fields["position"] async for record in consumer.parked()] == [1]


async def test_parking_does_not_feed_back_even_if_every_handler_always_fails(local):
    seen = []

    async def fail(event):
        seen.append(event.entity_type)
        raise ValueError

    await write(local, 1)
    async with (
        running(quick(local, fail, "a", attempts=1).run()),
        running(quick(local, fail, "b", attempts=1).run()),
        running(quick(local, fail, "alerts", attempts=1, types=["parked_event"]).run()),
    ):
        for name in ("a", "b", "alerts"):
            await passed(local, 3, name)

    assert sorted(seen) == ["parked_event", "parked_event", "task", "task"]
    assert (await local.info()).position == 3


async def test_try_later_uses_up_no_attempt(local):
    tried = []

    async def busy(event):
        tried.append(event.position)
        if len(tried) < 5:
            raise TryLater("The mail server is down.")

    await write(local, 1)
    async with running(quick(local, busy, attempts=1).run()):
        await passed(local, 1)

    assert tried == [1] * 5
    assert (await local.list("parked_event")).items == []


async def test_an_outage_of_the_store_parks_nothing(local, monkeypatch):
    outage = Outage(monkeypatch, local, "write_all", "save_cursor", "events")

    async def label(event):
        await local.observe(f"label/{event.entity_id}")

    async def break_once(event):
        outage.on = outage.on or not outage.refused
        await label(event)

    await write(local, 3)
    async with running(quick(local, break_once, types=["task"], attempts=1).run()):
        await until(lambda: outage.refused > 5)
        outage.on = False
        await passed(local, 3)

    assert [one.entity for one in (await local.list()).items if not one.entity.startswith("task/")] == [
        f"label/{n}" for n in range(3)
    ]


async def test_a_consumer_outlives_a_killed_server(local, database, processes):
    server, handle = await processes.serve(database), Handler()
    async with connect(server.url, token=server.token) as store, running(quick(store, handle).run()):
        await write(local, 3)
        await passed(local, 3)
        server.kill()
        await write(local, 3)
        await server.start()
        await passed(local, 6)

    assert handle.tried == [1, 2, 3, 4, 5, 6]


async def test_a_mistake_is_raised_plainly_and_leaves_no_cursor(store):
    with pytest.raises(Invalid, match="list"):
        await quick(store, Handler(), types="bug").run()
    with pytest.raises(CursorAhead, match="triage"):
        await quick(store, Handler(), after=7).run()
    with pytest.raises(Invalid, match="attempts"):
        quick(store, Handler(), attempts=0)

    assert await store.cursor("triage") is None


async def test_a_handler_that_would_never_run_and_attempts_that_would_never_end_are_refused(local):
    async def yielding(event):
        yield event

    with pytest.raises(Invalid, match="generator"):
        Consumer(local, "triage", yielding)
    for options in {"attempts": 2.5}, {"attempts": None}, {"backoff_seconds": "1"}:
        with pytest.raises(Invalid, match="whole number"):
            Consumer(local, "triage", Handler(), **options)
