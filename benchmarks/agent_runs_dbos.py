"""The scripted run on DBOS: one workflow, with a step for each model and tool call."""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from dbos import DBOS, SetWorkflowID

from benchmarks.agent_runs_script import REQUEST, Forks, Json, Script, require, start_clock


@contextmanager
def _launched(path: Path, script: Script, entered_at: list[float]) -> Iterator[Callable[[], None]]:
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA journal_mode = WAL")  # not its default, and much faster
    DBOS(
        config={
            "name": "bench",
            "system_database_url": f"sqlite:///{path}",
            "application_version": "bench",
            "log_level": "ERROR",
        }
    )

    @DBOS.step()
    def model(messages: list[Json]) -> Json:
        return script.reply(messages)

    @DBOS.step()
    def tool(call: Json) -> Json:
        return script.result(call)

    @DBOS.workflow()
    def agent() -> None:
        entered_at.append(start_clock())
        messages: list[Json] = [{"by": "user", "content": REQUEST}]
        while (reply := model(messages))["content"][-1]["type"] == "tool_use":
            messages += [reply, tool(reply["content"][-1])]

    DBOS.launch()  # which also recovers a workflow that was cut short
    try:
        yield agent
    finally:
        DBOS.destroy(destroy_registry=True)


def run(path: Path, script: Script) -> None:
    with _launched(path, script, []) as agent, SetWorkflowID("run"):
        agent()


def resume_and_fork(path: Path, script: Script) -> dict[str, float]:
    entered_at: list[float] = []
    with _launched(path, script, entered_at):
        DBOS.retrieve_workflow("run").get_result()
        forks = Forks(path, script.turns)
        for name, turn in forks.turns.items():
            steps = turn * 2
            with SetWorkflowID(name), forks:
                # No process has this version, so the fork stays queued.
                DBOS.fork_workflow("run", steps + 1, application_version="parked")
            require(len(DBOS.list_workflow_steps(name)) == steps, "The fork is at another turn.")
        return {"load": (script.asked_at[0] - entered_at[0]) * 1e3, **forks.figures()}
