"""Runs the three contracts on a copy of this folder, with a scripted model. It needs no API key."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from harness.testing import ScriptedModel, call

REPORT = [
    "The total is in total.txt.",  # it is not, and the gate says so
    call("read_sales"),
    call("write_file", name="total.txt", text="42\n"),
    "Now it is.",
    call("write_file", name="report.md", text="Total: 42\n"),
    "The report is written.",
]


def answer(request):
    messages = request["messages"]
    return REPORT[len(messages) // 2] if "total.txt" in messages[0]["content"] else "All done."


def main():
    with tempfile.TemporaryDirectory() as scratch, ScriptedModel(answer).serve() as server:
        made = shutil.ignore_patterns("total.txt", "report.md", "*.db*")
        folder = shutil.copytree(Path(__file__).parent, Path(scratch, "contract"), ignore=made)
        env = {**os.environ, **server.env, "SUBSTRATE_AGENTS": "agents.py", "SUBSTRATE_STORE": "demo.db"}
        for words in (["start", "--contract", "contracts", "--id", "demo"], ["review"]):
            print("\n$ substrate run", *words, flush=True)
            subprocess.run([sys.executable, "-m", "substrate", "run", *words], cwd=folder, env=env, check=False)


if __name__ == "__main__":
    main()
