import json

import pytest

from substrate import connect

HOSTILE = "[bold red]x[/] \x1b[2J\x1b]0;title\x07\x9b31m\u202e\rforged\nline"


@pytest.mark.parametrize(
    ("typed", "stored"),
    [
        ("7", 7),
        ("-1.5", -1.5),
        ("true", True),
        ("null", None),
        (str(2**64), 2**64),
        ('{"b": [1], "a": 2}', {"b": [1], "a": 2}),
        ('"7"', "7"),
        *[(text, text) for text in ["007", "NaN", "Infinity", "True", "+1", "1_000", "", "a=b", "[WIP] é", "1.2.3"]],
    ],
)
async def test_a_value_that_is_json_is_json_and_any_other_is_text(command, ask, typed, stored):
    await command("observe", "task/1", f"value={typed}")
    found = (await ask("get", "task/1"))["fields"]["value"]
    assert (found, type(found)) == (stored, type(stored))


async def test_text_can_be_forced_and_is_shown_apart_from_numbers(command):
    await command("observe", "task/1", "number=7", "--text", "text=7", "--text", "release=1.10")
    lines = (await command("get", "task/1")).stdout.splitlines()[1:]
    assert [line.split() for line in lines] == [["number", "7"], ["text", '"7"'], ["release", '"1.10"']]


