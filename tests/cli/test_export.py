import csv
import io
import json
import sqlite3
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from substrate.errors import Unavailable
from substrate.transfer import cells, csv_rows, exporting, sql_tables
from substrate.transfer.report import Report
from substrate.transfer.rows import Options

FORMATS = ["json", "jsonl", "csv"]
FORMULAS = ["=1+1", "+1", "-A1", "@SUM(A1)", "\t=1", "\r=1", " =1", "a;=1"]
AWKWARD = [*FORMULAS, "007", "12", "1,5", "TRUE", "", "'", "'tis", '"q"', "a\r\nb", "\0", "é", "[1]", "plain"]
VALUES = [*AWKWARD, None, True, -5, 1.234, 1e22, 10**30, [1, ";=1"], {"a": {}}]
NAMES = ["entity", "fields", "op", "hash", "id", "Due Date", "dueDate", "A", "a", *AWKWARD]


async def same_after_import(command, ask, file, keys):
    await command("import", file, "--store", "copy.db")
    ours, theirs = await ask("list"), await ask("list", "--store", "copy.db")
    assert ours
    assert json.dumps([[s[key] for key in keys] for s in ours], sort_keys=True) == json.dumps(
        [[s[key] for key in keys] for s in theirs], sort_keys=True
    )
    assert (await ask("import", file, "--store", "copy.db"))["written"] == 0
    assert (await ask("import", file))["written"] == 0


@pytest.mark.parametrize("format", FORMATS)
async def test_snapshots_import_back_equal(local, command, ask, format):
    await local.write_all([{"entity": f"t/{n:03}", "fields": {"mixed": value}} for n, value in enumerate(VALUES)])
    await local.write_all([{"entity": f"u/{n}, é ", "fields": {"text": value}} for n, value in enumerate(AWKWARD)])
    await local.observe("v/names", dict.fromkeys(NAMES, 1))
    await local.observe("v/empty")
    await command("export", "-o", f"out.{format}")
    await same_after_import(command, ask, f"out.{format}", ["entity", "fields"])


@pytest.mark.parametrize("format", FORMATS)
async def test_history_imports_back_with_pins_forks_and_deletions(either_store, local, command, ask, format):
    await local.observe("t/z", {"a": 1, "b": 2, "c": 3}, kind="12", body="=text")
    await local.correct("t/z", {"a": 5, "b": 6})
    await local.observe("t/z", {"a": 9}, body={"x": 1})
    await local.unpin("t/z", ["b"])
    await local.fork("t/a", "t/z", version=2, fields={"d": 1}, unset=["c"])
    await local.observe("t/gone")
    await local.delete("t/gone")
    await local.write_all([{"entity": f"t/n{n % 2}", "fields": {"n": n}} for n in range(120)])
    await command("export", "--history", "-o", f"out.{format}")
    await same_after_import(command, ask, f"out.{format}", ["entity", "fields", "version", "pinned"])
    assert [fact["body"] for fact in await ask("history", "t/z", "--store", "copy.db")][:3] == ["=text", None, {"x": 1}]


async def test_an_erased_entity_is_left_out_of_the_history(local, command):
    await local.write_all([{"entity": "t/1", "fields": {"a": 1}}, {"entity": "t/2"}])
    await local.write({"entity": "t/1", "op": "erase"})
    result = await command("export", "--history")
    assert json.loads(result.stdout)["entity"] == "t/2"
    assert "Erased entities left out: 1" in result.stderr


async def test_an_export_is_narrowed_by_type_and_condition(local, ask):
    await local.write_all([{"entity": f"{type}/{n}", "fields": {"n": n}} for type in "tu" for n in (1, 2)])
    assert [row["entity"] for row in await ask("export", "t", "--where", "n>1")] == ["t/2"]
    assert [row["entity"] for row in await ask("export", "--type", "u", "--history")] == ["u/1", "u/2"]
    assert await ask("export", "none") == []


@pytest.mark.parametrize("separator", ",;")
async def test_no_cell_or_heading_runs_as_a_formula(local, command, separator):
    await local.observe("t/1", {text: text for text in FORMULAS})
    text = (await command("export", "--format", "csv")).stdout
    found = [cell for row in csv.reader(io.StringIO(text), delimiter=separator) for cell in row]
    assert "'=1+1" in text
    assert [cell for cell in found if cell.lstrip().startswith(tuple("=+-@"))] == []


async def test_a_failed_export_leaves_the_earlier_file(local, command, tmp_path, monkeypatch):
    async def failing(records, format, out, encode):
        out.write(b"half")
        raise Unavailable("The server went away.")

    (tmp_path / "out.json").write_text("good")
    monkeypatch.setattr(exporting, "write", failing)
    await command("export", "-o", "out.json", status=1)
    assert (tmp_path / "out.json").read_text() == "good"
    assert not list(tmp_path.glob(".substrate-draft-*"))


async def test_an_export_does_not_replace_a_store(command):
    await command("observe", "t/1")
    assert "is a database" in (await command("export", "-o", "substrate.db", status=1)).stderr


