"""Starting and ending a child Python that answers its parent through pipes. It must end when its input does.

`multiprocessing` would import the program's `__main__` again, which not every program allows.
"""

import os
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress


class Child:
    def __init__(self, serve: Callable[[], None]) -> None:
        """`serve` is a function of a module, and is all that the child runs."""
        path = [entry for entry in sys.path if isinstance(entry, str)]  # Imports pass over any other entry too.
        self._popen = subprocess.Popen(
            [sys.executable, "-P", "-c", f"from {serve.__module__} import {serve.__name__} as serve; serve()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(path)},
            start_new_session=True,  # Ctrl-C is for the parent, which then finishes the work under way.
        )
        assert self._popen.stdin and self._popen.stdout
        self.pid, self.questions, self.answers = self._popen.pid, self._popen.stdin, self._popen.stdout

    def end(self) -> None:
        """Also closes the pipes, which ends any process that the child has forked."""
        with suppress(OSError), self._popen:
            self._popen.kill()
