import json
import os
import pty
import subprocess
import tracemalloc

import pytest

from substrate import connect
from substrate.client.store import HttpStore
from substrate.transfer import decoding, staging
from substrate.transfer.report import Report
from substrate.transfer.rows import Options
from tests.support.processes import SUBSTRATE
from tests.support.waiting import until

CLEAN = 'id,name,unit_price,zip\n007,"Zoë\nB",1234.5,01234\n8,Bob,2,90210\n'
FIELDS = {
    "c/007": {"name": "Zoë\nB", "unit_price": 1234.5, "zip": "01234"},
    "c/8": {"name": "Bob", "unit_price": 2, "zip": "90210"},
}
OBJECTS = [{"id": entity[2:], **fields} for entity, fields in FIELDS.items()]
SAVED = {
    "clean": CLEAN.encode(),
    "mark": CLEAN.encode("utf-8-sig"),
    "utf-16 with tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "european": ("sep=;\n" + CLEAN.replace(",", ";").replace("1234.5", "1.234,50")).encode(),
    "title and blanks": ("Customers, 2026\n,,,\n" + CLEAN + "\n,,,\n").encode(),
    "headings": CLEAN.replace("id,name,unit_price", "ID, NAME ,Unit Price").encode(),
    "pasted": f"```json\n// two rows\n{json.dumps(OBJECTS)}\n```".encode(),
    "array": json.dumps(OBJECTS, indent=2).encode("utf-16"),
    "lines": "\r\n\r\n".join(map(json.dumps, OBJECTS)).encode("utf-8-sig"),
}


async def stored(ask):
    return {snapshot["entity"]: snapshot["fields"] for snapshot in await ask("list")}


@pytest.mark.parametrize("saved", SAVED)
async def test_files_as_people_save_them_read_like_clean_ones(command, ask, saved):
    await command("import", "-", "--type", "c", stdin=SAVED[saved])
    assert await stored(ask) == FIELDS


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (b'id,a\n1,"x\ny"\n2,x,y\n', "Line 4: The row has 3 cells"),
        (b"id,a,b\n1,x,y\n2,x\n", "Line 3: The row has 2 cells"),
        (b"id,a\n1,x\n,y\n", "Line 3: The row has no id"),
        (b"id,a\n1,x\n1,y\n", "Line 3: c/1 is also on line 2"),
        (b'id,a\n1,"x\n2,y\n', "Line 2: A quote is not closed"),
        (b"id,a,A\n1,x,y\n", "Line 1: Two columns"),
        (b"id,,a\n1,x,y\n", "Line 2: 'x' is in column 2"),
        (b"id;a\n1;1.234\n", "Line 2: '1.234' in the column 'a'"),
        (b"id,a\n1,192.168.100.200\n", "--text a"),
        (b"id,a\n1.2E+11,x\n", "Line 2: The id 1.2E+11 was rounded"),
        (b"key,a\n1,2\n", "--id"),
        ("id,a\n1,Привет\n".encode("cp1251"), "Line 2: This is not utf-8"),
        (b"id,a\n1,\xc3\xa9\n2,\x81\n", "Line 3: This is not utf-8"),
        (b"PK\x03\x04", "workbook"),
        (b'{"id": 1}\n{"id": 2, "a": NaN}\n', "Line 2: fields.a is NaN"),
        (b'{"id": 1}\n{"id": 2, "a": 1, "a": 2}\n', "Line 2: The JSON has a repeated key"),
        (b'[{"id": 1},\n{"id": 2,\n"a": x}]', "Line 3: This is not JSON"),
        (b'[{"id": 1},\n3]', "Line 2: 3 is not a JSON object"),
        (b'[{"id": 1},\n', "never closed"),
        (b'{"entity": "c/1", "op": "delete"}', "idempotency_key"),
    ],
)
async def test_a_bad_row_is_named_and_nothing_is_written(command, database, content, said):
    assert said in (await command("import", "-", "--type", "c", stdin=content, status=1)).stderr
    assert not os.path.exists(database)


@pytest.mark.parametrize("cells", [("$5", "$6"), ("(7.5)", "2"), ("n/a", "1.10")])
async def test_a_column_that_is_nearly_numbers_is_kept_as_written_with_a_note(command, ask, cells):
    result = await command("import", "-", stdin="entity,x\nt/1,{}\nt/2,{}\n".format(*cells))
    assert f"Line 2: Because of {cells[0]!r}" in result.stderr
    assert await stored(ask) == {"t/1": {"x": cells[0]}, "t/2": {"x": cells[1]}}


