"""Calls that touch one thing run in the order asked, and others stay parallel."""

import asyncio
import dataclasses

import pytest

from harness import Wait, tool
from harness.testing import call, reply
from harness.toolkit import file_tools, memory_tools
from substrate import Invalid
from tests.harness.kit import cut_short, errors, results
from tests.harness.support import Crash, Doomed, history, scripted


def stepper(log, **options):
    @tool(**{"effect": "idempotent", "touches": lambda on: on, **options})
    async def step(on: str | list[str], n: int, then: str = ""):
        log.append(n)
        if then == "hang once" and log.count(n) == 1:
            await asyncio.Event().wait()
        return Wait("The door opens.", evidence="door/1") if then == "wait" else "Done."

    return step


async def batches(store):
    """The calls, by their place in the turn, in the groups in which they were started."""
    records = await history(store)
    turn = next(each for each in records if each.kind == "model_turn")
    ids = [block["id"] for block in turn.body["content"]]
    seen, found = set(), []
    for record in records:
        if fresh := [id for id in record.fields.get("in_flight", ()) if id in ids and id not in seen]:
            seen.update(fresh)
            found.append([ids.index(id) for id in fresh])
    return found


@pytest.mark.parametrize(
    ("calls", "expected"),
    [
        ([("step", "a"), ("step", "a"), ("step", "ab"), ("step", "a")], [[0, 2], [1], [3]]),
        ([("look", "a"), ("look", "a"), ("step", "a"), ("look", "a")], [[0, 1], [2], [3]]),
        ([("step", "a/1"), ("step", "a/2"), ("look", "a"), ("step", "a/1/x")], [[0, 1], [2], [3]]),
        ([("step", "a"), ("step", ["a", "b"]), ("step", "b")], [[0], [1], [2]]),
        ([("step", "a"), ("pay", "a"), ("pay", "b")], [[0], [1], [2]]),
        ([("step", "a"), ("broken", "b"), ("step", "c")], [[0], [1], [2]]),
    ],
)
async def test_only_calls_that_clash_wait_for_each_other(local, calls, expected):
    options = {"look": {"effect": "read"}, "pay": {"effect": "at_most_once"}, "broken": {"touches": lambda: 1 / 0}}
    tools = [stepper([], name=name, **options.get(name, {})) for name in ("step", *options)]
    turn = reply(*(call(name, on=on, n=n) for n, (name, on) in enumerate(calls)))
    assert (await scripted(local, tools, turn, "Done.").start("clerk", "Go.", id="r")).status == "succeeded"
    assert await batches(local) == expected


@pytest.mark.parametrize("effect", ["idempotent", "at_most_once"])
@pytest.mark.parametrize(("answer", "then"), [("approve", [3, 1, 2]), ("reject", [3, 2])])
async def test_the_order_holds_across_an_approval(local, effect, answer, then):
    log = []
    turn = reply(call("step", on="a", n=1), call("step", on="a", n=2), call("step", on="b", n=3))
    runs = scripted(local, [stepper(log, effect=effect, approval=lambda n: n == 1)], turn, "Done.")
    assert ((await runs.start("clerk", "Go.", id="r")).status, log) == ("waiting", [3])
    await getattr(runs, answer)("r")
    assert ((await runs.resume("r")).status, log) == ("succeeded", then)


async def test_the_order_holds_across_a_wait(local):
    log = []
    turn = reply(call("step", on="a", n=1, then="wait"), call("step", on="a", n=2))
    runs = scripted(local, [stepper(log, touches="door")], turn, "Done.")
    assert ((await runs.start("clerk", "Go.", id="r")).status, log) == ("waiting", [1])
    await local.observe("door/1", {"open": True})
    assert ((await runs.resume("r")).status, log) == ("succeeded", [1, 2])


async def test_the_order_holds_when_a_call_is_cut_and_runs_again(local):
    log = []
    script = reply(*(call("step", on="a", n=n, then="hang once" * (n == 2)) for n in (1, 2, 3))), "Done."
    await cut_short(scripted(local, [stepper(log)], *script).start("clerk", "Go.", id="r"), lambda: 2 in log)
    assert (await scripted(local, [stepper(log)], *script).resume("r")).status == "succeeded"
    assert log == [1, 2, 2, 3]


