import json
import sqlite3
from contextlib import closing

import pytest


@pytest.fixture
async def written(command):
    for n in (1, 2, 3):
        await command("observe", "task/1", f"word=number{n}")


def edit(database, table, old, new):
    """Change some text wherever a table holds it, behind the store's back."""
    with closing(sqlite3.connect(database)) as db, db:
        for (trigger,) in db.execute("SELECT name FROM sqlite_master WHERE type = 'trigger'").fetchall():
            db.execute(f'DROP TRIGGER "{trigger}"')
        for _, column, kind, *_ in db.execute(f"PRAGMA table_info({table})").fetchall():
            changed = f'CAST(replace("{column}", :old, :new) AS {kind})'
            found = f'instr(CAST("{column}" AS TEXT), :old)'
            db.execute(f'UPDATE {table} SET "{column}" = {changed} WHERE {found}', {"old": old, "new": new})
        assert db.total_changes


async def test_a_saved_head_still_holds_after_more_writes(either_store, written, command, ask, tmp_path):
    shown = await command("verify", "--save-head", "head.json")
    assert json.loads((tmp_path / "head.json").read_text())["signature"] in shown.stdout
    await command("observe", "task/2")
    assert "saved at position 3" in (await command("verify", "--head", "head.json")).stdout
    await command("verify", "--save-head", "head.json")
    assert json.loads((tmp_path / "head.json").read_text())["position"] == 4


async def test_an_edited_observation_is_named_and_no_head_is_saved(written, command, ask, database, tmp_path):
    edit(database, "log", "number2", "number9")
    assert "at position 2" in (await command("verify", "--save-head", "head.json", status=1)).stdout
    assert (await ask("verify", status=1))["damaged_position"] == 2
    assert not (tmp_path / "head.json").exists()


async def test_an_older_copy_fails_against_a_saved_head_and_does_not_replace_it(written, command, database, tmp_path):
    with closing(sqlite3.connect(database)) as now, closing(sqlite3.connect(tmp_path / "older.db")) as older:
        now.backup(older)
        await command("observe", "task/2")
        await command("verify", "--save-head", "head.json")
        older.backup(now)
    saved = (tmp_path / "head.json").read_bytes()
    await command("verify")
    await command("verify", "--head", "head.json", status=1)
    await command("verify", "--save-head", "head.json", status=1)
    assert (tmp_path / "head.json").read_bytes() == saved


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
async def test_a_head_is_read_however_it_was_saved(written, command, tmp_path, encoding):
    printed = (await command("verify", "--save-head", "head.json")).stdout
    for text in (printed, (await command("verify", "--json")).stdout, (tmp_path / "head.json").read_text()):
        (tmp_path / "copy").write_text(text, encoding=encoding, newline="\r\n")
        assert "saved at position 3" in (await command("verify", "--head", "copy")).stdout


@pytest.mark.parametrize("content", [b"", b"notes", b"{}", b'{"head": null}', b'{"origin": }', b"\xe9\xff\xfd{}"])
async def test_a_file_that_is_no_head_is_named_and_never_counts_as_a_pass(written, command, tmp_path, content):
    (tmp_path / "head.json").write_bytes(content)
    refused = await command("verify", "--head", "head.json", status=1)
    assert refused.stdout == "" and "head.json" in refused.stderr


async def test_saving_a_head_replaces_no_other_file(written, command):
    assert "not replaced" in (await command("verify", "--save-head", "substrate.db", status=1)).stderr
    assert "cannot be written" in (await command("verify", "--save-head", "no/folder/head.json", status=1)).stderr
    await command("verify")


async def test_rebuild_repairs_a_snapshot_that_verify_found_wrong(written, command, ask, database):
    edit(database, "snapshots", "number3", "number9")
    await command("verify", status=1)
    assert await ask("rebuild") == {"entities": 1, "repaired": 1}
    await command("verify")
    assert (await ask("get", "task/1"))["fields"] == {"word": "number3"}
