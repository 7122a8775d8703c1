import pytest

from substrate import connect
from substrate.errors import Invalid


async def test_many_snapshots_are_read_at_once_and_the_missing_are_named(store):
    await store.write_all([{"entity": f"t/{name}", "fields": {"a": name}} for name in ("a", "b", "deleted", "erased")])
    await store.delete("t/deleted")
    await store.erase("t/erased")
    found = await store.get_many(["t/b", "t/never", "t/deleted", "t/erased", "T/a", "t/b"])
    assert (found.items, found.missing) == ([await store.get("t/b"), await store.get("t/a")], ["t/never"])
    for wrong in ("t/a", ["t"], [f"t/{n}" for n in range(1001)]):
        with pytest.raises(Invalid):
            await store.get_many(wrong)


async def test_nothing_is_said_of_what_the_caller_may_not_read(server, local):
    await local.write_all([{"entity": "t/own/1"}, {"entity": "t/other/1"}])
    await local.observe("thread/private", {"participants": ["other"]})
    token = (await local.create_principal("tenant", read=["t/own/*", "thread"])).token
    names = ["t/own/1", "t/own/2", "t/other/1", "t/other/2", "thread/private", "thread/none", "_principal/tenant"]
    async with connect(server.url, token=token) as tenant:
        found = await tenant.get_many(names)
    assert ([each.entity for each in found.items], found.missing) == (["t/own/1"], ["t/own/2"])
