"""What a process saw, a JSON object a line. Each life of a process has its own file, so a kill can cut only its end."""

import json
import os
import time
from collections import defaultdict
from pathlib import Path


class Ledger:
    def __init__(self, folder, name):
        self._path = Path(folder, f"{name}.{time.monotonic_ns():020}.jsonl")

    def note(self, what, **details):
        with self._path.open("a") as file:
            file.write(json.dumps({"what": what, "pid": os.getpid(), **details}) + "\n")


class Ledgers:
    """Reads the ledgers of a folder, also while they grow."""

    def __init__(self, folder):
        self._folder, self._offsets, self._lines = Path(folder), defaultdict(int), defaultdict(list)

    def lives(self, name):
        """The lines of each file whose name matches, oldest first."""
        paths = sorted(self._folder.glob(f"{name}.*.jsonl"))
        for path in paths:
            with path.open("rb") as file:
                file.seek(self._offsets[path])
                whole = file.read().split(b"\n")[:-1]
            self._offsets[path] += sum(len(line) + 1 for line in whole)
            self._lines[path] += map(json.loads, whole)
        return [self._lines[path] for path in paths]

    def lines(self, name, what):
        return [line for life in self.lives(name) for line in life if line["what"] == what]
