"""Stores and a backup in each format, with a run killed in mid-call. If one fails, mend the code."""

import gzip
import json
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import pytest

from harness import Runs
from substrate import EntityErased, Forbidden, Gone, Head, connect
from substrate.storage.addresses import open_database
from substrate.storage.sqlite.schema import MIGRATIONS
from tests.release.make_format_1 import AWKWARD, BACKUP, DUMP, ERASED_TEXT, FACTS, STORED, TYPES, Recording, clerk
from tests.release.make_format_2 import LONG_BODY, UPDATE
from tests.support.backups import restore
from tests.support.postgres import sql
from tests.support.serving import serving

KINDS = ["sqlite", "postgres", "backup to sqlite", "backup to postgres"]


@pytest.fixture(params=range(1, len(MIGRATIONS) + 1))
def format(request):
    return request.param


@pytest.fixture
def folder(format):
    return Path(__file__).with_name(f"format_{format}")


@pytest.fixture(params=KINDS)
def kind(request):
    return request.param


@pytest.fixture
def saved(kind, folder):
    return json.loads((folder / FACTS.name).read_text())["postgres" if kind == "postgres" else "sqlite"]


@pytest.fixture
def head(saved):
    return Head.model_validate(saved["head"])


@pytest.fixture
def empty(request, kind, tmp_path):
    return request.getfixturevalue("postgres") if kind.endswith("postgres") else str(tmp_path / "old.db")


@pytest.fixture
async def address(kind, folder, empty, tmp_path, monkeypatch):
    if kind == "sqlite":
        unpack(folder / STORED.name, empty)
    elif kind == "postgres":
        sql(empty, (folder / DUMP.name).read_text(encoding="utf-8"))
    else:
        with closing(sqlite3.connect(file := unpack(folder / BACKUP.name, tmp_path / "backup"))) as connection:
            [(taken_at,)] = connection.execute("SELECT taken_at FROM backup")
        with monkeypatch.context() as patch:  # this machine's clock may be behind the one that took the backup
            now = max(time.time_ns(), (taken_at + 1) * 10**6)
            patch.setattr(time, "time_ns", lambda: now)
            await restore(file, empty)
    return empty


@pytest.fixture
async def old(address):
    async with connect(address, writer="maker") as opened:
        yield opened


def unpack(stored, path):
    Path(path).write_bytes(gzip.decompress(stored.read_bytes()))
    return path


def assert_as_saved(page, saved):
    """A later version may add members, and nothing else."""
    assert [only(each.model_dump(mode="json"), like) for each, like in zip(page.items, saved, strict=True)] == saved


def only(value, like):
    if not isinstance(like, dict):
        return value
    return {name: value[name] if name == "fields" else only(value[name], like[name]) for name in like}


@pytest.mark.parametrize("stored", [STORED, BACKUP], ids=["store", "backup"])
def test_the_file_is_small_and_of_its_format(stored, format, folder, tmp_path):
    stored = folder / stored.name
    with closing(sqlite3.connect(path := unpack(stored, tmp_path / "file"))) as connection:
        assert connection.execute("PRAGMA user_version").fetchone() == (format,)
    assert stored.stat().st_size < 200_000
    assert ERASED_TEXT.encode() not in path.read_bytes()


def test_the_dump_is_small_and_of_its_format(postgres, format, folder):
    sql(postgres, dump := (folder / DUMP.name).read_text(encoding="utf-8"))
    assert sql(postgres, "SELECT version FROM store_format") == [(format,)]
    assert len(dump) < 300_000 and ERASED_TEXT.encode().hex() not in dump


