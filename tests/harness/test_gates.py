import asyncio
import hashlib
import os
import socket
import subprocess
import sys
import threading
from dataclasses import replace

import pytest
import uvloop

from harness.contracts import Contract, Gate, Scene, Step, Verdict, files
from harness.contracts.files import fingerprints
from harness.contracts.gates import check, check_health
from tests.support.waiting import LONGER_AND_LONGER

# Both the shell and its child hold the pipe `alive` open for as long as they live.
FAMILY = ["sh", "-c", "exec 3>alive; sleep 100 & echo started; echo up >&3; wait"]


@pytest.fixture
def scene(tmp_path):
    (tmp_path / "work").mkdir()
    return Scene(tmp_path / "work", None, "r1", {"customer": "acme"})


@pytest.fixture
def alive(scene):
    """Awaits the next thing read from the pipe: b"" once every process that held it has ended."""
    os.mkfifo(scene.folder / "alive")
    descriptor = os.open(scene.folder / "alive", os.O_RDONLY | os.O_NONBLOCK)

    async def until(wanted):
        async with asyncio.timeout(30):
            while True:
                try:
                    if os.read(descriptor, 3) == wanted:
                        return True
                except BlockingIOError:
                    pass
                await asyncio.sleep(0.01)

    yield until
    os.close(descriptor)


def contract(scene, **more):
    return Contract("a", "b", "c", [Step("d", ["true"])], folder=scene.folder, **more)


async def test_a_command_runs_in_the_folder_without_a_shell_or_input(scene):
    (scene.folder / "a").write_text("here")
    assert await check(["cat", "a", "-"], scene) == Verdict("passed", "here", False, "command")
    assert (await check(["echo", "$HOME; *"], scene)).output == "$HOME; *"
    failed = await check(["sh", "-c", r"printf '\033[31m%s/a\377\0\n' $PWD >&2; exit 2"], scene)
    assert failed == Verdict("failed", "./a\ufffd\n[Exit code 2.]", True, "command")


def test_a_command_runs_under_uvloop(scene):
    assert uvloop.run(check(["echo", "hello"], scene)).output == "hello"


async def test_a_command_gets_none_of_the_harness_s_secrets(scene, monkeypatch):
    for name in ("ANTHROPIC_API_KEY", "SUBSTRATE_TOKEN", "SUBSTRATE_STORE", "REPORT_KEY"):
        monkeypatch.setenv(name, f"value-of-{name}")
    shown = await check(["sh", "-c", "echo $ANTHROPIC_API_KEY$SUBSTRATE_TOKEN$SUBSTRATE_STORE$REPORT_KEY"], scene)
    assert shown.output == "value-of-REPORT_KEY"
    assert (await check(["echo", "value-of-SUBSTRATE_TOKEN"], scene)).output == "[SUBSTRATE_TOKEN]"


async def test_a_flood_keeps_its_start_and_end(scene):
    verdict = await check(["sh", "-c", "echo first; yes | head -c 20000000; echo last; exit 1"], scene)
    assert verdict.output.startswith("first\n") and verdict.output.endswith("last\n[Exit code 1.]")
    assert len(verdict.output) <= 8000 and "[Cut" in verdict.output


async def test_a_timeout_fails_and_kills_the_whole_group(scene, alive):
    for seconds in LONGER_AND_LONGER:
        verdict = await check(Gate(command=FAMILY, timeout_seconds=seconds), scene)
        if "started" in verdict.output:
            break
    assert (verdict.result, verdict.output) == ("failed", f"started\n[Timed out after {seconds} s.]")
    assert await alive(b"up\n") and await alive(b"")


async def test_a_background_process_neither_holds_up_nor_outlives_a_gate(scene, alive):
    assert (await check(["sh", "-c", "exec 3>alive; sleep 100 & echo up >&3"], scene)).passed
    assert await alive(b"up\n") and await alive(b"")


async def test_cancelling_kills_the_group(scene, alive):
    task = asyncio.create_task(check(FAMILY, scene))
    await alive(b"up\n")
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert await alive(b"")


async def test_a_killed_worker_leaves_no_gate_running(scene, alive):
    program = f"""
import asyncio
from harness import Scene
from harness.contracts.gates import check
asyncio.run(check({FAMILY!r}, Scene({str(scene.folder)!r}, None)))
"""
    with subprocess.Popen([sys.executable, "-c", program]) as worker:
        try:
            await alive(b"up\n")
        finally:
            worker.kill()
    assert await alive(b"")


async def test_a_command_that_cannot_start_is_broken(scene):
    (scene.folder / "plain").write_text("true")
    verdicts = [await check(words, scene) for words in (["./absent"], ["./plain"], ["pytest -q"])]
    verdicts.append(await check(["true"], replace(scene, folder=scene.folder / "gone")))
    verdicts.append(await check(["./absent"], replace(scene, wrapper=["env"])))
    assert {(each.result, each.retry) for each in verdicts} == {("broken", False)}


async def test_the_wrapper_goes_first(scene):
    wrapped = replace(scene, wrapper=["env", "BOX={folder}/box"])
    assert (await check(["printenv", "BOX"], wrapped)).output == "./box"


async def test_only_the_named_exit_codes_allow_a_retry(scene):
    gates = [Gate(command=["sh", "-c", f"exit {code}"], retry_on=[1]) for code in (1, 2)]
    assert [(await check(gate, scene)).retry for gate in gates] == [True, False]


