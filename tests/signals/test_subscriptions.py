import pytest

from substrate import Conflict, CursorAhead, Invalid, NotFound
from substrate.storage.tables import subscriptions
from tests.support.following import write
from tests.support.processes import free_port


@pytest.fixture
def url():
    return f"http://127.0.0.1:{free_port()}/"


async def test_the_secret_is_given_once(store, url):
    made = await store.subscribe(url)

    assert made.secret.startswith("whsec_")
    assert made.secret not in repr(made)
    assert (await store.subscription(made.id)).secret is None
    assert [listed.secret for listed in (await store.subscriptions()).items] == [None]


async def test_lag_counts_the_events_in_scope_that_are_due(local, url):
    await write(local, 3, "bug")
    await write(local, 2, "task")

    assert (await local.subscribe(url)).lag == 0
    assert (await local.subscribe(url, after=0, entity="task/1")).lag == 1
    bugs = await local.subscribe(url, after=0, types=["Bug"])
    assert (bugs.types, bugs.lag) == (["bug"], 3)
    assert (await local.seek(bugs.id, 2)).lag == 1


@pytest.mark.parametrize(
    "bad",
    [
        "",
        "localhost:8801",
        "ftp://127.0.0.1/",
        "http://",
        "http://127.0.0.1:99999/",
        "http://127.0.0.1:x/",
        "http://127.0.0.1/a b",
        "http://127.0.0.1/\r\nx:y",
        "http://ana:hunter2@127.0.0.1/",
    ],
)
async def test_an_unusable_url_is_refused(local, bad):
    with pytest.raises(Invalid, match="url") as refusal:
        await local.subscribe(bad)

    assert "hunter2" not in str(refusal.value)
    assert (await local.subscriptions()).items == []


async def test_a_bad_scope_or_position_is_refused(store, url):
    with pytest.raises(Invalid):
        await store.subscribe(url, types=["task"], entity="task/1")
    with pytest.raises(CursorAhead):
        await store.subscribe(url, after=1)
    made = await store.subscribe(url)
    with pytest.raises(CursorAhead):
        await store.seek(made.id, 1)
    with pytest.raises(Invalid, match="after"):
        await store.deliveries(made.id, after="yesterday")


async def test_a_removed_subscription_is_not_found(store, url):
    id = (await store.subscribe(url)).id
    await store.unsubscribe(id)

    for call in (store.subscription, store.unsubscribe, store.deliveries, lambda id: store.seek(id, 0)):
        with pytest.raises(NotFound):
            await call(id)


async def test_subscriptions_are_paged_and_bounded(local, url, monkeypatch):
    monkeypatch.setattr(subscriptions, "MAX_SUBSCRIPTIONS", 3)
    ids = sorted([(await local.subscribe(url)).id for _ in range(3)])

    first = await local.subscriptions(limit=2)
    second = await local.subscriptions(after=first.next, limit=2)
    assert [one.id for one in first.items + second.items] == ids
    assert second.next is None
    with pytest.raises(Conflict, match="Remove one"):
        await local.subscribe(url)


async def test_a_subscription_belongs_to_its_owner(local, url):
    id = (await local.subscribe(url)).id

    assert (await local.engine.read(lambda sql: subscriptions.page(sql, "stranger", None, 10))).items == []
    with pytest.raises(NotFound):
        await local.engine.write(lambda sql: subscriptions.remove(sql, "stranger", id))
