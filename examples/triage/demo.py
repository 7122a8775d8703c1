"""Triage on a temporary repository with a failing test. The model is scripted, so this needs no key."""

import asyncio
import subprocess
import tempfile
from pathlib import Path

from consumers.triage import Triage
from harness.contracts import Contract
from harness.testing import ScriptedModel, call
from substrate import connect

HERE = Path(__file__).parent
CODE = "def total(price, count):\n    return price + count\n"
TEST = """\
import unittest

from prices import total


class Prices(unittest.TestCase):
    def test_three_at_five_cost_fifteen(self):
        self.assertEqual(total(5, 3), 15)
"""
FIX = (call("read_report"), call("edit_file", path="prices.py", old="price + count", new="price * count"), "Fixed.")


def git(repo, *arguments):
    return subprocess.run(["git", "-C", repo, *arguments], check=True, capture_output=True, text=True).stdout.strip()


def make_repository(repo):
    repo.mkdir()
    (repo / "prices.py").write_text(CODE)
    (repo / "test_prices.py").write_text(TEST)
    git(repo, "init", "--initial-branch=main")
    git(repo, "add", ".")
    git(
        repo, "-c", "user.name=Demo", "-c", "user.email=demo@example.com", "commit", "--no-gpg-sign", "-m", "Add prices"
    )


async def main(folder):
    repo, stop = folder / "shop", asyncio.Event()
    make_repository(repo)
    async with connect(str(folder / "substrate.db")) as store, asyncio.TaskGroup() as group:
        contract, model = Contract.load(HERE / "fix.toml"), ScriptedModel(*FIX)
        triage = Triage(store, contract, HERE / "agents.py", repo=repo, worktrees=folder / "work", model=model)
        group.create_task(triage.run(stop))
        await store.observe("bug/1", {"title": "Three items at 5 cost 8"})
        async for event in store.follow(after=0, entity="bug/1"):
            print(event.entity, event.fields)
            if event.fields.get("status") not in (None, "working"):
                break
        stop.set()
    if branch := event.fields.get("branch"):
        print(git(repo, "diff", "main", branch))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(main(Path(scratch)))
