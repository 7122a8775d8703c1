"""What a tenant's reads cost, in steps of SQLite's machine or in rows that PostgreSQL goes through. Never in time."""

from functools import partial

import pytest

from substrate.access import events
from substrate.access.callers import Member
from substrate.model.events import Scope
from substrate.storage.reads import timeline
from substrate.storage.tables import event_reads, links, narrowing

NOON = "2026-01-01T12:00:00Z"  # Everything happens at once, which is the timeline's hardest case.
TUPLES = """
    SELECT sum(pg_stat_get_xact_tuples_returned(oid))::bigint FROM pg_class
    WHERE relnamespace = 'substrate'::regnamespace
"""


@pytest.fixture(autouse=True)
def small_windows(monkeypatch):
    monkeypatch.setattr(narrowing, "WINDOW_ROWS", 16)


async def cost(local, caller, read):
    def measure(sql):
        reach = events.reach(caller, caller.sight(sql))
        if not hasattr(sql, "_execute"):
            [(before,)] = sql.all(TUPLES)
            read(sql, sees=reach)
            return sql.all(TUPLES)[0][0] - before
        connection, steps = sql._execute.__self__, []
        connection.set_progress_handler(lambda: steps.append(1), 1)
        try:
            read(sql, sees=reach)
        finally:
            connection.set_progress_handler(None, 1)
        return len(steps)

    return await local.engine.read(measure)


async def write(local, writes):
    for start in range(0, len(writes), 1000):
        await local.write_all([{"observed_at": NOON, **each} for each in writes[start : start + 1000]])
    if not hasattr(local.engine.database, "_path"):
        await local.engine.write(lambda sql: sql.run("ANALYZE log, links"))


def link(source, target):
    return {"entity": source, "op": "link", "link": {"relation": "about", "to": target}}


def timeline_pages(sql, sees, descending, limit):
    span, after = timeline.Span((), None, None, descending), None
    while after := timeline.page(sql, span, after, limit, sees).next:
        pass


def event_pages(sql, sees, scope, limit):
    after = 0
    while (page := event_reads.page(sql, scope, after, limit, sees)).items:
        after = page.next


async def test_a_small_tenants_reads_cost_no_more_beside_four_times_as_much_of_anothers(local):
    grants = {
        "prefix": ["task/small/*", "plan"],
        "entities": [*(f"task/small/{n}" for n in range(10)), "plan/shared"],
        "many": [*(f"task/small/{n}/*" for n in range(998)), "task/small/1", "plan"],
        "type": ["plan"],
        "thread": ["thread", "plan"],
    }
    callers = {id: Member(await local.create_principal(id, read=patterns)) for id, patterns in grants.items()}
    reads = {
        "events": partial(event_pages, scope=Scope(), limit=8),
        "events of types": partial(event_pages, scope=Scope(("plan", "thread")), limit=8),
        "events of an entity": partial(event_pages, scope=Scope(entity="plan/shared"), limit=8),
        "lag": partial(event_reads.count_after, scope=Scope(), after=0),
        "timeline": partial(timeline_pages, descending=False, limit=8),
        "timeline backwards": partial(timeline_pages, descending=True, limit=8),
        "links": partial(links.page, entity="plan/shared", after=None, limit=100),
    }

    async def grow(numbers):
        for_each = [[{"entity": f"task/large/{n}"}, link(f"task/large/{n}", "plan/shared")] for n in numbers]
        await write(local, [each for pair in for_each for each in (*pair, {"entity": "thread/large"})])

    async def costs():
        return {(id, name): await cost(local, callers[id], read) for id in callers for name, read in reads.items()}

    await write(local, [{"entity": "thread/large", "fields": {"participants": ["large"]}}])
    await grow(range(300))
    own = [{"entity": name} for name in ("plan/shared", *(f"task/small/{n}" for n in range(10)))]
    own += [link("task/small/1", "plan/shared"), {"entity": "thread/small", "fields": {"participants": ["thread"]}}]
    await write(local, own)
    await grow(range(300, 600))
    small = await costs()
    await grow(range(600, 2400))
    large = await costs()

    assert {key: (small[key], large[key]) for key in small if large[key] > 1.3 * small[key] + 20} == {}


@pytest.mark.parametrize("entities", [3, 10_000])
async def test_reading_all_of_ones_own_in_pages_is_linear(local, entities):
    """With few entities the histories are long, and they lie behind much of another tenant's."""
    caller = Member(await local.create_principal("own", read=["task/own/*", "note"]))
    reads = [
        partial(event_pages, scope=Scope(), limit=20),
        partial(event_pages, scope=Scope(("task",)), limit=20),
        partial(timeline_pages, descending=False, limit=20),
    ]

    async def grow_and_read(numbers):
        await write(local, [{"entity": f"task/other/{n}"} for n in numbers])
        await write(local, [{"entity": f"task/own/{n % entities}"} for n in numbers])
        return [await cost(local, caller, read) for read in reads]

    small, large = await grow_and_read(range(300)), await grow_and_read(range(300, 1200))
    # Four times the data would cost sixteen times as much if each page went through it all.
    assert all(after <= 6 * before for before, after in zip(small, large, strict=True)), (small, large)


async def test_a_page_from_the_middle_of_long_histories_reads_neither_them_nor_the_other_tenant(local):
    caller = Member(await local.create_principal("own", read=["task/own/*"]))

    async def grow_and_read(count):
        own = [{"entity": f"task/own/{n % 2}"} for n in range(count)]
        await write(local, own)
        after = (await local.info()).position
        await write(local, [{"entity": f"task/other/{n}"} for n in range(count)] + own)
        return await cost(local, caller, partial(event_reads.page, scope=Scope(), after=after, limit=10))

    small = await grow_and_read(400)
    assert await grow_and_read(1600) <= 1.5 * small
