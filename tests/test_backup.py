"""A copy of a store is whole or does not exist, overwrites nothing, and never leaves two stores with one origin."""

import asyncio
import os
import sqlite3
import time
from contextlib import closing, contextmanager
from itertools import count

import pytest

from substrate import Conflict, Incompatible, Unavailable, connect
from substrate.storage import backup, copying, moving
from substrate.storage.addresses import open_database, shown
from tests.support.backups import back_up, restore
from tests.support.postgres import PASSWORD, sql
from tests.support.serving import serving
from tests.support.waiting import until


@pytest.fixture
def fresh(request, tmp_path):
    """The address of a new store of either kind."""
    numbers = count()

    def address(kind="file"):
        if kind == "file":
            return str(tmp_path / f"{next(numbers)}.db")
        request.getfixturevalue("postgres")
        return request.getfixturevalue("postgres_server").create()

    return address


async def fill(store):
    await store.observe("task/é 1", {"title": "mend the roof", "big": 2**70, "nul": "\0"}, idempotency_key="k")
    await store.write({"entity": "task/é 1", "op": "link", "link": {"relation": "fixes", "to": "task/2"}})
    await store.write_all([{"entity": "task/2", "fields": {"n": n}, "body": "x" * 100} for n in range(80)])
    await store.observe("note/secret", {"text": "gone"})
    await store.write({"entity": "note/secret", "op": "erase"})
    await store.save_cursor("mine", 2)
    await store.subscribe("http://127.0.0.1:9/", types=["unused"], after=0)
    await store.search("roof")
    return await store.create_principal("ana", read=["task"])


async def contents(store):
    events = await store.events(types=["task", "note"], limit=1000)
    found = await store.search("roof")
    lists = await store.list("task"), await store.subscriptions(), await store.links("task/2")
    return events.items, found.items, lists, await store.cursor("mine")


def names(folder):
    return sorted(each.name for each in folder.iterdir())


def move(source, url, wrap=lambda target: target):
    with closing(open_database(source)) as file, closing(open_database(url)) as target:
        return moving.move(file, wrap(target), shown(url))


@pytest.mark.parametrize(("old", "new"), [("file", "file"), ("file", "postgres"), ("postgres", "file")])
async def test_a_restore_brings_everything_back_under_a_new_origin(fresh, tmp_path, monkeypatch, old, new):
    monkeypatch.setattr(copying, "PAGE_BYTES", 2000)
    old, new = fresh(old), fresh(new)
    async with connect(old) as store:
        ana = await fill(store)
        before, info, head = await contents(store), await store.info(), (await store.verify()).head
        await back_up(old, tmp_path / "b")
        lost = await store.observe("task/lost", {})
    started = time.time_ns() // 1000
    await restore(tmp_path / "b", new)

    async with connect(new) as store:
        now = await store.info()
        assert await contents(store) == before and (await store.verify(head)).ok
        assert now.origin != info.origin and now.earlier_origins == [info.origin] and now.position >= started
        [event] = (await store.events(after=lost.position)).items
        assert (event.entity, event.fields["position"]) == (f"_restore/{now.origin}", info.position)
        assert (await store.observe("task/new", {})).position == now.position + 1
        await store.save_cursor("past", lost.position)
        assert [each.lag for each in (await store.cursors()).items] == [info.position, 2]
    async with serving(new) as server, connect(server.url, token=ana.token) as guest:
        assert (await guest.get("task/2")).fields == {"n": 79}


async def test_a_restored_store_is_backed_up_and_restored_again(fresh, tmp_path):
    address, origins = fresh(), []
    for name in "ab":
        async with connect(address) as store:
            await store.observe("task/1", {name: 1})
            origins.append((await store.info()).origin)
        await back_up(address, tmp_path / name)
        await restore(tmp_path / name, address := fresh())
    async with connect(address) as store:
        await store.save_cursor("start", 0)
        assert (await store.info()).earlier_origins == origins
        assert (await store.verify()).observations == (await store.cursors()).items[0].lag == 4


@pytest.mark.parametrize("kind", ["file", "postgres"])
async def test_a_backup_beside_a_busy_writer_is_one_private_consistent_view(fresh, tmp_path, processes, kind):
    async with connect(address := fresh(kind)) as store:
        await store.observe("pair/0", {})
        command = processes.start("backup", "b", "--store", address, "--json")
        for n in count():
            await store.write_all([{"entity": f"pair/{side}", "fields": {"n": n}} for side in "ab"])
            await asyncio.sleep(0.005)
            if command.code is not None:
                break
    assert command.code == 0 and command.json()["observations"] % 2 == 1, command.stderr
    assert (tmp_path / "b").stat().st_mode & 0o777 == 0o600
    restored = await processes.run("restore", "b", "--store", "new.db")
    assert restored.code == 0 and "revocations and erasures" in restored.stderr
    async with connect(tmp_path / "new.db") as store:
        assert (await store.get("pair/a")).fields == (await store.get("pair/b")).fields


async def test_nothing_is_overwritten_and_a_backup_is_no_store(fresh, tmp_path, postgres):
    file = tmp_path / "b"
    async with connect(address := fresh()) as store, connect(postgres):
        await store.observe("task/1", {})
        await back_up(address, file)
    saved = file.read_bytes()
    (tmp_path / "lost.db-wal").write_bytes(b"the last writes")
    with pytest.raises(Conflict, match="never replaces"):
        await back_up(address, file)
    for taken in (address, postgres, str(file), str(tmp_path / "lost.db")):
        with pytest.raises(Conflict, match=r"never overwrites|last writes"):
            await restore(file, taken)
    with pytest.raises(Incompatible, match="is a backup"):
        async with connect(file):
            pass
    with pytest.raises(Incompatible, match="is a store, not a backup"):
        await restore(address, fresh())
    assert file.read_bytes() == saved


