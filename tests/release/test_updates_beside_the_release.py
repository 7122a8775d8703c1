import sys

import pytest

from substrate import Invalid, connect, keys

READ_LAST_EVENT = """
import sys, substrate
with substrate.connect_sync(sys.argv[1], token=sys.argv[2]) as store:
    event = store.events().items[-1]
    print(event.truncated, event.fields)
"""


async def test_the_release_takes_the_results_of_updates_and_says_that_it_cannot_make_them(released, server, tmp_path):
    old = await released.serve("old.db")
    ours = server.store
    key = tmp_path / "fixer.key"
    await ours.create_principal("fixer", public_key=keys.generate("fixer", key), read=["*"], write=["*"], admin=["*"])
    async with connect(old.url, token=old.token) as theirs, connect(server.url, key=key) as signed:
        await theirs.observe("task/1", {"n": 100})
        for writer in (ours, signed):
            await writer.observe("task/1", {"old": 1}, merge={"checks": {"qa": "passed"}}, append={"notes": ["seen"]})
            await writer.observe("task/1", merge={"old": None})
            await writer.write_all([{"entity": "task/1"}, {"entity": "task/1", "increment": {"n": 1}}])
            await writer.observe("task/1", {"a": 1}, expect={"where": {"checks.qa": "passed"}})
        await signed.observe("task/gone", increment={"n": 1})
        await signed.erase("task/gone", scrub=False)
        await ours.observe("task/2", {"status": "done", "log": "x" * 20_000})
        event = await released.spawn(sys.executable, "-c", READ_LAST_EVENT, server.url, server.token).wait()
        assert event.stdout.strip() == "True {'status': 'done'}", event.stderr

        await theirs.accept((await ours.replicas()).items)
        await ours.accept((await theirs.replicas()).items)
        here = await ours.get("task/1")
        there = await theirs.get("task/1")
        assert here.fields == there.fields == {"n": 2, "a": 1, "checks": {"qa": "passed"}, "notes": ["seen", "seen"]}
        assert here.conflicts == there.conflicts
        assert [lost.value for lost in here.conflicts["n"]] == [100]
        assert (await ours.verify()).ok
        assert (await theirs.verify()).ok
        assert (await theirs.events()).items[-1].omitted == ["status", "log"]

        for lacked, write in {
            "increment": {"increment": {"n": 1}},
            "expect.where": {"expect": {"where": {"n": 2}}},
            "scrub": {"op": "erase", "scrub": False},
        }.items():
            with pytest.raises(Invalid, match=f"runs an earlier Substrate, which lacks {lacked}. Nothing was written"):
                await theirs.write_all([{"entity": "task/1"}, {"entity": "task/1", **write}])
        await theirs.observe("task/1", {"a": 2}, merge={}, expect={"where": {}})
