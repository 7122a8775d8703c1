"""The operator sees everyone's cursors, subscriptions and syncs. A principal sees its own, and has quotas."""

import asyncio
import json

import pytest
from click.testing import CliRunner

from consumers import Sync
from substrate import Forbidden, Invalid, NotFound, RateLimited, connect
from substrate.cli.main import cli
from substrate.model.limits import Quotas
from substrate.paging import paged
from tests.signals.test_webhooks import settled
from tests.support.following import write
from tests.support.receivers import hang


async def run(cast, *words, caller=None, status=0):
    token = cast.tokens[caller] if caller else cast.server.token
    result = await asyncio.to_thread(CliRunner().invoke, cli, ["--store", cast.server.url, "--token", token, *words])
    assert result.exit_code == status, result.output
    return result.stdout


async def test_the_operator_pages_through_everyones_cursors(cast):
    ana, bo = await cast.principal("ana", read=["task"]), await cast.principal("ana.b", read=["task"])
    for store in (ana, bo, cast.operator):
        for name in ("z", "é /", "A"):
            await store.save_cursor(name, 1)
    expected = [(owner, name) for owner in ("ana", "ana.b", "operator") for name in ("A", "z", "é /")]

    found, after = [], None
    for _ in range(5):
        page = await cast.operator.cursors(owner="*", after=after, limit=2)
        found, after = found + page.items, page.next

    assert [(each.owner, each.name) for each in found] == expected and after is None
    assert {each.lag for each in found} == {1}
    assert [(it.owner, it.name) async for it in paged(cast.operator.cursors)] == expected[6:]
    assert [it.name for it in (await cast.operator.cursors(owner="ana", after="A")).items] == ["z", "é /"]
    assert (await ana.cursors(limit=1)).next == "A"
    listed = json.loads(await run(cast, "cursors", "--owner", "*", "--json"))
    assert [(each["owner"], each["name"]) for each in listed] == expected
    for bad in ({"owner": "*", "after": "A"}, {"after": "a\0"}):
        with pytest.raises(Invalid, match="after"):
            await cast.operator.cursors(**bad)


async def test_a_principal_neither_lists_nor_touches_anothers(cast, receiver):
    ana, bo = await cast.principal("ana", read=["task"]), await cast.principal("bo", read=["task"])
    made = await receiver.subscribe(ana)

    assert (await bo.subscriptions()).items == []
    for listing in (bo.cursors, bo.subscriptions):
        for owner in ("*", "ana", "operator"):
            with pytest.raises(Forbidden):
                await listing(owner=owner)
    for call in (bo.subscription, bo.deliveries, bo.unsubscribe, lambda id: bo.seek(id, 0)):
        with pytest.raises(NotFound):
            await call(made.id)


async def test_the_operator_reads_and_seeks_any_subscription_with_the_lag_that_its_owner_sees(cast, receiver):
    receiver.answer = hang
    ana = await cast.principal("ana", read=["task/a/*", "thread"])
    made, own = await receiver.subscribe(ana), await cast.operator.subscribe(receiver.url, types=["none"])
    for entity in ("task/a/1", "task/b/1", "bug/1"):
        await cast.operator.observe(entity)
    await cast.operator.link("task/a/1", "blocks", "task/b/1")
    await cast.operator.observe("thread/hers", {"participants": ["ana"]})
    await cast.operator.observe("thread/other", {"participants": ["bo"]})

    sought = await cast.operator.seek(made.id, 0)

    assert (sought.owner, sought.lag, sought.secret) == ("ana", 2, None)
    assert (await ana.subscription(made.id)).lag == 2
    first = await cast.operator.subscriptions(owner="*", limit=1)
    second = await cast.operator.subscriptions(owner="*", after=first.next)
    assert {it.id: it.owner for it in first.items + second.items} == {made.id: "ana", own.id: "operator"}
    assert [it.id for it in (await cast.operator.subscriptions()).items] == [own.id]
    for words in (["--owner", "ana"], ["list", "--owner", "ana"]):
        _, row = (await run(cast, "subscriptions", *words)).splitlines()
        assert row.split()[:2] == [made.id, "ana"]
    await ana.unsubscribe(made.id)


async def test_a_command_replays_from_the_first_miss(cast, receiver):
    made = await receiver.subscribe(await cast.principal("ana", read=["task"]))
    receiver.answer = lambda request: 503 if request.positions == [3] else 204
    await write(cast.operator, 3)
    await settled(cast.operator, made.id)
    shown = dict(line.split(None, 1) for line in (await run(cast, "subscriptions", "show", made.id)).splitlines())
    assert (shown["owner"], shown["first_missed"], shown["last_result"][:5]) == ("ana", "3", "ok at")
    metrics = await cast.http.get("/metrics", headers={"Authorization": f"Bearer {cast.server.token}"})
    assert f'substrate_subscription_first_missed{{owner="ana",subscription="{made.id}"}} 3.0' in metrics.text
    receiver.answer = lambda request: 204

    for _ in range(2):
        await run(cast, "subscriptions", "seek", made.id, "--missed")
        assert (await settled(cast.operator, made.id)).first_missed is None
        assert receiver.positions == [2, 3, 4, 3, 4]
    await run(cast, "subscriptions", "seek", made.id, status=2)


async def test_the_status_gives_the_operator_every_sync_with_its_owner(cast, tmp_path):
    ana, van = await cast.principal("ana", sync=["task"]), await cast.principal("van", sync=["task"])
    await write(cast.operator, 1)
    async with connect(tmp_path / "other.db") as other:
        await Sync(ana, other, direction="push", name="depot").once()
        await Sync(other, van, direction="pull").once()
        origin = (await other.info()).origin
    await write(cast.operator, 2)

    async def status(caller=None):
        found = json.loads(await run(cast, "sync", "--status", "--json", caller=caller))
        return [(each["owner"], each["peer"], each["direction"], each["lag"]) for each in found]

    assert await status() == [("ana", "depot", "push", 2), ("van", origin, "peer pulls", 2)]
    assert await status("ana") == [("ana", "depot", "push", 2)]


async def test_past_its_quotas_a_principal_is_refused_and_nobody_else_is(cast, receiver):
    cast.operator.quotas = Quotas(cursors=2, subscriptions=2)
    ana, bo = await cast.principal("ana", read=["task"]), await cast.principal("bo", read=["task"])
    for store, names in ((cast.operator, "abc"), (bo, "ab"), (ana, "ab")):
        for name in names:
            await store.save_cursor(name, 0)
            made = await store.subscribe(receiver.url)

    with pytest.raises(RateLimited, match=r"ana has 2 cursors.*Delete one"):
        await ana.save_cursor("c", 0)
    with pytest.raises(RateLimited, match=r"ana has 2 subscriptions.*Remove one"):
        await ana.subscribe(receiver.url)

    await ana.delete_cursor("b")
    await ana.save_cursor("c", 0)
    await ana.unsubscribe(made.id)
    await ana.subscribe(receiver.url)
    cast.operator.quotas = Quotas(cursors=1)
    await ana.save_cursor("a", 1)
    assert await ana.cursor("a") == 1