async def test_it_verifies_reads_as_it_did_and_needs_no_rebuild(old, saved, head):
    assert (await old.verify(head)).ok
    assert not (await old.verify(head.model_copy(update={"position": head.position - 1}))).ok
    assert (await old.rebuild()).repaired == 0
    assert_as_saved(await old.list(), saved["snapshots"])
    assert_as_saved(await old.events(types=TYPES), saved["events"])
    assert_as_saved(await old.subscriptions(), saved["subscriptions"])
    ops = {"observe", "correct", "unpin", "link", "unlink", "delete", "restore", "fork", "erase"}
    assert {event["data"]["op"] for event in saved["events"]} == ops


async def test_its_history_links_words_and_what_is_outside_the_log_are_there(old, address):
    history = (await old.history("task/2")).items
    assert [each.entity for each in history] == ["task/1", "task/1", "task/2"]
    assert json.dumps(history[0].body) == json.dumps(AWKWARD)
    assert (await old.get("task/1", version=1)).fields["status"] == "new"
    assert [each.relation for each in (await old.links("task/1")).items] == ["fixes"]
    assert [each.entity for each in (await old.search("roof")).items] == ["task/1"]
    assert await old.cursor("reader") == 5
    assert (await old.get("count/1", version=65)).fields == {"n": 65}
    assert [(each.type, each.guests) for each in (await old.policies()).items] == [("feedback", "submit")]
    with closing(open_database(address)) as database, database.read() as tables:
        assert tables.all("SELECT entity, model FROM embeddings") == [("task/2", "m")]


async def test_its_keys_pins_deletions_and_erasures_still_hold(old):
    fields = {"status": "new", "owner": "a", **AWKWARD}
    assert (await old.observe("task/1", fields, body=AWKWARD, idempotency_key="first")).replayed
    assert (await old.observe("task/1", {"status": "open", "size": 4})).shadowed == ["status"]
    for name in ("note/hidden", "person/1"):
        with pytest.raises(Gone):
            await old.get(name)
    with pytest.raises(EntityErased):
        await old.observe("person/1", {"remark": "again"})


@pytest.mark.parametrize("format", [2])
async def test_its_compressed_bodies_updates_indexes_and_deferred_erasure_still_hold(old, address):
    with closing(open_database(address)) as database, database.read() as tables:
        assert tables.all("SELECT entity FROM log WHERE body_frame IS NOT NULL AND type = 'card' ORDER BY entity") == [
            ("card/1",),
            ("card/2",),
        ]
    assert (await old.history("card/1")).items[0].body == LONG_BODY
    assert (await old.observe("card/1", **UPDATE, idempotency_key="update")).replayed
    assert (await old.get("card/1")).fields["tries"] == 2 and "tries" in (await old.get("card/2")).conflicts
    assert ("card", "checks.qa", True) in [(each.type, each.field, each.ready) for each in (await old.indexes()).items]
    assert [each.entity for each in (await old.list("card", where={"checks.qa": "passed"})).items] == ["card/1"]
    assert [len((await old.search(words)).items) for words in ("京都", "東京")] == [1, 0]
    assert (await old.scrub()).entities == 1


async def test_its_principal_keeps_its_token_and_its_grant(address, saved):
    async with serving(address) as server, connect(server.url, token=saved["token"]) as viewer:
        assert (await viewer.get("task/1")).fields["status"] == "done"
        with pytest.raises(Forbidden):
            await viewer.observe("task/1", {"size": 5})


async def test_its_run_resumes_to_the_end_as_if_never_cut(old, kind, saved, head):
    paid, filed, model = [], [], Recording()
    runs = Runs(old, [clerk(paid.append, filed.append)], model=model)
    assert (await runs.get("december")).status == "running"

    run = await runs.resume("december")
    if kind.startswith("backup"):
        assert (run.status, run.reason, filed) == ("needs_review", "restored", [])
        await runs.review("december", "continue")
        run = await runs.resume("december")

    assert (run.status, run.fields["output"]) == ("succeeded", "Paid and filed.")
    assert (paid, filed) == ([34], [saved["key_in_flight"]])
    assert model.requests == saved["requests_to_come"]
    assert (await old.verify(head)).ok
