import asyncio
import shutil
import socket
from contextlib import AsyncExitStack, asynccontextmanager, suppress

import pytest

from consumers import Sync
from consumers.sync import flow, session
from consumers.sync.status import standings
from substrate import (
    Conflict,
    Forbidden,
    Gone,
    Invalid,
    StoreLimits,
    SubstrateError,
    Unauthorized,
    Unavailable,
    connect,
)
from substrate.model.records import Writer
from substrate.storage.maintenance import backup
from tests.support.serving import serving
from tests.support.waiting import until


@pytest.fixture
async def opened(tmp_path):
    async with AsyncExitStack() as stack:
        yield lambda name, **options: stack.enter_async_context(
            connect(name if "://" in name else tmp_path / f"{name}.db", **options)
        )


@pytest.fixture
async def here(opened):
    return await opened("here")


@pytest.fixture
async def there(opened, server):
    return await opened(server.url, token=server.token)


@pytest.fixture
def as_principal(opened, server):
    async def connected(id, **grants):
        return await opened(server.url, token=(await server.store.create_principal(id, **grants)).token)

    return connected


@pytest.fixture
def backed_up(opened, tmp_path):
    """Backs a store up, and gives a function that restores and opens it."""

    async def back_up(store):
        await asyncio.to_thread(backup.back_up, store.engine.database, file := str(tmp_path / "backup"))

        async def restored():
            await asyncio.to_thread(
                backup.restore_to_file, file, str(tmp_path / "restored.db"), Writer(id="local", tier="local")
            )
            return await opened("restored")

        return restored

    return back_up


@pytest.fixture(autouse=True)
def only_signals_wake(monkeypatch):
    monkeypatch.setattr(session, "SILENCE_SECONDS", 3600)


class Via:
    """A store reached through something that may replace its methods, or the store itself."""

    def __init__(self, store, **methods):
        vars(self).update(methods, store=store)

    def __getattr__(self, name):
        return getattr(self.store, name)


@asynccontextmanager
async def running(sync, **options):
    task = asyncio.create_task(sync.run(**options))
    try:
        await until(lambda: task.done() or all(tally.last_success for tally in sync.tallies.values()))
        yield task
    finally:
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task


async def names(store):
    return [each.entity for each in (await store.list(limit=1000)).items if not each.entity.startswith("_")]


async def arrives(store, entity):
    async def there():
        return entity in await names(store)

    await until(there)


async def fill(store, count, prefix="task/", **write):
    await store.write_all([{"entity": f"{prefix}{n}", "fields": {"n": n}, **write} for n in range(count)])


async def test_edits_of_different_fields_both_survive(here, there):
    await here.observe("task/1", {"title": "Mend the roof"})
    await Sync(here, there).once()
    await here.observe("task/1", {"owner": "ana"})
    await there.observe("task/1", {"status": "open"})
    await Sync(here, there).once()
    assert await here.get("task/1") == await there.get("task/1")
    snapshot = await here.get("task/1")
    assert (snapshot.fields, snapshot.conflicts) == ({"title": "Mend the roof", "owner": "ana", "status": "open"}, {})


async def test_edits_of_one_field_show_one_winner_and_list_the_loser_until_a_later_write(here, there):
    edits = [await here.observe("task/1", {"owner": "ana"}), await there.observe("task/1", {"owner": "bo"})]
    await Sync(here, there).once()
    snapshot = await here.get("task/1")
    assert snapshot == await there.get("task/1")
    [lost] = snapshot.conflicts["owner"]
    assert {lost.observation, snapshot.provenance["owner"]} == {edit.id for edit in edits}
    assert (await there.list(conflicts=True)).items == [snapshot]
    await here.observe("task/1", {"owner": "cy"})
    await Sync(here, there).once()
    assert (await there.list(conflicts=True)).items == []


async def test_a_deletion_a_link_and_an_erasure_arrive_with_their_time_and_writer(opened, there):
    here = await opened("here", writer="ana")
    await fill(here, 3)
    await Sync(here, there).once()
    await here.delete("task/0")
    await here.link("task/1", "fixes", "bug/7")
    await here.erase("task/2")
    await Sync(here, there).once()
    for entity, op in [("task/0", "delete"), ("task/1", "link"), ("task/2", "erase")]:
        ours, theirs = [(await store.history(entity)).items[-1] for store in (here, there)]
        assert (theirs.id, theirs.op, theirs.recorded_at) == (ours.id, op, ours.recorded_at)
        assert (theirs.writer.id, theirs.writer.origin) == ("ana", (await here.info()).origin)
    assert [link.to for link in (await there.links("task/1")).items] == ["bug/7"]
    assert await names(there) == ["task/1"]
    with pytest.raises(Gone, match="erased"):
        await there.get("task/2", version=1)