@pytest.mark.parametrize("saved", [False, True])
async def test_the_order_holds_across_a_crash_between_two_calls(local, saved):
    log = []
    script = reply(*(call("step", on="a", n=n) for n in (1, 2, 3))), "Done."
    with pytest.raises(Crash):
        await scripted(Doomed(local, 3, saved), [stepper(log)], *script, lease_seconds=0.3).start("clerk", "Go", id="r")
    assert 3 not in log
    assert (await scripted(local, [stepper(log)], *script).resume("r")).status == "succeeded"
    assert log == sorted(log) and set(log) == {1, 2, 3}


async def test_a_run_from_before_the_order_was_declared_still_ends(local):
    log = []
    script = reply(call("step", on="a", n=1), call("step", on="a", n=2, then="hang once")), "Done."
    ordered = stepper(log, approval=lambda n: n == 1)
    before = scripted(local, [dataclasses.replace(ordered, touches=None)], *script)
    await cut_short(before.start("clerk", "Go.", id="r"), lambda: log)
    runs = scripted(local, [ordered], *script)
    assert ((await runs.resume("r")).status, log) == ("waiting", [2, 2])


def test_an_order_that_cannot_be_worked_out_is_refused():
    async def later(on): ...

    for touches in (later, True, ["a"], lambda typo: typo):
        with pytest.raises(Invalid, match="touches of the tool step"):
            stepper([], touches=touches)


async def test_file_calls_keep_their_order_under_any_spelling_of_the_path(local, tmp_path):
    (root := tmp_path / "project").mkdir()
    (root / "link").symlink_to("src")
    turn = reply(
        call("write_file", path="src/a", text="one"),
        call("write_file", path="b", text="other"),
        call("edit_file", path="./src//a", old="one", new="two"),
        call("edit_file", path="link/a", old="two", new="three"),
        call("search_files", text="three", path="src"),
        call("delete_file", path="src/a"),
    )
    await scripted(local, file_tools(root), turn, "Done.").start("clerk", "Go.", id="r")
    assert await batches(local) == [[0, 1], [2], [3], [4], [5]]
    assert ("src/a:1: three", False) in await results(local)


async def test_memory_calls_on_one_entity_keep_their_order(local):
    turn = reply(
        call("write_entity", type="note", id="a", fields={"text": "one"}, if_version=0),
        call("save_note", name="b", text="other"),
        call("save_note", name="a", text="two", if_version=1),
        call("read_entity", type="note", id="a"),
        call("write_entity", type="note", id="a", fields={"text": "three"}, if_version=2),
        call("read_notes"),
        call("list_entities", type="note"),
    )
    tools = memory_tools(read=["note"], write=["note"], notes="note", scope="customer")
    await scripted(local, tools, turn, "Done.").start("clerk", "Go.", id="r", context={"customer": "acme"})
    assert await batches(local) == [[0, 1], [2], [3], [4], [5, 6]]
    assert not any(await errors(local))


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        ("a\r\nb\r\n", "a", "x\ny", "x\r\ny\r\nb\r\n"),
        ("a\r\nb", "b", "x\ny", "a\r\nx\r\ny"),
        ("a\r\nb\r\n", "\nb", "", "a\r\n"),
        ("a\r\nb\r\n", "a\r\nb", "x\ny", "x\r\ny\r\n"),
        ("a\nb\n", "a", "x\r\ny", "x\ny\nb\n"),
        ("a\rb\r", "a\nb", "x\ny\nz", "x\ry\rz\r"),
        ("a\r\nb\nc\r\n", "a\nb\nc", "x\ny\nz", "x\r\ny\nz\r\n"),
        ("a\r\na\n", "a\r\n", "x\n", "x\r\na\n"),
    ],
)
def test_an_edit_keeps_the_line_ends_of_the_file(tmp_path, before, old, new, after):
    (tmp_path / "f").write_bytes(before.encode())
    next(each for each in file_tools(tmp_path) if each.name == "edit_file")("f", old, new)
    assert (tmp_path / "f").read_bytes() == after.encode()