async def test_an_object_with_a_typing_mistake_is_pointed_out(command):
    assert "stored as text" in (await command("observe", "task/1", "owner={name: ana}")).stderr


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["task", "a=1"], "type/id"),
        (["task/1", "open"], "KEY=VALUE"),
        (["task/1", "=1"], "KEY=VALUE"),
        (["task/1", "a=1", "--text", "a=2"], "twice"),
        (["task/1", 'a={"k": 1, "k": 2}'], "repeated key"),
        (["task/1", "a=1e999"], "Infinity"),
        (["task/1", "a=\udcff"], "surrogate"),
        (["task/1", "a=1", "--unset", "a"], "both"),
        (["task/1", "--observed-at", "yesterday"], "zone"),
        (["task/1", "--body-file", "missing.txt"], "missing.txt"),
    ],
)
async def test_a_mistake_is_named_and_leaves_no_store_behind(command, tmp_path, words, cause):
    assert cause in (await command("observe", *words, status=1)).stderr
    assert not list(tmp_path.glob("*.db*"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
async def test_a_body_comes_from_a_file_or_a_pipe_and_stays_out_of_the_snapshot(command, ask, tmp_path, encoding):
    (tmp_path / "body.json").write_text('{"note": "café"}\r\n', encoding=encoding)
    await command("observe", "task/1", "--kind", "comment", "--body-file", "body.json")
    await command("observe", "task/1", "--body-file", "-", stdin="café\n".encode(encoding))
    history = await ask("history", "task/1")
    assert [(fact["kind"], fact["body"]) for fact in history] == [("comment", {"note": "café"}), (None, "café\n")]
    assert (await ask("get", "task/1"))["fields"] == {}


async def test_only_the_first_claim_wins(either_store, command, ask):
    await command("observe", "task/1", "status=new", "--expect-version", 0)
    await command("observe", "task/1", "status=new", "--expect-version", 0, status=1)
    await command("observe", "task/1", "owner=ana", "--expect", "owner=null")
    refused = await command("observe", "task/1", "owner=ben", "--expect", "owner=null", "--json", status=1)
    assert (refused.stdout, json.loads(refused.stderr)["code"]) == ("", "expectation_failed")
    assert (await ask("get", "task/1"))["fields"]["owner"] == "ana"


async def test_a_write_repeated_with_its_key_happens_once(command, ask):
    words = ["observe", "task/1", "n=1", "--idempotency-key", "k"]
    await command(*words)
    assert "Already recorded" in (await command(*words)).stdout
    assert len(await ask("history", "task/1")) == 1


async def test_a_correction_holds_until_it_is_unpinned(either_store, command, ask):
    await command("observe", "task/1", "priority=3")
    await command("correct", "task/1", "priority=1")
    assert "not changed: priority" in (await command("observe", "task/1", "priority=5")).stdout
    assert "Pinned: priority" in (await command("get", "task/1")).stdout
    await command("unpin", "task/1", "priority")
    assert (await ask("observe", "task/1", "priority=5"))["changed"] == ["priority"]


async def test_a_deleted_entity_is_hidden_until_it_is_undeleted(either_store, command, ask):
    await command("observe", "task/1", "a=1", "b=2")
    await command("observe", "task/1", "--unset", "b")
    await command("delete", "task/1")
    assert "deleted" in (await command("get", "task/1", status=1)).stderr
    assert await ask("list") == []
    await command("undelete", "task/1")
    assert (await ask("get", "task/1"))["fields"] == {"a": 1}


async def test_the_past_can_be_read_and_forked(either_store, command, ask):
    first = await ask("observe", "task/1", "status=open")
    await command("observe", "task/1", "status=done")
    for past in (["--version", 1], ["--observation", first["id"]]):
        assert (await ask("get", "task/1", *past))["fields"] == {"status": "open"}
    await command("get", "task/1", "--at", "2000-01-01T00:00:00Z", status=1)
    await command("fork", "task/1", "task/2", "--version", 1, "owner=ben")
    assert (await ask("get", "task/2"))["fields"] == {"status": "open", "owner": "ben"}
    assert "from task/1 at version 1" in (await command("history", "task/2")).stdout
    assert "owner" in (await command("get", "task/2", "--provenance")).stdout


async def test_provenance_names_who_set_each_field(command, ask):
    first = await ask("observe", "task/1", "status=open", "--writer", "ana")
    second = await ask("--writer", "ben", "observe", "task/1", "priority=2")
    rows = [line.split() for line in (await command("get", "task/1", "--provenance")).stdout.splitlines()[2:]]
    assert [(row[0], row[2], row[4]) for row in rows] == [
        ("status", "ana", first["id"]),
        ("priority", "ben", second["id"]),
    ]


async def test_a_list_is_filtered_and_ordered(either_store, command, ask, local):
    await local.write_all([{"entity": f"task/{n}", "fields": {"n": n, "odd": n % 2 == 1}} for n in range(1, 7)])

    async def listed(*words):
        return [snapshot["fields"]["n"] for snapshot in await ask("list", "task", *words)]

    assert await listed("--where", "odd=true", "--order", "-n") == [5, 3, 1]
    assert await listed("--where", "n>2", "--where", "n <= 5", "--where", "n!=4") == [3, 5]
    assert await listed("--where", '{"n": {"$in": [1, 2]}}', "--where", "odd==false") == [2]
    assert await listed("--prefix", "4") == [4]
    refused = await command("list", "task", "--where", "odd", "--json", status=1)
    assert refused.stdout == "" and "not a condition" in refused.stderr


async def test_lists_go_on_past_a_page(command, ask, local):
    await local.write_all([{"entity": f"task/{n:04}"} for n in range(1000)])
    await local.write_all([{"entity": f"task/{n:04}"} for n in range(1000, 1005)])
    assert [snapshot["entity"] for snapshot in await ask("list")] == [f"task/{n:04}" for n in range(1005)]
    assert len(await ask("list", "--limit", 1002)) == 1002
    assert len((await command("list")).stdout.splitlines()) == 1 + 1005
    assert len((await command("tail", "--no-follow")).stdout.splitlines()) == 1005


async def test_stored_text_cannot_control_the_terminal(command, ask, database):
    async with connect(database) as store:
        await store.observe("task/1", {HOSTILE: HOSTILE, "list": [HOSTILE]}, body=HOSTILE)
        await store.correct("task/1", {HOSTILE: HOSTILE})
    for words in ("get task/1", "get task/1 --provenance", "get task/1 --json", "list", "history task/1"):
        shown = (await command(*words.split())).stdout
        assert "[bold red]x[/]" in shown
        assert shown.replace("\n", "").isprintable() and "\nline" not in shown
    assert (await ask("get", "task/1"))["fields"][HOSTILE] == HOSTILE
