"""Grants narrow events, the timeline, lag, links and replication to exactly what a plain filter would leave."""

import asyncio
import random
from datetime import UTC, datetime, timedelta

import pytest

from substrate import Forbidden, Gone, NotFound, Unauthorized
from substrate.access import events
from substrate.access.addresses import AddressGuard
from substrate.access.callers import Member
from substrate.access.guarded import GuardedStore, Shared
from substrate.model.events import Scope
from substrate.paging import every
from substrate.storage.tables import event_reads, narrowing
from tests.support.waiting import until

NAMES = [
    *(f"task/{tenant}/{n}" for tenant in ("a", "ab", "b", "é") for n in (1, 10, 2)),
    *(f"{type}/{n}" for type in ("task", "task0", "note", "thread") for n in ("a", "b", "c")),
]
PATTERNS = [*NAMES, "task/a/*", "task/a*", "task/b/1*", "task/é/*", "task", "task0", "note", "thread", "thread/a*"]
NOON = datetime(2026, 1, 1, 12, tzinfo=UTC)


async def member(local, id, **grants):
    return GuardedStore(Shared(local, AddressGuard()), Member(await local.create_principal(id, **grants)))


async def fill(local, rng, ids):
    """A few entities have long histories, and many observations share their time."""
    threads = {name: rng.sample(ids, len(ids) // 2) for name in NAMES if name.startswith("thread/")}
    writes = [{"entity": name, "fields": {"participants": threads.get(name, []), "about": ids}} for name in NAMES]
    weights = [rng.choice([1, 1, 1, 12]) for _ in NAMES]
    for n, entity in enumerate(rng.choices(NAMES, weights, k=110)):
        if rng.random() < 0.3:
            link = {"relation": rng.choice("rs"), "to": rng.choice([*NAMES, "task/a/typo"])}
            writes.append({"entity": entity, "op": "link", "link": link})
        else:
            at = NOON + timedelta(days=rng.randrange(4))
            writes.append({"entity": entity, "fields": {"n": n}, "observed_at": at.isoformat()})
    await local.write_all(writes)
    await local.delete(rng.choice([name for name in NAMES if name not in threads]))
    return threads


def covers(patterns, entity):
    return not entity.startswith("_") and any(
        entity.startswith(each[:-1]) if each.endswith("*") else each in (entity, entity.partition("/")[0])
        for each in patterns
    )


async def event_positions(store, after, **options):
    found = []
    while (page := await store.events(after=after, **options)).items:
        assert len(page.items) <= options["limit"]
        found += [event.position for event in page.items]
        after = page.next
    return found, page.next


async def lag_of(store, local, scope, after):
    caller = store.caller
    return await local.engine.read(
        lambda sql: event_reads.count_after(sql, scope, after, events.reach(caller, caller.sight(sql)))
    )


@pytest.mark.parametrize(("seed", "window"), [(1, 2), (2, 3), (3, 16)])
async def test_a_caller_gets_what_a_plain_filter_of_the_whole_log_leaves(local, monkeypatch, seed, window):
    monkeypatch.setattr(narrowing, "WINDOW_ROWS", window)
    monkeypatch.setattr(narrowing, "_FILTER_RANGES", 2)
    monkeypatch.setattr(narrowing, "_BATCH_RANGES", 2)
    rng = random.Random(seed)
    grants = {f"p{n}": rng.sample(PATTERNS, rng.choice([1, 2, 4, 8])) for n in range(6)}
    grants |= {"all": ["*"], "talker": ["thread", "task/a/*"]}
    stores = {id: await member(local, id, read=patterns) for id, patterns in grants.items()}
    threads = await fill(local, rng, list(grants))
    log = (await local.events(limit=1000)).items
    timeline = sorted((await local.timeline(limit=1000)).items, key=lambda each: (each.observed_at, each.position))

    for id, store in stores.items():
        seen = {name for name in [*NAMES, "task/a/typo"] if covers(grants[id], name) and id in threads.get(name, [id])}
        covered = [name for name in NAMES if covers(grants[id], name)]
        types = tuple({rng.choice(covered).partition("/")[0], rng.choice(["task", "note"])})
        for scope in (Scope(), Scope(types), Scope(entity=rng.choice(covered))):
            after = rng.choice([0, rng.randrange(len(log))])
            expected = [
                event.position
                for event in log[after:]
                if scope.holds(event) and event.entity in seen and (not event.link or event.link["to"] in seen)
            ]
            options = {"types": scope.types, "entity": scope.entity, "limit": rng.choice([2, 7, 100])}
            assert await event_positions(store, after, **options) == (expected, len(log)), (id, scope, after)
            assert await lag_of(store, local, scope, after) == len(expected), (id, scope, after)

        for descending in (False, True):
            asked = rng.choice([(), types])
            since, until = NOON + timedelta(days=rng.randrange(2)), rng.choice([None, NOON + timedelta(days=3)])
            expected = [
                each.position
                for each in timeline
                if each.entity in seen
                and (not asked or covers(asked, each.entity))
                and since <= each.observed_at
                and (until is None or each.observed_at < until)
            ]
            options = {"types": asked, "since": since, "until": until, "limit": rng.choice([3, 100])}
            found = [each.position async for each in every(store.timeline, descending=descending, **options)]
            assert found == (expected[::-1] if descending else expected), (id, options, descending)

        for entity in rng.sample(sorted(seen), min(len(seen), 3)):
            expected = [link for link in await links_of(local, entity, 1000) if {link.source, link.to} <= seen]
            assert await links_of(store, entity, 2) == expected, (id, entity)


async def links_of(store, entity, limit):
    try:
        return [link async for link in every(store.links, entity, limit=limit)]
    except (NotFound, Gone):
        return []


async def test_a_peer_with_a_narrow_grant_gets_its_entities_whole(local, monkeypatch):
    monkeypatch.setattr(narrowing, "WINDOW_ROWS", 3)
    patterns = ["task/a/*", "note/b"]
    peer = await member(local, "peer", sync=patterns)
    await fill(local, random.Random(4), ["peer"])
    log = (await local.events(limit=1000)).items
    wanted = [event for event in log if covers(patterns, event.entity)]
    found, after = 0, 0
    while (page := await peer.replicas(after=after, limit=4)).items:
        assert len(page.items) == len([event for event in wanted if after < event.position <= page.next])
        found, after = found + len(page.items), page.next
    assert found == len(wanted)


@pytest.mark.parametrize("type", ["task", "thread"])
async def test_another_tenants_events_neither_wake_a_waiter_nor_make_it_read(local, monkeypatch, type):
    monkeypatch.setattr(events, "RECHECK_SECONDS", 60)
    store = await member(local, "small", read=["task/small/*", "thread"])
    start, looks, sight = (await local.info()).position, [], store.caller.sight
    monkeypatch.setattr(store.caller, "sight", lambda sql: looks.append(1) or sight(sql))
    waiting = asyncio.create_task(store.events(after=start, wait=60))
    await until(lambda: local.feed._waiters)
    before = len(looks)

    for n in range(20):
        receipt = await local.observe(f"{type}/large/{n}", {"participants": ["large"]})
        await local.events(after=receipt.position - 1, wait=60)
    await until(lambda: local.feed._end == receipt.position)
    assert len(looks) == before

    await local.observe(f"{type}/small/1", {"participants": ["small"]})
    assert [event.entity for event in (await waiting).items] == [f"{type}/small/1"]
    assert len(looks) <= before + 2


async def test_a_waiter_that_slept_through_more_than_memory_holds_reads_none_of_it(local, monkeypatch):
    monkeypatch.setattr(events, "RECHECK_SECONDS", 60)
    monkeypatch.setattr("substrate.feed._KEPT_EVENTS", 2)
    store = await member(local, "small", read=["task/small/*"])
    waiting = asyncio.create_task(store.events(after=1, wait=60))
    await until(lambda: local.feed._waiters)
    for n in range(3):
        last = (await local.write_all([{"entity": f"task/large/{n}-{k}"} for k in range(5)]))[-1].position
        await until(lambda last=last: local.feed._end == last)
    monkeypatch.delattr(narrowing, "first")
    await local.observe("task/small/1")
    assert [event.entity for event in (await waiting).items] == ["task/small/1"]


async def test_a_waiter_is_woken_by_joining_a_thread_and_by_a_link_into_its_scope(local, monkeypatch):
    monkeypatch.setattr(events, "RECHECK_SECONDS", 60)
    store = await member(local, "ana", read=["thread", "task/a/*", "note"])
    await local.write_all([{"entity": "thread/1", "fields": {"participants": ["bo"]}}, {"entity": "note/1"}])
    joining = asyncio.create_task(store.events(after=3, entity="thread/1", wait=60))
    linking = asyncio.create_task(store.events(after=3, types=["task"], wait=60))
    await until(lambda: len(local.feed._waiters) == 2)

    await local.link("note/1", "about", "task/b/1")
    await local.link("note/1", "about", "task/a/1")
    await local.observe("thread/1", {"participants": ["bo", "ana"]})

    assert [event.link["to"] for event in (await linking).items] == ["task/a/1"]
    assert [event.fields for event in (await joining).items] == [{"participants": ["bo", "ana"]}]


async def test_a_revoked_waiter_is_not_given_the_event_that_wakes_it(local, monkeypatch):
    monkeypatch.setattr(events, "RECHECK_SECONDS", 60)
    store = await member(local, "small", read=["task/small/*"])
    waiting = asyncio.create_task(store.events(after=1, wait=60))
    await until(lambda: local.feed._waiters)
    await local.revoke_principal("small")
    await local.observe("task/small/1")
    with pytest.raises(Unauthorized):
        await waiting


async def test_a_link_tells_nothing_of_a_target_that_the_caller_may_not_read(local):
    store = await member(local, "ana", read=["task/a/*", "thread"])
    await local.write_all([{"entity": name} for name in ("task/a/1", "task/a/2", "task/b/1", "thread/1")])
    for target in ("task/a/2", "task/a/typo", "task/b/1", "task/b/typo", "thread/1", "thread/typo"):
        await local.link("task/a/1", "needs", target)

    found = (await store.links("task/a/1")).items
    assert [(link.to, link.target_state) for link in found] == [("task/a/2", "live"), ("task/a/typo", "missing")]
    with pytest.raises(Forbidden):
        await store.links("task/b/1")
