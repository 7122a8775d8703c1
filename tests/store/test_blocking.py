import asyncio
import inspect

import pytest

from substrate import Invalid, NotFound, Store, SyncStore, connect_sync
from substrate.blocking import Bridge


def test_it_has_every_method_of_the_store():
    methods = {name for name, _ in inspect.getmembers(Store, callable) if not name.startswith("_")}
    assert methods - set(dir(SyncStore)) == set()


@pytest.mark.parametrize("over_http", [False, True])
async def test_it_works_on_a_file_and_over_http(server, database, over_http):
    def use():
        with connect_sync(server.url if over_http else database, token=server.token) as store:
            store.observe("task/1", fields={"a": 1})
            assert store.get("task/1").fields == {"a": 1}
            assert next(store.follow(after=0)).entity == "task/1"
            with pytest.raises(NotFound):
                store.get("task/2")
        with pytest.raises(Invalid, match="closed"):
            store.get("task/1")

    await asyncio.to_thread(use)


def test_a_blocking_call_from_the_stores_own_thread_is_refused_instead_of_hanging(database):
    async def work():
        return store.info()

    with connect_sync(database) as store, pytest.raises(Invalid, match="own thread"):
        Bridge(store).block(work(), "unused")