async def test_an_id_such_as_sum_or_total_is_imported_like_any_other(command, ask):
    await command("import", "-", "--type", "c", stdin="id,a\nsum,1\nTotal,2\n")
    assert await stored(ask) == {"c/sum": {"a": 1}, "c/Total": {"a": 2}}


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16", "utf-16-le", "utf-32-be"])
@pytest.mark.parametrize("before", [0, 2**16 - 8, 150_000])
def test_the_encoding_is_found_wherever_a_long_file_first_goes_beyond_ascii(tmp_path, encoding, before):
    text = "id,a\n1," + "x" * before + "€5\n" + "2,Zoë pays €5 at the café\n" * 8000
    (path := tmp_path / "rows.csv").write_text(text, encoding)
    with decoding.open_text(str(path), None, Report()) as file:
        assert file.read() == text


async def test_windows_text_is_imported_with_a_note_that_names_the_line(command):
    result = await command("import", "-", "--type", "c", stdin=SAVED["windows"])
    assert "Line 2: This is not UTF-8, so the file was read as Windows-1252" in result.stderr


async def test_options_settle_what_the_file_leaves_open(command, ask):
    options = ["--type", "c", "--id", "Item No", "--decimal", ",", "--text", "b", "--encoding", "cp1251"]
    await command("import", "-", *options, stdin="Item No;a;b;c\n1;1.234;1.10;Привет\n".encode("cp1251"))
    assert await stored(ask) == {"c/1": {"a": 1234, "b": "1.10", "c": "Привет"}}


async def test_again_adds_nothing_while_a_change_and_going_back_both_update(either_store, ask):
    for value, written, version in [("a", 1, 1), ("a", 0, 1), ("b", 1, 2), ("a", 1, 3), ("a", 0, 3)]:
        assert (await ask("import", "-", stdin=f"entity,x\nt/1,{value}\n"))["written"] == written
        snapshot = await ask("get", "t/1")
        assert (snapshot["fields"], snapshot["version"]) == ({"x": value}, version)
    assert (await ask("import", "-", "--dry-run", stdin="entity,x\nt/1,c\n"))["written"] == 1
    assert await stored(ask) == {"t/1": {"x": "a"}}


async def test_a_blank_cell_removes_a_field_only_when_asked(command, ask):
    await command("observe", "t/1", "x=1")
    assert "keeps its x" in (await command("import", "-", stdin="entity,x\nt/1,\n")).stderr
    await command("import", "-", "--unset-blank", stdin="entity,x\nt/1,\n")
    assert await stored(ask) == {"t/1": {}}


async def test_a_correction_holds_and_is_reported_every_time(command, ask):
    await command("observe", "t/1", "x=old")
    await command("correct", "t/1", "x=right")
    for written in (1, 0):
        report = await ask("import", "-", stdin="entity,x,y\nt/1,old,2\n")
        assert report["written"] == written
        assert report["shadowed"]["first"] == ["Line 2: Pinned in t/1, so not changed: x."]
    assert await stored(ask) == {"t/1": {"x": "right", "y": 2}}


async def test_rows_that_the_store_refuses_are_named_and_the_rest_are_written(either_store, command, ask):
    await command("observe", "t/1")
    await command("delete", "t/1")
    await command("observe", "t/2", "a=" + "x" * 200_000)
    result = await command("import", "-", stdin=f"entity,b\nt/1,x\nt/2,{'x' * 200_000}\nt/3,x\n", status=1)
    assert [line[:7] for line in result.stderr.splitlines()] == ["Line 2:", "Line 3:"]
    assert result.stdout == "3 rows: 1 written, 0 unchanged, 2 refused.\n"
    assert (await stored(ask))["t/3"] == {"b": "x"}


async def test_after_a_kill_each_row_is_written_once(processes, tmp_path, database):
    (tmp_path / "rows.csv").write_text("entity,n\n" + "".join(f"t/{n},{n}\n" for n in range(3000)))
    async with connect(database) as store:
        first = processes.start("import", "rows.csv")

        async def begun():
            return (await store.info()).position

        await until(begun)
        first.kill()
        before = (await store.info()).position
        report = (await processes.run("import", "rows.csv", "--json")).json()
        assert (report["unchanged"], report["written"]) == (before, 3000 - before)
        assert (await store.info()).position == 3000


def test_a_large_array_on_one_line_is_not_held_in_memory(tmp_path):
    path = tmp_path / "rows.json"
    path.write_text(json.dumps([{"entity": f"t/{n}", "text": "x" * 10_000} for n in range(1000)]))
    tracemalloc.start()
    try:
        with staging.stage(str(path), Options(), Report(), lambda *_: None) as staged:
            assert sum(map(len, staged.batches())) == 1000
        assert tracemalloc.get_traced_memory()[1] < path.stat().st_size / 2
    finally:
        tracemalloc.stop()


def test_a_terminal_shows_a_progress_bar(tmp_path):
    ours, theirs = pty.openpty()
    with open(ours, "rb", buffering=0) as screen, open(theirs, "wb") as terminal:
        options = {"stderr": terminal, "cwd": tmp_path, "env": {**os.environ, "TERM": "xterm"}, "check": True}
        subprocess.run([SUBSTRATE, "import", "-"], input=b"entity\nt/1\n", **options)
        shown = b""
        while b"100%" not in shown:
            shown += screen.read(4096)
    assert b"Writing" in shown


