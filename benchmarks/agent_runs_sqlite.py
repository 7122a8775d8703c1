"""The scripted run on SQLite alone: a row and a commit for each message. It is no harness, but a floor for them all."""

import sqlite3
from contextlib import closing
from pathlib import Path

import jiter
import pydantic_core

from benchmarks.agent_runs_script import REQUEST, Json, Script, start_clock


def _open(path: Path) -> sqlite3.Connection:
    connection = sqlite3.connect(path, isolation_level=None)
    connection.execute("PRAGMA page_size = 8192")
    connection.execute("PRAGMA journal_mode = WAL")
    connection.execute("PRAGMA synchronous = FULL")
    connection.execute("CREATE TABLE IF NOT EXISTS messages (message BLOB)")
    return connection


def _go_on(connection: sqlite3.Connection, script: Script) -> None:
    rows = connection.execute("SELECT message FROM messages ORDER BY rowid")
    messages = [{"by": "user", "content": REQUEST}, *(jiter.from_json(row[0], cache_mode="keys") for row in rows)]

    def record(message: Json) -> Json:
        connection.execute("INSERT INTO messages VALUES (?)", [pydantic_core.to_json(message)])
        messages.append(message)
        return message

    while (call := record(script.reply(messages))["content"][-1])["type"] == "tool_use":
        record(script.result(call))


def run(path: Path, script: Script) -> None:
    with closing(_open(path)) as connection:
        _go_on(connection, script)


def resume_and_fork(path: Path, script: Script) -> dict[str, float]:
    """It has no forks."""
    with closing(_open(path)) as connection:
        began = start_clock()
        _go_on(connection, script)
        return {"load": (script.asked_at[0] - began) * 1e3}