TEXTS = st.text("01.,;'\"=-e+ \n\r[]aA\ufeff\x1a", max_size=6) | st.text(max_size=4)


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(TEXTS, st.lists(TEXTS | st.integers() | st.floats(allow_nan=False, allow_infinity=False), max_size=4))
def test_any_column_reads_back_as_it_was(name, values):
    mixed, file = not all(isinstance(value, str) for value in values), io.StringIO(newline=None)
    body = [[f"t/{n}", cells.spell(value, among_values=mixed)] for n, value in enumerate(values)]
    csv.writer(file).writerows([["entity", cells.spell_heading(name)], *body])
    read = [row.write["fields"][name] for row in csv_rows.read(file, Options(), Report())]
    assert repr(read) == repr(values)


def query(path, statement):
    with closing(sqlite3.connect(path)) as database:
        database.row_factory = sqlite3.Row
        return [dict(row) for row in database.execute(statement)]


async def test_a_sqlite_export_has_a_plain_table_for_each_type(either_store, local, command):
    await local.observe("task/1", {"n": 2, "cost": 1, "done": True, "zip": "007", "meta": {"tags": ["é"]}})
    await local.observe("task/2", {"n": 10, "cost": 0.5, "zip": None})
    await local.write_all([{"entity": name} for name in ("task0/1", "select/1", "sqlite_x/1", "gone/1")])
    await local.delete("gone/1")
    assert "sqlite-x" in (await command("export", "--format", "sqlite", "-o", "out")).stderr

    tables = query("out", "SELECT name FROM sqlite_schema WHERE type = 'table' ORDER BY name")
    assert [table["name"] for table in tables] == ["select", "sqlite-x", "task", "task0"]
    first = "SELECT entity, _version, done, zip, json_extract(meta, '$.tags[0]') AS tag FROM task WHERE n < 3"
    assert query("out", first) == [{"entity": "task/1", "_version": 1, "done": 1, "zip": "007", "tag": "é"}]
    types = {column["name"]: column["type"] for column in query("out", "PRAGMA table_info(task)")}
    assert (types["n"], types["cost"], types["zip"]) == ("INTEGER", "REAL", "TEXT")


async def test_a_sqlite_export_keeps_each_value_of_a_mixed_column(local, command):
    values = ["007", 7, 7.0, "a\0b", 2**63 - 1, None]
    await local.write_all([{"entity": f"t/{n}", "fields": {"a": value}} for n, value in enumerate(values)])
    await local.write_all([{"entity": f"u/{n}", "fields": {"a": value}} for n, value in enumerate([2**53 + 1, 0.5])])
    await local.observe("v/1", {"a": 10**30})
    await command("export", "-o", "out.db")
    found = [row["a"] for type in "tuv" for row in query("out.db", f"SELECT a FROM {type} ORDER BY entity")]
    assert repr(found) == repr([*values, 2**53 + 1, 0.5, str(10**30)])


async def test_a_sqlite_export_loses_no_field_whatever_its_name_and_however_many(local, command):
    awkward = dict.fromkeys(["Name", "name", "name_2", "Entity", "_other", "rowid", "É", "é", "[a]", "?", *NAMES])
    await local.observe("t/1", {name: n for n, name in enumerate(awkward)})
    wide = {f"f{n}": n for n in range(2500)}
    await local.observe("wide/1", wide)
    notes = (await command("export", "-o", "out.db")).stderr

    [row] = query("out.db", "SELECT * FROM t")
    assert sorted(list(row.values())[3:]) == list(range(len(awkward)))
    assert [row[name] for name in ("entity", "Name_3", "name", "name_2", "Entity_2")] == ["t/1", 0, 1, 2, 3]
    assert "the field 'Name' is the column 'Name_3'" in notes
    [row] = query("out.db", "SELECT * FROM wide")
    assert {name: row[name] for name in row if name in wide} | json.loads(row["_other"]) == wide


async def test_a_sqlite_export_replaces_only_an_earlier_one_and_only_when_whole(local, command, tmp_path, monkeypatch):
    await command("export", "-o", "out.db")
    assert query("out.db", "SELECT * FROM sqlite_schema") == []
    await local.observe("t/1")
    await command("export", "-o", "out.db")
    before = (tmp_path / "out.db").read_bytes()
    assert (await command("export", "--format", "sqlite")).stdout_bytes == before

    query("own.db", "CREATE TABLE mine (a)")
    assert "is a database" in (await command("export", "-o", "own.db", status=1)).stderr
    with closing(sqlite3.connect("out.db")) as user:
        user.execute("DELETE FROM t")
        assert "is in use" in (await command("export", "-o", "out.db", status=1)).stderr
    assert "snapshots" in (await command("export", "--history", "-o", "out.db", status=2)).stderr

    def full(*_):
        raise sqlite3.OperationalError("database or disk is full")

    monkeypatch.setattr(sql_tables._Table, "save", full)
    assert "TMPDIR" in (await command("export", "-o", "out.db", status=1)).stderr
    assert (tmp_path / "out.db").read_bytes() == before
