"""The examples, on folders and requests less tidy than the README's."""

import json
import re
import sys

import httpx
import pytest

from examples.reader import scripted
from examples.reader.agent import PART_CHARACTERS
from harness.testing import ScriptedModel, call, reply
from tests.support.processes import ROOT
from tests.support.waiting import until


@pytest.fixture
def folder(tmp_path):
    inside = tmp_path / "folder"
    (inside / ".hidden").mkdir(parents=True)
    (inside / "notes.txt").write_text("Grüße from Windows\r\n", encoding="utf-16")
    (inside / "long.md").write_text("a" * PART_CHARACTERS + "the rest", encoding="utf-8-sig")
    (inside / "empty.py").touch()
    for private in (tmp_path / "outside.txt", inside / ".hidden" / "a.txt", inside / "app.token"):
        private.write_text("confidential")
    (inside / "link.txt").symlink_to(tmp_path / "outside.txt")
    (inside / "up").symlink_to(tmp_path)
    return inside


async def read(processes, database, folder, model):
    with model.serve() as server:
        env = {**server.env, "SUBSTRATE_AGENTS": ROOT / "examples/reader/agent.py", "SUBSTRATE_STORE": database}
        context = json.dumps({"folder": str(folder)})
        run = await processes.run("run", "start", "reader", "Report.", "--id", "a/b", "--context", context, env=env)
    assert (run.code, server.refused) == (0, []), run.stderr
    return server.requests


async def test_the_scripted_report_comes_from_the_files(processes, database, folder):
    await read(processes, database, folder, ScriptedModel(lambda request: scripted.next_step(request["messages"])))
    assert (folder / "report-a%2Fb.md").read_text().splitlines()[-3:] == [
        "- `empty.py`: `[Empty.]`",
        f"- `long.md`: `{'a' * 200}`",
        "- `notes.txt`: `Grüße from Windows`",
    ]


async def test_the_reader_stays_in_its_folder_and_reads_in_parts(processes, database, folder):
    closed = ["../outside.txt", str(folder.parent / "outside.txt"), "link.txt", "up/outside.txt", ".hidden/a.txt"]
    calls = [call("read_file", path=path) for path in [*closed, "app.token", "long.md"]]
    model = ScriptedModel(reply(*calls, call("read_file", path="long.md", part=2)), "Done.")
    last = (await read(processes, database, folder, model))[-1]
    *refused, first, second = last["messages"][-1]["content"]
    assert [result["is_error"] for result in refused] == [True] * 6
    assert b"confidential" not in last.raw
    assert scripted.text(first) == "a" * PART_CHARACTERS + "\n[Continued in part 2.]"
    assert scripted.text(second) == "the rest"


async def test_the_receiver_prints_signed_events_and_no_others(processes, database, server, local):
    receiver = processes.spawn(sys.executable, ROOT / "examples/receiver.py", env={"SUBSTRATE_STORE": database})
    url = (await until(lambda: re.search(r"http://\S+", receiver.stderr)))[0]
    async with httpx.AsyncClient(verify=False) as client:
        assert (await client.post(url, json={"subject": "task/unsigned"})).status_code == 401
    await local.observe("task/1")
    await until(lambda: receiver.stdout.endswith("\n"))
    assert json.loads((await receiver.terminate()).stdout)["subject"] == "task/1"
    assert receiver.code == 0
