"""Given `MOMENT ARGUMENTS`, runs `substrate ARGUMENTS` as if every store were large, and is killed at that moment."""

import logging
import os
import signal
import sys

from substrate.cli.main import main
from substrate.storage import upgrading
from substrate.storage.postgres import schema as postgres_schema
from substrate.storage.sqlite import schema as sqlite_schema


def die(*_):
    os.kill(os.getpid(), signal.SIGKILL)


def among_the_rows():
    logging.getLogger(upgrading.__name__).addFilter(lambda record: "snapshots" not in record.getMessage() or die())


def before_the_commit():
    for schema in (sqlite_schema, postgres_schema):
        schema.migrate = lambda *arguments, migrate=schema.migrate: die(migrate(*arguments))


if __name__ == "__main__":
    upgrading.LARGE_ROWS = 2
    {"rows": among_the_rows, "commit": before_the_commit, "never": lambda: None}[sys.argv.pop(1)]()
    main()