async def test_a_restored_instance_gets_its_lost_writes_back_and_its_new_ones_flow_out(here, there, backed_up):
    await here.observe("task/kept")
    await Sync(here, there).once()
    restore = await backed_up(here)
    lost = await here.observe("task/lost", {"n": 1})
    await there.observe("task/theirs")
    await Sync(here, there).once()
    here = await restore()
    await here.observe("task/new")
    await Sync(here, there).once()
    assert await names(here) == await names(there) == ["task/kept", "task/lost", "task/new", "task/theirs"]
    assert (await here.get("task/lost")).provenance == {"n": lost.id}
    assert (await here.verify()).ok


async def test_a_peer_restored_in_the_middle_of_a_sync_is_left_no_hole(here, opened, backed_up, monkeypatch):
    monkeypatch.setattr(flow, "BATCH", 2)
    old = await opened("there")
    restore = await backed_up(old)
    await fill(here, 7)

    async def accept(items):
        if peer.store is old and await names(old):
            peer.store = await restore()
        return await peer.store.accept(items)

    peer = Via(old, accept=accept)
    await Sync(here, peer).once()
    assert peer.store is not old
    assert await names(peer) == await names(here)


async def test_a_peer_restored_in_silence_is_noticed(here, opened, backed_up, monkeypatch):
    monkeypatch.setattr(session, "SILENCE_SECONDS", 0.05)
    peer = Via(await opened("there"))
    restore = await backed_up(peer.store)
    await here.observe("task/1")
    async with running(Sync(here, peer)):
        await arrives(peer, "task/1")
        peer.store = await restore()
        await arrives(peer, "task/1")


@pytest.mark.parametrize("fault", ["changed", "stripped"])
async def test_a_payload_that_a_relay_altered_is_refused_and_the_true_one_accepted_later(here, opened, fault):
    source, relay = await opened("source"), await opened("relay")
    await source.observe("task/1", {"fine": True})
    bad = await source.observe("task/2", {"cents": 100})
    await Sync(relay, source).once()
    altered = {
        "changed": 'change = CAST(\'{"fields":{"cents":900}}\' AS BLOB)',
        "stripped": "salt = NULL, change = NULL",
    }
    await relay.engine.write(lambda sql: sql.run(f"UPDATE log SET {altered[fault]} WHERE entity = 'task/2'"))
    with pytest.raises(SubstrateError, match=bad.id) as refusal:
        await asyncio.wait_for(Sync(here, relay).run(), 30)
    assert "payload" in str(refusal.value)
    assert await names(here) == []
    await Sync(here, source).once()
    assert (await here.get("task/2")).fields == {"cents": 100}


async def test_a_copied_database_is_named_at_once(opened, tmp_path):
    async with connect(tmp_path / "first.db") as first:
        await first.observe("task/1")
    shutil.copy(tmp_path / "first.db", tmp_path / "copy.db")
    with pytest.raises(Conflict, match=r"copy of the other's database.*substrate restore"):
        await Sync(await opened("first"), await opened("copy")).run()


@pytest.mark.parametrize("listen", [None, "127.0.0.1:0"], ids=["stream", "webhook"])
async def test_signals_wake_it_both_ways_and_nothing_echoes(here, there, listen):
    async with running(sync := Sync(here, there), listen=listen):
        await here.observe("task/ours")
        await arrives(there, "task/ours")
        await there.observe("task/theirs")
        await arrives(here, "task/theirs")
        await until(lambda: [tally.accepted for tally in sync.tallies.values()] == [1, 1])
        assert len((await there.subscriptions()).items) == (1 if listen else 0)
    assert (await there.subscriptions()).items == []
    assert [tally.duplicates for tally in sync.tallies.values()] == [0, 0]
    for store in (here, there):
        assert [event.entity for event in (await store.events()).items] == ["task/ours", "task/theirs"]


async def test_an_idle_sync_asks_nothing(here, there):
    asked = []

    async def replicas(**options):
        asked.append(options)
        return await there.replicas(**options)

    async with running(Sync(here, Via(there, replicas=replicas))):
        await asyncio.sleep(1)
    assert len(asked) == 1


async def test_a_principal_with_only_sync_grants_is_woken_and_sees_only_its_prefix(here, there, as_principal):
    async with running(Sync(here, await as_principal("van", sync=["ticket/acme/*"]))):
        await there.observe("ticket/other/1")
        await there.observe("ticket/acme/1")
        await arrives(here, "ticket/acme/1")
        await here.observe("ticket/acme/2")
        await arrives(there, "ticket/acme/2")
    assert await names(here) == ["ticket/acme/1", "ticket/acme/2"]