async def test_a_function_passes_only_by_saying_so(scene):
    async def later(scene):
        return scene.run_id == "r1"

    gates = [later, lambda: False, lambda: 1 / 0, lambda: sys.exit(0), lambda: "wrong total", lambda: None]
    results = [(await check(gate, scene)).result for gate in gates]
    assert results == ["passed", "failed", "failed", "failed", "broken", "broken"]
    final = await check(lambda: Verdict("failed", "x" * 99_999, retry=False), scene)
    assert not final.retry and len(final.output) <= 8000


async def test_a_function_that_hangs_has_failed(scene):
    release = threading.Event()
    verdict = await check(Gate(function=lambda: release.wait(), timeout_seconds=0.05), scene)
    release.set()
    assert (verdict.result, verdict.output) == ("failed", "Timed out after 0.05 s.")


async def test_a_file_gate_checks_presence_text_and_hash(scene):
    assert (await check({"file": "a"}, scene)).output == "a does not exist."
    (scene.folder / "a").write_bytes(content := "Total: 3".encode("utf-16"))
    options = [{}, {"contains": "Total"}, {"sha256": hashlib.sha256(content).hexdigest()}]
    options += [{"contains": "Sum"}, {"sha256": "0" * 64}]
    assert [(await check({"file": "a", **each}, scene)).passed for each in options] == [True] * 3 + [False] * 2


@pytest.mark.parametrize("option", [{"contains": "{"}, {"schema": {"type": "object"}}])
async def test_only_small_regular_files_inside_the_folder_are_read(scene, monkeypatch, option):
    monkeypatch.setattr(files, "MAX_READ_BYTES", 10)
    (scene.folder.parent / "outside").write_text("{}")
    (scene.folder / "link").symlink_to("../outside")
    (scene.folder / "loop").symlink_to("loop")
    (scene.folder / "big").write_text("{}" + " " * 10)
    os.mkfifo(scene.folder / "pipe")
    for name, said in {"link": "leads out", "loop": "cannot be read", "big": "larger", "pipe": "regular"}.items():
        verdict = await check({"file": name, **option}, scene)
        assert verdict.result == "failed" and said in verdict.output


async def test_a_schema_checks_the_answer_or_a_file(scene):
    schema = {"type": "object", "properties": {"total": {"type": "number"}}}
    answers = ['{"total": 1}', '```json\n{"total": 1}\n```', "All done!", '{"total": NaN}', "[" * 99_999]
    results = [(await check({"schema": schema}, replace(scene, output=each))).result for each in answers]
    assert results == ["passed"] * 2 + ["failed"] * 3
    (scene.folder / "a.json").write_text('{"total": "3"}', "utf-8-sig")
    assert '$.total: "3" is not of type' in (await check({"schema": schema, "file": "a.json"}, scene)).output


async def test_a_remote_ref_is_broken_and_never_fetched(scene):
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        gate = Gate(schema={"$ref": f"http://127.0.0.1:{server.getsockname()[1]}/s"}, timeout_seconds=10)
        assert (await check(gate, replace(scene, output="{}"))).result == "broken"
        with pytest.raises(BlockingIOError):
            server.accept()


async def test_an_entity_gate_reads_the_store(scene, store):
    scene, gate = replace(scene, store=store), Gate(entity="invoice/{context.customer}-{run_id}", fields={"sent": True})
    assert (await check(gate, scene)).output == "invoice/acme-r1 does not exist."
    await store.observe("invoice/acme-r1", {"sent": 1})
    assert (await check(gate, scene)).output == "invoice/acme-r1 has sent = 1, not true."
    await store.observe("invoice/acme-r1", {"sent": True})
    assert (await check(gate, scene)).passed
    assert (await check(gate, replace(scene, context={}))).result == "broken"
    await store.delete("invoice/acme-r1")
    assert (await check(gate, scene)).result == "failed"


async def test_health_needs_the_credentials_and_the_check(scene, monkeypatch):
    sick = contract(scene, requires_env=["REPORT_KEY"], health=["test", "-d", "data"])
    monkeypatch.setenv("REPORT_KEY", "")
    assert (await check_health(sick, scene)).output == "Not set in the environment: REPORT_KEY."
    monkeypatch.setenv("REPORT_KEY", "k")
    assert (await check_health(sick, scene)).result == "failed"
    (scene.folder / "data").mkdir()
    assert await check_health(sick, scene) == Verdict("passed", "", False, "health")


@pytest.mark.parametrize("name", ["tests", "tests/*.py", "tests/**", "**/*.py", "."])
def test_a_fingerprint_sees_edits_additions_and_removals_but_not_caches(scene, name):
    def now():
        return fingerprints(contract(scene), [name])[name]

    (tests := scene.folder / "tests").mkdir()
    (tests / "a.py").write_text("1")
    seen = [now()]
    (tests / "__pycache__").mkdir()
    (tests / "__pycache__/a.pyc").write_text("1")
    assert now() == seen[0]
    for file, content in (("a.py", "2"), ("conftest.py", "")):
        (tests / file).write_text(content)
        seen.append(now())
    (tests / "a.py").unlink()
    assert len({*seen, now()} - {None}) == 4


def test_a_fingerprint_is_a_file_s_sha256_and_never_of_anything_outside(scene):
    (scene.folder / "a[1]").write_text("1")
    (scene.folder.parent / "outside").write_text("2")
    (scene.folder / "up").symlink_to("..")
    nothing = ["gone", "up", "up/outside", "up/out*"]
    expected = {"a[1]": hashlib.sha256(b"1").hexdigest(), **dict.fromkeys(nothing)}
    assert fingerprints(contract(scene), list(expected)) == expected
