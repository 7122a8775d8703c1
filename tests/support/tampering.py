import sqlite3
from contextlib import closing

from tests.support import postgres


def tamper(database, script):
    """Change a store's tables behind its back, as one who can also remove its triggers."""
    if "://" in str(database):
        postgres.sql(database, f"DROP TRIGGER IF EXISTS log_is_kept ON log; {script.replace('BLOB', 'BYTEA')}")
    else:
        with closing(sqlite3.connect(database)) as raw:
            raw.executescript(
                f"DROP TRIGGER IF EXISTS log_keeps_rows; DROP TRIGGER IF EXISTS log_keeps_headers; {script}"
            )
