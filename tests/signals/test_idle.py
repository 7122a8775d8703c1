"""A subscription that nothing concerns does no work, and still misses nothing."""

import asyncio
import random
from collections import Counter
from datetime import UTC, datetime, timedelta

from substrate import feed
from substrate.access import events
from substrate.model import entries
from substrate.model.grants import Grant
from substrate.storage.tables import event_reads, log, subscriptions
from substrate.webhooks import delivery
from tests.signals.test_webhooks import settled
from tests.support.following import write
from tests.support.waiting import until


def count_calls(monkeypatch, *functions):
    calls = Counter()

    def counted(name, function):
        return lambda *arguments, **options: (calls.update([name]), function(*arguments, **options))[1]

    for owner, name in functions:
        monkeypatch.setattr(owner, name, counted(name, getattr(owner, name)))
    return calls


async def test_writes_that_concern_no_subscription_make_none_read_check_or_save(cast, receiver, monkeypatch):
    monkeypatch.setattr(events, "RECHECK_SECONDS", 0.01)
    monkeypatch.setattr(delivery, "TICK_SECONDS", 0.01)
    store = cast.operator
    for number in range(3):
        tenant = await cast.principal(f"tenant{number}", read=[f"task/tenant{number}/*"])
        await tenant.subscribe(receiver.url, types=["task"])
    await store.subscribe(receiver.url, entity="task/quiet")
    await store.subscribe(receiver.url, types=["bug"])
    ticks = count_calls(monkeypatch, (subscriptions, "changes"))
    await until(lambda: len(store.feed._waiters) == 5 and ticks["changes"] > 2)
    reads = (entries, "event"), (event_reads, "page"), (subscriptions, "epochs")
    calls = count_calls(monkeypatch, *reads, (Grant, "covers"), (events, "check_scope"), (subscriptions, "save"))

    for _ in range(10):
        await write(store, 5)
    ticks.clear()
    await until(lambda: ticks["changes"] > 5)

    assert calls == {}
    due = await store.write_all([{"entity": entity} for entity in ("task/tenant1/a", "task/quiet", "bug/1")])
    await until(lambda: len(receiver.requests) == 3)
    assert sorted(request.positions for request in receiver.requests) == [[each.position] for each in due]


async def test_followers_miss_nothing_while_the_feed_changes_between_skimming_and_reading(local, monkeypatch):
    monkeypatch.setattr(feed, "_WHOLE_SECONDS", 0)
    monkeypatch.setattr(feed, "_KEPT_EVENTS", 4)
    chance = random.Random(13)
    scopes = [{"types": ["bug"]}, {"entity": "task/1"}, {"types": ["note", "plan"]}]
    seen = [[] for _ in scopes]

    async def follow(scope, positions):
        after = 0
        while True:
            page = await local.events(after=after, wait=chance.choice([0.001, 5]), **scope)
            positions += [event.position for event in page.items]
            after = page.next
            await asyncio.sleep(chance.choice([0, 0.01]))

    followers = [asyncio.create_task(follow(*each)) for each in zip(scopes, seen, strict=True)]
    await local.observe("other/1")
    for number in range(200):
        entity = chance.choice(["bug/1", "task/1", "task/10", "plan/1", *["other/1"] * 12])
        await (
            local.observe(entity) if number % 3 else local.link("other/1", f"r{number}", entity + "0" * (number % 2))
        )

    expected = [[event.position for event in (await local.events(limit=1000, **scope)).items] for scope in scopes]
    await until(lambda: seen == expected)
    assert all(expected)
    for follower in followers:
        follower.cancel()
    await asyncio.wait(followers)


async def test_a_tenant_with_many_prefixes_is_woken_for_each(cast, receiver):
    tenant = await cast.principal("ana", read=[*(f"task/a{number}/*" for number in range(40)), "bug/1"])
    made = await receiver.subscribe(tenant)
    for entity in ("task/a39/x", "task/a/x", "bug/10", "bug/1"):
        await until(lambda: len(cast.operator.feed._waiters) == 1)
        await cast.operator.observe(entity)
        await settled(tenant, made.id)

    assert [event["subject"] for event in receiver.events] == ["task/a39/x", "bug/1"]


async def test_an_idle_subscription_still_moves_its_cursor(cast, receiver, monkeypatch):
    monkeypatch.setattr(delivery, "IDLE_SECONDS", 0.05)
    made = await receiver.subscribe(await cast.principal("ana", read=["bug"]))
    *_, last = await write(cast.operator, 3)

    async def moved():
        return (await cast.operator.subscription(made.id)).cursor == last

    await until(moved)


async def test_an_idle_subscription_ends_when_its_owner_expires(cast, receiver):
    ana = await cast.principal("ana", read=["bug"], expires_at=datetime.now(UTC) + timedelta(seconds=1.5))
    await receiver.subscribe(ana)

    async def gone():
        return not (await cast.operator.subscriptions(owner="*")).items

    await until(gone)


async def test_an_event_behind_a_page_of_large_ones_wakes_its_waiter_without_a_poll(local, monkeypatch):
    monkeypatch.setattr(local.engine.database, "poll_seconds", 600)
    monkeypatch.setitem(log.fitting.__kwdefaults__, "room", 1000)
    waiting = asyncio.create_task(local.events(entity="task/last", after=0, wait=60))
    await until(lambda: local.feed._waiters)

    large = [{"entity": f"note/{number}", "fields": {"text": "x" * 1000}} for number in range(9)]
    await local.write_all([*large, {"entity": "task/last"}])

    assert [event.entity for event in (await asyncio.wait_for(waiting, 10)).items] == ["task/last"]
