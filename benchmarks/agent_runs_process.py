"""One phase of one side, in a process of its own. It prints its figures as JSON, unless commits were not synced.

A side is a module with `run(path, script)` and `resume_and_fork(path, script)`. To profile one, call its `run`.
"""

import importlib
import json
import os
import sqlite3
import sys
from pathlib import Path
from typing import Any

from benchmarks.agent_runs_script import Script, require

_FULL = 2
_WARM_UP_TURNS = 10


class Connections:
    """Every SQLite connection that is opened from now on, by any library."""

    def __init__(self) -> None:
        self._opened: list[sqlite3.Connection] = []
        self._connect = sqlite3.connect
        for module in (sqlite3, sqlite3.dbapi2):
            vars(module)["connect"] = self._open

    def _open(self, *arguments: Any, **options: Any) -> sqlite3.Connection:
        connection: sqlite3.Connection = self._connect(*arguments, **{**options, "check_same_thread": False})
        connection.execute("PRAGMA fullfsync = ON")  # as Substrate does; it matters on macOS alone
        self._opened.append(connection)
        return connection

    def require_synced(self) -> None:
        settings = set()
        for connection in self._opened:
            try:
                settings.add(connection.execute("SELECT * FROM pragma_journal_mode, pragma_synchronous").fetchall()[0])
            except sqlite3.ProgrammingError:
                continue  # closed
        require(settings == {("wal", _FULL)}, f"Commits are not all synced to a write-ahead log: {settings}.")


def main(side: str, phase: str, path: Path, turns: int) -> None:
    connections = Connections()
    library, _, variant = side.partition("-")
    module = importlib.import_module(f"benchmarks.agent_runs_{library}")
    options = {variant: True} if variant else {}
    module.run(path.with_name(f"warm-up-{phase}.db"), Script(_WARM_UP_TURNS), **options)

    def report_and_die() -> None:
        connections.require_synced()
        at, tenth = script.asked_at, turns // 10
        require(len(at) == turns + 1, f"The model was called {len(at)} times in {turns} turns.")
        slowdown = (at[-1] - at[-1 - tenth]) / (at[tenth] - at[0])
        print(json.dumps({"turn": (at[-1] - at[0]) / turns * 1e3, "slowdown": slowdown}), flush=True)
        os._exit(0)

    if phase == "run":
        script = Script(turns, at_end=report_and_die)
        module.run(path, script, **options)
        raise RuntimeError("The run halted before its last turn.")
    script = Script(turns, at_end=connections.require_synced)
    figures = module.resume_and_fork(path, script, **options)
    require(len(script.asked_at) == 1, "A recorded turn was asked for again.")
    print(json.dumps(figures), flush=True)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], Path(sys.argv[3]), int(sys.argv[4]))
