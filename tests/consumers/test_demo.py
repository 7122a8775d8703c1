"""`substrate demo` as a process. tests/test_packaging.py runs it from an installed wheel."""

import os
import pty
import re
import signal
import socket
import sys
from contextlib import suppress

import httpx
import pytest

from tests.support.processes import SUBSTRATE
from tests.support.waiting import until


@pytest.fixture
def scratch(tmp_path):
    (folder := tmp_path / "scratch").mkdir()
    return folder


def assert_nothing_is_left(demo, scratch):
    with pytest.raises(ProcessLookupError):
        os.killpg(demo.popen.pid, 0)  # its children share its process group
    assert list(scratch.iterdir()) == []


async def test_on_a_terminal_it_offers_the_inspector_and_uses_none_of_the_users_settings(processes, scratch, tmp_path):
    screen, terminal = pty.openpty()
    os.set_blocking(screen, False)
    shown = bytearray()

    def shows(text):
        with suppress(BlockingIOError):
            shown.extend(os.read(screen, 2**16))
        assert demo.code is None, demo.stderr
        return text in shown

    with socket.create_server(("127.0.0.1", 0)) as theirs, open(screen), open(terminal):
        url = f"http://127.0.0.1:{theirs.getsockname()[1]}"
        env = dict.fromkeys(["SUBSTRATE_STORE", "ANTHROPIC_BASE_URL", "http_proxy", "ALL_PROXY"], url)
        env |= dict.fromkeys(["SUBSTRATE_TOKEN", "SUBSTRATE_KEY", "SUBSTRATE_PRICES", "ANTHROPIC_API_KEY"], "theirs")
        on_terminal = 'exec "$0" demo <"$1" >"$1"'
        demo = processes.spawn("sh", "-c", on_terminal, SUBSTRATE, os.ttyname(terminal), env=env | {"TMPDIR": scratch})
        for text in (b"\n2. ", b"\n4. ", b"\n6. ", b"\n7. ", b"Press Ctrl-C"):
            await until(lambda text=text: shows(text))
        link = re.search(r"http://\S+#\S+", shown.decode())[0]
        assert "text/html" in httpx.get(link, verify=False).raise_for_status().headers["content-type"]

        os.killpg(demo.popen.pid, signal.SIGINT)
        assert ((await demo.wait()).code, demo.stderr) == (0, "")
        theirs.setblocking(False)
        with pytest.raises(BlockingIOError):
            theirs.accept()
    assert_nothing_is_left(demo, scratch)
    assert not (tmp_path / "substrate.db").exists()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGHUP], ids=["interrupt", "hangup"])
async def test_a_signal_halfway_leaves_nothing_behind(processes, scratch, number):
    demo = processes.start("demo", env={"TMPDIR": scratch})
    await until(lambda: "run start" in demo.stdout)
    demo.popen.send_signal(number)
    assert ((await demo.wait()).code, demo.stderr) == (130, "")
    assert_nothing_is_left(demo, scratch)


async def test_a_claim_that_does_not_hold_fails_the_demo_and_leaves_nothing_behind(processes, scratch):
    # It looks for the booking in a file that the agent does not write.
    spoiled = "import consumers.demo.agent as a; a.LEDGER = 'other'; from substrate.cli.main import main; main()"
    demo = await processes.spawn(sys.executable, "-c", spoiled, "demo", env={"TMPDIR": scratch}).wait()
    assert demo.code == 1 and "did not hold: It had already booked" in demo.stderr and "Traceback" not in demo.stderr
    assert "already booked" not in demo.stdout
    assert_nothing_is_left(demo, scratch)


async def test_a_folder_that_is_in_use_is_left_alone(processes, scratch):
    (scratch / "substrate.db").write_text("mine")
    demo = await processes.run("demo", "--folder", scratch)
    assert demo.code == 1 and "is not empty" in demo.stderr
    assert [(each.name, each.read_text()) for each in scratch.iterdir()] == [("substrate.db", "mine")]
