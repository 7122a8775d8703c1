"""A subscription knows the first position that it has missed since it was last whole."""

import random

import pytest

from substrate.model.subscriptions import Missed
from substrate.storage.tables import subscriptions
from substrate.storage.tables.subscriptions import Attempt, Progress
from substrate.webhooks import delivery
from substrate.webhooks.delivery import delivering
from tests.signals.test_webhooks import settled
from tests.support.following import write
from tests.support.receivers import hang


async def deliver(store, receiver, id, failing=()):
    """One run of a server, until nothing is due."""
    receiver.answer = lambda request: 500 if request.positions[0] in failing else 204
    async with delivering(store):
        return await settled(store, id)


async def test_the_first_miss_outlives_the_delivery_log_later_successes_and_restarts(local, receiver, monkeypatch):
    monkeypatch.setattr(subscriptions, "KEPT_DELIVERIES", 3)
    made = await receiver.subscribe(local)
    assert (made.first_missed, made.last_result) == (None, None)
    await write(local, 8)
    state = await deliver(local, receiver, made.id, failing=range(2, 9))
    assert (state.first_missed, state.last_result.status) == (2, 500)

    await write(local, 4)
    state = await deliver(local, receiver, made.id)

    assert (state.first_missed, state.last_result.ok, state.last_result.last_position) == (2, True, 12)


async def test_only_a_replay_of_all_that_was_missed_makes_it_whole(local, receiver, monkeypatch):
    monkeypatch.setattr(delivery, "STOP_SECONDS", 0.05)
    made = await receiver.subscribe(local)
    await write(local, 8)
    await deliver(local, receiver, made.id, failing=[2, 4, 7])

    await local.seek(made.id, 2)  # too late for the first
    assert (await deliver(local, receiver, made.id)).first_missed == 2
    assert (await local.seek(made.id, 0)).first_missed == 2
    assert (await deliver(local, receiver, made.id, failing=[4])).first_missed == 4

    await local.seek(made.id, 3)
    receiver.requests.clear()
    receiver.answer = lambda request: hang(request) if request.positions == [7] else 204
    async with delivering(local):
        await receiver.saw(7)
    assert (await local.seek(made.id, 8)).first_missed == 7  # the replay is cut short by a skip

    await local.seek(made.id, 6)
    assert (await deliver(local, receiver, made.id)).first_missed is None


async def test_what_a_seek_skips_on_purpose_is_not_missed(local, receiver):
    made = await receiver.subscribe(local)
    await write(local, 3)
    await local.seek(made.id, 2)

    assert (await deliver(local, receiver, made.id)).first_missed is None


@pytest.mark.parametrize(("kept", "replayed", "first"), [(100, False, 3), (100, True, None), (2, False, 1)])
async def test_failures_from_format_1_are_found_in_the_deliveries(local, receiver, monkeypatch, kept, replayed, first):
    monkeypatch.setattr(subscriptions, "KEPT_DELIVERIES", kept)
    made = await receiver.subscribe(local)
    await write(local, 6)
    await deliver(local, receiver, made.id, failing=[3, 5])
    if replayed:
        await local.seek(made.id, 2)
        await deliver(local, receiver, made.id)
    await local.engine.write(lambda sql: sql.run("UPDATE subscriptions SET first_missed = NULL, last_missed = NULL"))

    assert (await local.subscription(made.id)).first_missed == first
    await write(local, 1)
    assert (await deliver(local, receiver, made.id)).first_missed == first
    await local.seek(made.id, 0)
    assert (await deliver(local, receiver, made.id)).first_missed is None


def test_no_order_of_attempts_and_seeks_hides_an_event_that_never_arrived():
    chance = random.Random(13)
    for _ in range(300):
        due = sorted(chance.sample(range(1, 30), 10))
        progress, lost = Progress(0, 0, 0, 0, Missed()), set()
        for _ in range(30):
            batch = [position for position in due if position > progress.cursor][: chance.randint(1, 3)]
            if not batch or chance.random() < 0.2:
                progress = progress._replace(cursor=chance.randrange(30))
                continue
            ok = chance.random() < 0.8
            progress = progress.after(Attempt("", 1, batch[0], batch[-1], len(batch), ok, None, None, 0, 0))
            lost = lost - set(batch) if ok else lost | set(batch)
            assert all(progress.missed.first <= position <= progress.missed.last for position in lost)
        assert progress._replace(cursor=max(progress.missed.first - 1, 0)).passing(due[-1]).missed == Missed()
