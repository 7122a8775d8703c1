"""A store that the first release wrote, with a run killed in mid-call. If a test here fails, mend the code."""

import gzip
import json
import sqlite3
from contextlib import closing

import pytest

from harness import Runs
from substrate import EntityErased, Forbidden, Gone, Head, connect
from tests.release.make_format_1 import AWKWARD, ERASED_TEXT, FACTS, STORED, Recording, clerk
from tests.support.serving import serving

SAVED = json.loads(FACTS.read_text())
HEAD = Head.model_validate(SAVED["head"])


@pytest.fixture
def path(tmp_path):
    (copy := tmp_path / "old.db").write_bytes(gzip.decompress(STORED.read_bytes()))
    return str(copy)


@pytest.fixture
async def old(path):
    async with connect(path, writer="maker") as opened:
        yield opened


def assert_as_saved(page, saved):
    """A later version may add members, and nothing else."""
    assert [only(each.model_dump(mode="json"), like) for each, like in zip(page.items, saved, strict=True)] == saved


def only(value, like):
    if not isinstance(like, dict):
        return value
    return {name: value[name] if name == "fields" else only(value[name], like[name]) for name in like}


def test_the_file_is_small_and_of_format_1(path):
    with closing(sqlite3.connect(path)) as connection:
        assert connection.execute("PRAGMA user_version").fetchone() == (1,)
    assert STORED.stat().st_size < 200_000
    assert ERASED_TEXT.encode() not in gzip.decompress(STORED.read_bytes())


async def test_it_verifies_against_its_saved_head_and_no_other(old):
    assert (await old.verify(HEAD)).ok
    assert not (await old.verify(HEAD.model_copy(update={"position": HEAD.position - 1}))).ok


async def test_it_reads_as_it_did_and_a_rebuild_changes_nothing(old):
    assert (await old.rebuild()).repaired == 0
    assert_as_saved(await old.list(), SAVED["snapshots"])
    assert_as_saved(await old.events(), SAVED["events"])
    ops = {"observe", "correct", "unpin", "link", "unlink", "delete", "restore", "fork", "erase"}
    assert {event["data"]["op"] for event in SAVED["events"]} == ops


async def test_its_history_fork_links_words_and_cursor_are_there(old):
    history = (await old.history("task/2")).items
    assert [each.entity for each in history] == ["task/1", "task/1", "task/2"]
    assert json.dumps(history[0].body) == json.dumps(AWKWARD)
    assert (await old.get("task/1", version=1)).fields["status"] == "new"
    assert [each.relation for each in (await old.links("task/1")).items] == ["fixes"]
    assert [each.entity for each in (await old.search("roof")).items] == ["task/1"]
    assert await old.cursor("reader") == 5


async def test_its_keys_pins_deletions_and_erasures_still_hold(old):
    fields = {"status": "new", "owner": "a", **AWKWARD}
    assert (await old.observe("task/1", fields, body=AWKWARD, idempotency_key="first")).replayed
    assert (await old.observe("task/1", {"status": "open", "size": 4})).shadowed == ["status"]
    for name in ("note/hidden", "person/1"):
        with pytest.raises(Gone):
            await old.get(name)
    with pytest.raises(EntityErased):
        await old.observe("person/1", {"remark": "again"})


async def test_its_principal_keeps_its_token_and_its_grant(path):
    async with serving(path) as server, connect(server.url, token=SAVED["token"]) as viewer:
        assert (await viewer.get("task/1")).fields["status"] == "done"
        with pytest.raises(Forbidden):
            await viewer.observe("task/1", {"size": 5})


async def test_its_run_resumes_to_the_end_as_if_never_cut(old):
    paid, filed, model = [], [], Recording()
    runs = Runs(old, [clerk(paid.append, filed.append)], model=model)
    assert (await runs.get("december")).status == "running"

    run = await runs.resume("december")

    assert (run.status, run.fields["output"]) == ("succeeded", "Paid and filed.")
    assert (paid, filed) == ([34], [SAVED["key_in_flight"]])
    assert model.requests == SAVED["requests_to_come"]
    assert (await old.verify(HEAD)).ok
