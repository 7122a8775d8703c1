import csv
import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from substrate.errors import Unavailable
from substrate.transfer import cells, csv_rows, exporting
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
    assert not list(tmp_path.glob(".export-*"))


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