async def test_the_cells_of_a_repeated_column_become_a_list(command, ask):
    content = "id,Labels,n,Labels,n,Labels\n1,a,1,b,2,a\n2,,,007,3,\n3,,,,,\n4,12,,,,\n"
    assert "'labels' is repeated" in (await command("import", "-", "--type", "c", stdin=content)).stderr
    assert await stored(ask) == {
        "c/1": {"labels": ["a", "b", "a"], "n": [1, 2]},
        "c/2": {"labels": ["007"], "n": [3]},
        "c/3": {},
        "c/4": {"labels": ["12"]},
    }
    assert (await ask("import", "-", "--type", "c", stdin=content))["written"] == 0
    await command("import", "-", "--type", "c", "--unset-blank", stdin="id,Labels,Labels\n1,,\n2,,x\n")
    assert [(await stored(ask))[entity].get("labels") for entity in ("c/1", "c/2")] == [None, ["x"]]


def memory(*rows):
    """Three texts are a relation, and a name and a type are an entity."""
    return "\n".join(
        json.dumps(
            {"type": "relation", "from": row[0], "relationType": row[1], "to": row[2]}
            if len(row) == 3
            else {"type": "entity", "name": row[0], "entityType": row[1], "observations": ["likes tea"]}
        )
        for row in rows
    )


MEMORY = ("import", "-", "--format", "mcp-memory")


async def test_a_memory_file_becomes_entities_and_links_once(either_store, local, command, ask):
    works = ("Kim", "works_at", "Acme")
    content = memory(works, ("Kim", "person"), ("Acme", "Small Firm"), works, ("Lee", "knows well", "Kim"))
    assert "--format mcp-memory" in (await command("import", "-", stdin=content, status=1)).stderr

    assert "no entity 'Lee'" in (await command(*MEMORY, stdin=content)).stderr
    assert (await local.get("person/Kim")).fields["observations"] == ["likes tea"]
    assert [(link.source, link.relation, link.to) for link in (await local.links("person/Kim")).items] == [
        ("person/Kim", "works_at", "small_firm/Acme"),
        ("entity/Lee", "knows well", "person/Kim"),
    ]
    assert (await ask(*MEMORY, stdin="\n".join(reversed(content.splitlines()))))["unchanged"] == 3
    assert (await local.info()).position == 3


async def test_any_name_and_type_of_a_memory_file_is_kept(local, command, ask):
    names = ["a*", "a**", "*", "..", "https://example.com/", "two\nlines", "x" * 300, "x" * 301, "東京", "kim", "Kim"]
    types = ["人", "", "_principal", "3D model", "Café", "t" * 100, None, "a", "a", "a", "a"]
    content = memory(*zip(names, types, strict=True), *((name, "knows", "a*") for name in names))
    await command(*MEMORY, stdin=content)
    found = await stored(ask)
    assert {fields["name"]: fields["entityType"] for fields in found.values()} == dict(zip(names, types, strict=True))
    [target] = {fields["knows"][0]["$ref"] for fields in found.values()}
    assert found[target]["name"] == "a*"

    await command(*MEMORY, "--type", "note", stdin=content)
    assert len((await local.list("note")).items) == len(names)


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (memory(("Kim", "person"), ("Kim", "firm")), "Line 2: 'Kim' is also on line 1"),
        (memory(("Kim", "person"), ("Kim", "name", "Kim")), "Line 2: 'Kim' has a field 'name'"),
        (memory(("", "person")), "Line 1: The entity needs text as its 'name'"),
        (memory(("Kim", "knows", 7)), "Line 1: The relation needs text as its 'to'"),
        (memory(("\ud800", "person")), "Line 1:"),
        (memory(("Kim", "\ud800")), "Line 1:"),
        ('{"entity": "t/1"}\n[3]', "Line 2: Each row of a memory file"),
    ],
)
async def test_a_bad_row_of_a_memory_file_is_named(command, database, content, said):
    assert said in (await command(*MEMORY, stdin=content, status=1)).stderr
    assert not os.path.exists(database)


async def test_an_import_over_http_reads_in_batches(server, ask, monkeypatch):
    asked = []
    perform = HttpStore._perform

    async def counting(store, operation, arguments):
        asked.append(operation.name)
        return await perform(store, operation, arguments)

    monkeypatch.setattr(HttpStore, "_perform", counting)
    monkeypatch.setattr(staging, "_BATCH_ROWS", 20)
    content = "entity,n\n" + "".join(f"t/{n},{n}\n" for n in range(40))
    for written in (40, 0):
        asked.clear()
        report = await ask("import", "-", "--store", server.url, "--token", server.token, stdin=content)
        assert (report["written"], report["unchanged"]) == (written, 40 - written)
        assert (asked.count("get_many"), asked.count("get")) == (2, 0)
