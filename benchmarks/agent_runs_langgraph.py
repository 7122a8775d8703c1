"""The scripted run on LangGraph: a model node and a tool node, over a `DeltaChannel`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, TypedDict

from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import END, START, StateGraph
from langgraph.types import Command

from benchmarks.agent_runs_script import REQUEST, Forks, Json, Script, require, start_clock


def _append(messages: list[Json], writes: Sequence[list[Json]]) -> list[Json]:
    return [*messages, *chain.from_iterable(writes)]


@contextmanager
def _graph(path: Path, script: Script, snapshots: bool) -> Iterator[Any]:
    options = {} if snapshots else {"snapshot_frequency": 10**9}

    class State(TypedDict):
        messages: Annotated[list[Json], DeltaChannel(_append, list, **options)]

    def model(state: State) -> Command[str]:
        reply = script.reply(state["messages"])
        return Command(update={"messages": [reply]}, goto="tool" if reply["content"][-1]["type"] == "tool_use" else END)

    def tool(state: State) -> State:
        return {"messages": [script.result(state["messages"][-1]["content"][-1])]}

    builder = StateGraph(State).add_node(model).add_node(tool).add_edge(START, "model").add_edge("tool", "model")
    with SqliteSaver.from_conn_string(str(path)) as saver:
        saver.setup()
        yield builder.compile(checkpointer=saver)


def _thread(name: str) -> Json:
    return {"configurable": {"thread_id": name}, "recursion_limit": 10**6}


def run(path: Path, script: Script, snapshots: bool = False) -> None:
    with _graph(path, script, snapshots) as graph:
        graph.invoke({"messages": [{"by": "user", "content": REQUEST}]}, _thread("run"), durability="sync")


def resume_and_fork(path: Path, script: Script, snapshots: bool = False) -> dict[str, float]:
    with _graph(path, script, snapshots) as graph:
        began = start_clock()
        graph.invoke(None, _thread("run"), durability="sync")
        forks = Forks(path, script.turns)
        for name, turn in forks.turns.items():
            steps = turn * 2
            [source] = graph.checkpointer.list(_thread("run"), filter={"step": steps})
            with forks:
                graph.update_state(_thread(name), graph.get_state(source.config).values, as_node="tool")
            fork = graph.get_state(_thread(name))
            require(
                (len(fork.values["messages"]), fork.next) == (steps + 1, ("model",)), "The fork is at another turn."
            )
        return {"load": (script.asked_at[0] - began) * 1e3, **forks.figures()}
