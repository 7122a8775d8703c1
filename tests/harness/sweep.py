"""Lives one run many times, each time with a SIGKILL at another point, and prints what each life left behind.

Usage: python sweep.py FOLDER. Every life is a process of its own, forked from this one once it is warm.
"""

import asyncio
import gc
import itertools
import json
import os
import signal
import sys
import threading
import traceback
from pathlib import Path

from harness import Agent, Runs, ToolContext, tool
from harness.providers.claude import Claude
from substrate import connect

MAX_COMMITS = 100
MAX_STEPS = 10
EFFECTS = ("look", "save", "mail ada", "mail bo", "book", "pay")


class Life:
    """One process's part in a run. What it does to the outside world is a line in a file."""

    def __init__(self, folder, name, dies_at=None):
        self.folder, self.name, self.dies_at = folder, name, dies_at
        self.world = folder / f"{name}.world"
        self.world.touch()

    def reach(self, point):
        if point == self.dies_at:
            os.kill(os.getpid(), signal.SIGKILL)

    def note(self, **line):
        with self.world.open("a") as file:
            file.write(json.dumps(line) + "\n")

    def happened(self, effect):
        return any(json.loads(line).get("effect") == effect for line in self.world.read_text().splitlines())

    def act(self, ctx, effect):
        self.reach(f"before {effect}")
        self.note(effect=effect, key=ctx.idempotency_key)
        self.reach(f"after {effect}")
        return effect

    def agent(self):
        @tool(effect="read")
        async def look(ctx: ToolContext):
            return self.act(ctx, "look")

        @tool(effect="idempotent")
        async def save(ctx: ToolContext):
            return self.act(ctx, "save")

        @tool
        def mail(ctx: ToolContext, to: str):
            return self.act(ctx, f"mail {to}")

        @tool(unique=lambda: "room", reconcile=lambda: "book" if self.happened("book") else None)
        async def book(ctx: ToolContext):
            return self.act(ctx, "book")

        @tool(approval=True)
        async def pay(ctx: ToolContext):
            return self.act(ctx, "pay")

        return Agent(name="clerk", model="claude-sonnet-5-6", prompt="Be brief.", tools=[look, save, mail, book, pay])

    def watch(self, store):
        write_all, numbers = store.write_all, itertools.count(1)

        async def watched(writes):
            number = next(numbers)
            self.reach(f"before commit {number}")
            receipts = await write_all(writes)
            self.reach(f"after commit {number}")
            return receipts

        store.write_all = watched

    async def live(self, model):
        async with connect(self.folder / f"{self.name}.db") as store:
            if (await store.list("run")).items:
                past = (await store.history("run/r", limit=1000)).items
                self.note(
                    restart=True,
                    results=[each.body["content"] for each in past if each.kind == "tool_result"],
                    turns=sum(each.kind == "model_turn" for each in past),
                )
            if not (await store.list("budget")).items:
                await store.observe("budget/acme", {"limit_microdollars": 10**9, "spent_microdollars": 0})
            self.watch(store)
            runs = Runs(store, [self.agent()], model=model)
            await runs.start("clerk", self.name, id="r", budget="budget/acme", queue=True)
            for _ in range(MAX_STEPS):
                run = await runs.resume("r")
                if run.status == "waiting":
                    self.note(approved=True)
                    await runs.approve("r")
                elif run.status == "needs_review":
                    await self.look_into(runs, run)
                else:
                    break
            past = (await store.history("run/r", limit=1000)).items
            self.note(
                run=run.fields,
                results=[each.body["content"] for each in past if each.kind == "tool_result"],
                spent=(await store.get("budget/acme")).fields["spent_microdollars"],
            )

    async def look_into(self, runs, run):
        """As a person would: find out whether it happened, and say so."""
        past = (await runs.store.history("run/r", limit=1000)).items
        blocks = [block for each in past if each.kind == "model_turn" for block in each.body["content"]]
        calls = [block for block in blocks if block.get("id") in run.fields["in_flight"]]
        doubts = [" ".join([c["name"], *c["input"].values()]) for c in calls if c["name"] not in ("look", "save")]
        self.note(doubts=doubts)
        await (runs.resolve("r", result=doubts[0]) if self.happened(doubts[0]) else runs.resolve("r", retry=True))


def in_a_process(life, model):
    """Whether the process was killed."""
    assert threading.active_count() == 1
    if not (pid := os.fork()):
        try:
            asyncio.run(life.live(model))
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    assert code in (0, -signal.SIGKILL), f"{life.name} exited with {code}"
    return code != 0


def main(folder):
    asyncio.run(Life(folder, "warm-up").live(Claude()))
    for thread in threading.enumerate():
        if thread is not threading.current_thread():
            thread.join(10)
    model, lives = Claude(), {}  # never used here, so no child inherits a connection
    gc.freeze()  # or each child would copy the whole heap by scanning it

    def kill_at(point):
        if killed := in_a_process(Life(folder, point, dies_at=point), model):
            in_a_process(second := Life(folder, point), model)
            lives[point] = [json.loads(line) for line in second.world.read_text().splitlines()]
        return killed

    for side in ("before", "after"):
        for effect in EFFECTS:
            assert kill_at(f"{side} {effect}")
        assert not all(kill_at(f"{side} commit {number}") for number in range(1, MAX_COMMITS))
    print(json.dumps(lives))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