async def test_what_a_third_party_wrote_is_not_sent_straight_back(here, there, opened):
    await fill(third := await opened("third"), 5)
    await Sync(third, there).once()
    tallies = await Sync(here, there).once()
    assert (tallies["pull"].accepted, tallies["push"].accepted, tallies["push"].duplicates) == (5, 0, 0)


async def test_a_wider_scope_or_grant_leaves_no_hole(here, there, as_principal):
    for entity in ("bug/1", "note/1", "task/1"):
        await there.observe(entity)
    narrow = await as_principal("narrow", sync=["task", "bug"])
    await Sync(here, narrow, types=["task"]).once()
    assert await names(here) == ["task/1"]
    await Sync(here, narrow).once()
    assert await names(here) == ["bug/1", "task/1"]
    await Sync(here, await as_principal("wide", sync=["*"])).once()
    assert await names(here) == ["bug/1", "note/1", "task/1"]


@pytest.mark.parametrize("direction", ["push", "pull"])
async def test_one_direction_leaves_the_other_alone(here, there, direction):
    await here.observe("task/ours")
    await there.observe("task/theirs")
    await Sync(here, there, direction=direction).once()
    assert [len(await names(here)), len(await names(there))] == ([1, 2] if direction == "push" else [2, 1])


async def test_a_missing_grant_or_a_revocation_ends_it(here, there, as_principal):
    peer = await as_principal("van", sync=["task"])
    await here.observe("bug/1")
    with pytest.raises(Forbidden, match="bug/1"):
        await Sync(here, peer).run()
    with pytest.raises(Unauthorized, match="revoked"):
        async with running(Sync(here, peer, types=["task"])) as task:
            await there.revoke_principal("van")
            await until(task.done)


async def test_an_outage_is_waited_out_and_a_lost_reply_repeats_nothing(here, there):
    await here.observe("task/1")
    failures = [Unavailable("No answer."), Unavailable("No answer.")]

    async def accept(items):
        result = await there.accept(items)
        if failures:
            raise failures.pop()
        return result

    async with running(Sync(here, Via(there, accept=accept))):
        assert not failures
    assert (await there.info()).position == 1


async def test_a_second_run_goes_on_from_the_first(here, there):
    await fill(here, 3)
    await fill(there, 3, "bug/")
    await Sync(here, there).once()
    await here.observe("task/new")
    tallies = await Sync(here, there).once()
    assert [(tally.accepted, tally.duplicates) for tally in tallies.values()] == [(1, 0), (0, 0)]


async def test_batches_shrink_to_the_peers_limit(here, opened, tmp_path):
    await fill(here, 40, body="x" * 5000)
    async with serving(tmp_path / "small.db", limits=StoreLimits(request_bytes=50_000)) as small:
        await Sync(here, await opened(small.url, token=small.token)).once()
        assert await names(small.store) == await names(here)


async def test_a_long_first_sync_shows_progress(here, there, monkeypatch, caplog):
    monkeypatch.setattr(flow, "BATCH", 2)
    monkeypatch.setattr(flow, "PROGRESS_SECONDS", 0)
    await fill(there, 5)
    with caplog.at_level("INFO", "consumers"):
        await Sync(here, there).once()
    assert "Catching up (pull): 4 new so far, at position 4 of 5." in caplog.messages


async def test_the_status_gives_lag_and_last_success_and_adds_no_observation(here, there):
    sync = Sync(here, there, name="head office")
    assert [each.last_success for each in await sync.status()] == [None, None]
    await there.observe("task/1")
    await sync.once()
    await fill(here, 2, "note/")
    await fill(there, 3, "bug/")
    assert [(each.direction, each.lag) for each in await sync.status()] == [("push", 2), ("pull", 3)]
    found = await standings(here)
    assert [each[:4] for each in found] == [("head office", "pull", "*", None), ("head office", "push", "*", 2)]
    assert all(each.last_success for each in found)
    assert (await here.info()).position == 3


async def test_a_webhook_address_that_the_peer_cannot_reach_ends_it(here, there, monkeypatch):
    monkeypatch.setattr("consumers.kit.webhook.CHECK_SECONDS", 0.01)
    await there.observe("task/1")
    with socket.socket() as deaf, pytest.raises(Invalid, match="do not reach"):
        deaf.bind(("127.0.0.1", 0))
        await Sync(here, there).run(listen="127.0.0.1:0", url=f"http://127.0.0.1:{deaf.getsockname()[1]}/")


@pytest.mark.parametrize("options", [{"types": "task"}, {"types": ["thread"]}, {"direction": "up"}, {"name": ""}])
def test_bad_arguments_are_refused(options):
    with pytest.raises(Invalid):
        Sync(None, None, **options)
