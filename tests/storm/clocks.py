"""A wrong clock for one worker. The file `clock-PID` holds how many seconds that process is ahead."""

import os
import sys
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path


class _Skewed(datetime):
    @classmethod
    def now(cls, tz=None):
        with suppress(FileNotFoundError):
            return datetime.now(tz) + timedelta(seconds=float(Path(f"clock-{os.getpid()}").read_text()))
        return datetime.now(tz)


def install():
    """Give the clock to each module of the worker that asks for the time of day."""
    import consumers.workers.worker  # noqa: F401

    for name, module in list(sys.modules.items()):
        is_ours = name.startswith(("harness.", "consumers.")) and vars(module).get("datetime") is datetime
        if is_ours and "datetime.now(" in Path(module.__file__).read_text():
            module.datetime = _Skewed


def set_ahead(folder, pid, seconds):
    (draft := folder / "clock").write_text(str(seconds))
    draft.replace(folder / f"clock-{pid}")