@pytest.mark.parametrize("harm", ["cut", "empty", "text", "cursor", "log", "clock"])
async def test_a_bad_backup_restores_nothing(fresh, tmp_path, postgres, monkeypatch, harm):
    file = tmp_path / "b"
    async with connect(address := fresh()) as store:
        await fill(store)
    await back_up(address, file)
    if harm == "clock":
        monkeypatch.setattr(time, "time_ns", lambda: 10**18)
    elif harm in ("cursor", "log"):
        with closing(sqlite3.connect(file)) as raw, raw:
            raw.execute("UPDATE cursors SET position = 1" if harm == "cursor" else "UPDATE log SET body = x'31'")
            if harm == "log":  # so that only the log's own digests can tell
                raw.execute("UPDATE backup SET fingerprint = ?", [copying.fingerprint(backup.Transaction(raw))])
    else:
        file.write_bytes({"cut": file.read_bytes()[:100_000], "empty": b"", "text": b"hello" * 100}[harm])
    before = names(tmp_path)
    for target in (fresh(), postgres):
        with pytest.raises((Incompatible, Conflict)):
            await restore(file, target)
    assert names(tmp_path) == before and sql(postgres, "SELECT count(*) FROM origins") == [(0,)]


async def test_a_damaged_store_is_neither_backed_up_nor_moved(fresh, tmp_path, postgres):
    async with connect(address := fresh()) as store:
        await store.observe("task/1", {}, body="true")
        with closing(sqlite3.connect(address)) as raw, raw:
            raw.execute("UPDATE log SET body = x'31'")
        for copy in (back_up(address, tmp_path / "b"), asyncio.to_thread(move, address, postgres)):
            with pytest.raises(Conflict, match="damaged at position 1"):
                await copy
        await store.observe("task/2", {})
    assert not os.path.exists(tmp_path / "b") and sql(postgres, "SELECT count(*) FROM log") == [(0,)]


def test_every_table_of_postgres_but_its_text_index_and_format_is_copied(postgres):
    open_database(postgres).close()
    found = {name for (name,) in sql(postgres, "SELECT tablename FROM pg_tables WHERE schemaname = 'substrate'")}
    assert {name for name in found if not name.startswith("search_")} - {"store_format"} == {
        table.name for table in copying.tables()
    }


async def test_a_move_keeps_everything_and_every_acknowledged_write(fresh, postgres, processes):
    async with connect(address := fresh()) as store:
        await fill(store)
        before, origin, receipts = await contents(store), (await store.info()).origin, []
        command = processes.start("move", "--store", address, "--to", postgres)
        with pytest.raises(Unavailable, match="moved to postgresql://"):
            while command.code in (None, 0):
                receipts.append(await store.observe("busy/1", {}))
                await asyncio.sleep(0.005)
        await until(lambda: command.code is not None)
        assert command.code == 0, command.stderr
        with pytest.raises(Unavailable, match="was moved to") as refusal:
            await store.save_cursor("mine", 3)
    assert PASSWORD not in command.stdout + command.stderr + str(refusal.value)

    async with connect(postgres) as store:
        assert await contents(store) == before and (await store.verify()).ok
        assert (await store.observe("busy/1", {})).id == f"{origin}-{receipts[-1].position + 1}"
    with pytest.raises(Conflict, match="was moved to"):
        await asyncio.to_thread(move, address, fresh("postgres"))


async def test_a_move_to_a_used_database_leaves_the_file_in_use(fresh, postgres):
    async with connect(address := fresh()) as store, connect(postgres):
        with pytest.raises(Conflict, match="never overwrites"):
            await asyncio.to_thread(move, address, postgres)
        await store.observe("task/1", {})


class LosesCommit:
    """A database whose first commit reports failure, and which may then stay away."""

    def __init__(self, database, saved, away):
        self._database, self._saved, self._away, self._failed = database, saved, away, False

    @contextmanager
    def write(self):
        first, self._failed = not self._failed, True
        if self._away and not first:
            raise Unavailable("Away.")
        with self._database.write() as sql:
            yield sql
            if first and not self._saved:
                raise Unavailable("Lost.")
        if first:
            raise Unavailable("Lost.")


@pytest.mark.parametrize("saved", [False, True])
@pytest.mark.parametrize("away", [False, True])
async def test_a_move_cut_at_its_commit_leaves_one_store_and_can_be_finished(fresh, postgres, saved, away):
    async with connect(address := fresh()) as store:
        await store.observe("task/1", {})
        attempt = asyncio.to_thread(move, address, postgres, lambda target: LosesCommit(target, saved, away))
        if saved and not away:
            await attempt
        else:
            with pytest.raises(Unavailable, match="again to finish" if away else "still the store"):
                await attempt
            if away:
                with pytest.raises(Unavailable, match="being moved"):
                    await store.observe("task/1", {})
            else:
                await store.save_cursor("still-writable", 1)
            await asyncio.to_thread(move, address, postgres)
        with pytest.raises(Unavailable, match="was moved"):
            await store.observe("task/1", {})
    async with connect(postgres) as store:
        assert (await store.verify()).observations == 1
