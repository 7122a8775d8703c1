"""Refusing a pooler that lends a server's connection for one transaction at a time.

The store keeps settings, prepared statements, locks and a LISTEN on its connections, so each must be its own.
"""

from contextlib import closing
from typing import Any

import psycopg

from substrate.errors import Incompatible

_ROUNDS = 10


def refuse_shared_connections(parameters: dict[str, Any], name: str) -> None:
    """This sets nothing on a connection, since a pooler would pass the setting on to another program."""
    with closing(_connect(parameters)) as first:
        own = _process_of(first)
        if own == first.info.backend_pid:  # A pooler announces a number of its own instead.
            return
        # An idle pool lends two clients the same connection. One that is busy, or rotates, gives one client several.
        with closing(_connect(parameters)) as second:
            other = _process_of(second)
            expected = [(first, own), (first, own), (second, other)] * _ROUNDS
            if other != own and all(_process_of(connection) == process for connection, process in expected):
                return
    raise Incompatible(
        f"{name} is behind a pooler in transaction mode or statement mode, such as PgBouncer, which shares a "
        "connection between clients. It was left untouched. Set pool_mode = session for this database, or connect "
        "to PostgreSQL directly."
    )


def _connect(parameters: dict[str, Any]) -> psycopg.Connection[Any]:
    return psycopg.connect(autocommit=True, prepare_threshold=None, **parameters)


def _process_of(connection: psycopg.Connection[Any]) -> int:
    [(process,)] = connection.execute("SELECT pg_backend_pid()").fetchall()
    return int(process)
