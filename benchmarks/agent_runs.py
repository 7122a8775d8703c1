"""One run of 1,000 turns on SQLite in WAL mode. A turn is a 1 KB reply and a 2 KB tool result, each on disk before the
next step. All sides call the same in-process model and tool, which return text made in advance. Each round gives every
side a new file and new processes, in rotating order, and each figure is the median of five rounds. A side fails
unless every connection that it holds has `synchronous = FULL`.

- **A turn** is the time from one model call to the next. The process is ended without warning at call 1,001.
- **On disk** is the database after that, with its write-ahead log folded in.
- **Load for resume** is in a new process, warmed up on another file and just after a garbage collection: from the call
  that resumes the run until the model has the whole transcript, which is then compared with the script. The clock for
  DBOS starts only once it has entered the workflow.
- **A fork** makes a separate run, without executing it. Of eight forks from different turns near the middle, time is
  the median and bytes are the mean growth of the file. LangGraph copies the state to a new thread, and its checkpoint
  is found before the clock starts. It can also branch within a thread, which is not measured.

Substrate has an async `idempotent` tool, on uvloop. LangGraph has `SqliteSaver`, `durability="sync"` and a
`DeltaChannel` of plain dicts, both without snapshots and with its default of one every 100 updates. DBOS has one
workflow, with a step for each model and tool call. A target must hold against each peer that it names. SQLite
alone is not a peer but a floor: one row and one commit for each message, with no index, check or harness.
"""

import json
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path
from statistics import median

from benchmarks.agent_runs_script import REPLY_BYTES, RESULT_BYTES
from benchmarks.results import Result, Target

OURS, DBOS, FLOOR = "Substrate", "DBOS", "SQLite alone"
LANGGRAPH = ("LangGraph", "LangGraph with snapshots")
PEERS = (*LANGGRAPH, DBOS)
SIDES = dict(
    zip((OURS, *PEERS, FLOOR), ("substrate", "langgraph", "langgraph-snapshots", "dbos", "sqlite"), strict=True)
)
_PROCESS_SECONDS = 180


def measure(quick: bool) -> list[Result]:
    turns, rounds = (40, 1) if quick else (1000, 5)
    names = list(SIDES)
    samples: dict[str, list[dict[str, float]]] = {name: [] for name in names}
    for first in range(rounds):
        for name in names[first:] + names[:first]:
            samples[name].append(_sample(SIDES[name], turns))

    def figures(key: str) -> dict[str, float]:
        return {name: median(sample[key] for sample in samples[name]) for name in names if key in samples[name][0]}

    def row(name: str, key: str, unit: str, target: Target | None = None, **baselines: float) -> Result:
        others = figures(key)
        return Result(name, others.pop(OURS), unit, {**others, **baselines}, target)

    tenth, payload = turns // 10, turns * (REPLY_BYTES + RESULT_BYTES) / 1e6
    return [
        row(f"A turn, mean of {turns:,}", "turn", "ms", Target(at_most=0.5, of=PEERS)),
        row(f"The last {tenth} turns against the first {tenth}", "slowdown", "times", Target(at_most=1.25)),
        row("The run on disk", "disk", "MB", Target(at_most=2, of=("Payload",)), Payload=payload),
        row("Load for resume", "load", "ms", Target(at_most=0.5, of=LANGGRAPH)),
        row("Fork", "fork", "ms", Target(at_most=0.1, of=PEERS)),
        row("A fork on disk", "fork_size", "KB", Target(at_most=16)),
    ]


def _sample(side: str, turns: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory(prefix="substrate-bench-") as folder:
        path = Path(folder, "run.db")
        ran = _in_new_process(side, "run", path, turns)
        with closing(sqlite3.connect(path)) as connection:
            if connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
                raise RuntimeError(f"The write-ahead log of {side} could not be folded in.")
        disk = path.stat().st_size / 1e6
        return {**ran, "disk": disk, **_in_new_process(side, "resume", path, turns)}


def _in_new_process(side: str, phase: str, path: Path, turns: int) -> dict[str, float]:
    command = [sys.executable, "-m", "benchmarks.agent_runs_process", side, phase, str(path), str(turns)]
    done = subprocess.run(
        command, cwd=Path(__file__).parent.parent, capture_output=True, text=True, timeout=_PROCESS_SECONDS
    )
    if done.returncode:
        raise RuntimeError(f"The {phase} phase of {side} failed.\n{done.stderr[-3000:]}")
    figures: dict[str, float] = json.loads(done.stdout.splitlines()[-1])
    return figures
