"""Sync, backup and restore by their commands, with PostgreSQL on one side."""

from urllib.parse import urlsplit

import pytest

from consumers import Sync
from substrate import connect, keys
from tests.support.serving import serving


async def test_a_conflict_with_postgres_is_listed_until_settled_and_a_restore_gets_its_writes_back(
    processes, postgres, postgres_server, tmp_path
):
    async def command(*words):
        done = await processes.run(*words)
        assert done.code == 0, done.stderr
        return done

    async def conflicts(store):
        return (await command("list", "--conflicts", "--json", "--store", store)).json()

    async with connect(postgres) as office, connect(tmp_path / "van.db") as van:
        await office.observe("task/1", {"status": "open"})
        await command("backup", "office.backup", "--store", postgres)
        await van.observe("task/1", {"status": "closed"})
        await office.observe("task/2", {"status": "new"})
        await command("sync", "--store", "van.db", "--peer", postgres, "--once")
        status = await command("sync", "--status", "--store", "van.db", "--json")
        assert len(status.json()) == 2 and urlsplit(postgres).password not in status.stdout

        [listed] = await conflicts(postgres)
        assert (listed["entity"], listed["fields"]) == ("task/1", {"status": "closed"})
        assert [lost["value"] for lost in listed["conflicts"]["status"]] == ["open"]
        await office.observe("task/1", {"status": "done"})
        await Sync(van, office).once()
        assert await conflicts("van.db") == []

        await command("restore", "office.backup", "--store", url := postgres_server.create())
        async with connect(url) as restored:
            await restored.observe("task/3", {"status": "after"})
            await Sync(restored, van).once()
            for store in (restored, van):
                found = {each.entity: each.fields["status"] for each in (await store.list("task")).items}
                assert found == {"task/1": "done", "task/2": "new", "task/3": "after"}
                assert (await store.verify()).ok


@pytest.mark.parametrize("relay", ["file", "postgres"])
async def test_a_signed_writers_proof_reaches_a_peer_that_never_knew_the_writer(relay, request, tmp_path):
    middle_address = request.getfixturevalue("postgres") if relay == "postgres" else tmp_path / "middle.db"
    async with (
        serving(tmp_path / "origin.db") as origin,
        connect(middle_address) as middle,
        connect(tmp_path / "far.db") as far,
    ):
        public = keys.generate("fixer", tmp_path / "fixer.key")
        await origin.store.create_principal("fixer", read=["bug"], write=["bug"], public_key=public)
        async with connect(origin.url, key=tmp_path / "fixer.key") as fixer:
            await fixer.observe("bug/7", {"status": "fixed"})
        async with connect(origin.url, token=origin.token) as source:
            await Sync(middle, source, types=["bug"]).once()
            [written] = (await source.replicas(types=["bug"])).items
        await Sync(middle, far).once()

        assert written.proof
        for store in (middle, far):
            [arrived] = (await store.history("bug/7")).items
            assert (arrived.writer.id, arrived.writer.tier) == ("fixer", "signed")
            assert (await store.replicas(types=["bug"])).items == [written]
            assert (await store.verify()).ok
