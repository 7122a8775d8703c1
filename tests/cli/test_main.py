import asyncio
import importlib.metadata
import json
import re
import shlex
import signal
import sys
from pathlib import Path

import click
import pytest

from substrate.cli import main
from tests.support.commands import all_commands
from tests.support.processes import SUBSTRATE, free_port
from tests.support.waiting import until

OWN = [words for words in all_commands() if words[0] in main.COMMANDS and words[0] != "serve"]


@pytest.mark.parametrize("words", OWN, ids=" ".join)
async def test_help_gives_examples_that_the_command_accepts(command, words):
    examples = (await command(*words, "--help")).stdout.partition("Examples:\n")[2].splitlines()
    assert examples
    for example in examples:
        # What stands before a pipe or a `--`, or after a `>`, is for the shell or another program.
        program, *rest = shlex.split(re.sub(r"^.* (\||--) (?=substrate )| > \S+$", "", example), comments=True)
        assert [program, *rest[: len(words)]] == ["substrate", *words]
        named = max((name for name in all_commands() if tuple(rest[: len(name)]) == name), key=len)
        all_commands()[named].make_context(named[-1], rest[len(named) :])


@pytest.mark.parametrize("words", ["get a/1", "list", "history a/1", "tail --no-follow", "subscriptions", "verify"])
async def test_reading_a_missing_store_says_so_and_creates_nothing(command, tmp_path, words):
    assert "no store at" in (await command(*words.split(), "--store", "typo.db", status=1)).stderr
    assert not list(tmp_path.glob("*.db*"))


async def test_the_store_is_named_by_the_last_option_or_else_the_environment(command, tmp_path, monkeypatch):
    monkeypatch.setenv("SUBSTRATE_STORE", "environment.db")
    await command("observe", "task/1")
    await command("--store", "before.db", "observe", "task/1")
    await command("--store", "overruled.db", "observe", "task/1", "--store", "after.db")
    await command("observe", "task/1", "--store", "", status=2)
    assert {path.stem for path in tmp_path.glob("*.db")} == {"environment", "before", "after"}


async def test_a_token_is_taken_before_or_after_the_subcommand(command, server):
    await command("--token", server.token, "observe", "task/1", "--store", server.url)
    await command("--store", server.url, "get", "task/1", "--token", server.token)
    refused = await command("get", "task/1", "--store", server.url, "--token", "wrong", "--json", status=1)
    assert json.loads(refused.stderr)["status"] == 401


async def test_a_file_that_is_not_a_store_is_refused_untouched(command, tmp_path):
    (tmp_path / "notes.txt").write_text("Not a database.\n" * 100)
    assert "notes.txt" in (await command("list", "--store", "notes.txt", status=1)).stderr
    assert (tmp_path / "notes.txt").read_text() == "Not a database.\n" * 100


async def test_a_mistyped_command_gets_a_suggestion(command):
    assert "history" in (await command("histroy", status=2)).stderr


async def test_a_command_that_does_not_import_spoils_no_other(command, monkeypatch):
    monkeypatch.setitem(main.COMMANDS, "extra", "no_such_package:extra")
    assert "observe" in (await command("--help")).stdout
    assert "no_such_package" in (await command("extra", "--flag", status=1)).stderr


def test_every_command_loads():
    assert [words for words, found in all_commands().items() if found.help == "Could not be loaded."] == []
    assert isinstance(all_commands()["run",], click.Group)


async def test_the_package_runs_as_a_module(processes):
    ran = await processes.spawn(sys.executable, "-m", "substrate", "--version").wait()
    assert ran.stdout == f"substrate {importlib.metadata.version('agent-state-substrate')}\n"


async def test_reading_a_file_imports_no_server_and_no_harness(processes, local):
    ran = await processes.run("list", env={"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in ran.stderr.splitlines()}
    assert ran.code == 0 and "click" in imported
    assert not imported & {"anthropic", "harness", "consumers", "starlette", "uvicorn"}


async def test_a_closed_pipe_ends_a_command_quietly(processes, local):
    await local.write_all([{"entity": f"task/{n}", "fields": {"text": "x" * 2000}} for n in range(300)])
    script = '"$0" list | head -n 1; "$0" tail --after 0 | head -n 1'
    ran = await processes.spawn("sh", "-c", script, SUBSTRATE).wait()
    assert (len(ran.stdout.splitlines()), ran.stderr) == (2, "")


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
async def test_output_that_cannot_be_saved_is_an_error(processes, local):
    await local.observe("task/1")
    ran = await processes.spawn("sh", "-c", '"$0" list > /dev/full', SUBSTRATE).wait()
    assert ran.code == 1 and "No space" in ran.stderr and len(ran.stderr.splitlines()) == 1


async def test_ctrl_c_ends_a_waiting_command_quietly(processes):
    callers = []
    port = free_port()
    async with await asyncio.start_server(lambda _, writer: callers.append(writer), "127.0.0.1", port):
        waiting = processes.start("list", "--store", f"http://127.0.0.1:{port}", "--token", "any")
        await until(lambda: callers)
        waiting.popen.send_signal(signal.SIGINT)
        await waiting.wait()
        for writer in callers:
            writer.close()
    assert (waiting.code, waiting.stderr) == (130, "")
