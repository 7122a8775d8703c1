"""One connection to PostgreSQL. Values travel apart from statements, and no message holds the password.

It uses psycopg's `pq` layer, which gives up the interpreter lock once for each statement. A cursor does so many times,
and each time the writer has to win it back from the event loop. This gives 12% more durable writes over HTTP than a
reused `RawCursor` with prepared statements: the median ratio of 68 interleaved pairs of rounds, each of 1,500 writes
from `benchmarks/serving.py`, on two idle cores.
"""

import os
import re
import select
from collections.abc import Sequence
from functools import lru_cache
from itertools import count
from typing import Any

import psycopg
from psycopg import pq
from psycopg.adapt import Transformer
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq.abc import PGresult

from substrate.errors import Invalid
from substrate.storage.database import Row

SCHEMA = "substrate"
_PREPARED_STATEMENTS = 300
_NETWORK = {  # so that a server that has vanished is noticed in about half a minute
    "keepalives_idle": "15",
    "keepalives_interval": "5",
    "keepalives_count": "3",
    "tcp_user_timeout": "30000",
    "fallback_application_name": "substrate",
}
_UNLESS_IN_ENVIRONMENT = {
    "PGCONNECT_TIMEOUT": ("connect_timeout", "10"),
    "PGTARGETSESSIONATTRS": ("target_session_attrs", "primary"),
}
# Every statement is written for an index. A plan made while a table was small must not scan it once it is large.
# A bitmap scan, which it likes until a table is analysed, reads and sorts a whole range for each page of it.
_SETTINGS = {
    "search_path": SCHEMA,
    "enable_seqscan": "off",
    "enable_bitmapscan": "off",
    "jit": "off",
    "statement_timeout": "0",
}


def parameters_of(url: str) -> dict[str, Any]:
    """What to connect with. A refusal never quotes the URL."""
    rest = url.partition("://")[2]
    try:
        # With a bare @ or / in it, part of a password would be taken for the host, and shown in errors.
        if re.search(r"[@/].*@|\0", rest, re.DOTALL):
            raise ValueError
        given = conninfo_to_dict(f"postgresql://{rest}")
        if not re.fullmatch(r"[\d,]*", str(given.get("port", ""))):
            raise ValueError
    except (psycopg.Error, ValueError):
        raise Invalid(
            "The PostgreSQL URL cannot be read. Write it as postgresql://USER:PASSWORD@HOST:PORT/DATABASE, with any "
            "@, / or % in a name or password as %40, %2F or %25."
        ) from None
    defaults = dict(default for name, default in _UNLESS_IN_ENVIRONMENT.items() if name not in os.environ)
    return {**_NETWORK, **defaults, **given, "client_encoding": "UTF8"}


def cause_of(error: psycopg.Error) -> str:
    """The error's first line. The rest is left out, since it may quote a row."""
    text = error.diag.message_primary or str(error).strip().partition("\n")[0]
    return " ".join(text.split()).rstrip(".")


class Session:
    """One thread uses it at a time. Failures are raised as `psycopg.Error`."""

    def __init__(self, parameters: dict[str, Any], **settings: object) -> None:
        self._connection = psycopg.connect(autocommit=True, **parameters)
        self._wire = self._connection.pgconn
        self._wire.notify_handler = None  # they are collected by `notifiers`
        self._loader = Transformer()
        self._names: dict[bytes, bytes | None] = {}
        try:
            self.script(";".join(f"SET {name} = '{value}'" for name, value in (_SETTINGS | settings).items()))
        except BaseException:
            self.close()
            raise

    @property
    def in_transaction(self) -> bool:
        return self._wire.transaction_status in (pq.TransactionStatus.INTRANS, pq.TransactionStatus.INERROR)

    @property
    def broken(self) -> bool:
        return self._wire.status != pq.ConnStatus.OK

    def script(self, statements: str) -> list[Row]:
        """Several statements without parameters, in one round trip. Returns the rows of the last."""
        return self.rows(self._checked(self._wire.exec_(statements.encode())))

    def execute(self, statement: str, parameters: Sequence[Any] = ()) -> PGresult:
        text = _numbered(statement)
        values: list[Any] = [each if each is None or type(each) is bytes else _as_text(each) for each in parameters]
        formats = [int(type(each) is bytes) for each in parameters]
        if name := self._prepared(text):
            return self._checked(self._wire.exec_prepared(name, values, formats, 1))
        return self._checked(self._wire.exec_params(text, values, None, formats, 1))

    def rows(self, result: PGresult) -> list[Row]:
        if not result.ntuples:
            return []
        self._loader.set_pgresult(result)
        rows = self._loader.load_rows(0, result.ntuples, tuple)
        self._loader.set_pgresult(None)
        return rows

    def wait(self, seconds: float, interrupt: int) -> None:
        """Until the server sends something, the descriptor `interrupt` can be read, or the time is up."""
        poll = select.poll()
        poll.register(self._wire.socket, select.POLLIN)
        poll.register(interrupt, select.POLLIN)
        poll.poll(seconds * 1000)

    def notifiers(self) -> set[int]:
        """The server processes whose notifications have arrived."""
        self._wire.consume_input()
        return {each.be_pid for each in iter(self._wire.notifies, None)}

    def close(self) -> None:
        self._connection.close()

    def _prepared(self, text: bytes) -> bytes | None:
        """A statement is prepared the second time it is seen."""
        if text not in self._names:
            if len(self._names) >= _PREPARED_STATEMENTS:
                self.script("DEALLOCATE ALL")
                self._names.clear()
            self._names[text] = None
        elif self._names[text] is None:
            name = b"s%d" % list(self._names).index(text)
            self._checked(self._wire.prepare(name, text))
            self._names[text] = name
        return self._names[text]

    def _checked(self, result: PGresult) -> PGresult:
        if result.status not in (pq.ExecStatus.COMMAND_OK, pq.ExecStatus.TUPLES_OK):
            raise psycopg.errors.error_from_result(result)
        return result


def _as_text(value: Any) -> bytes:
    text = str(int(value) if type(value) is bool else value)
    if "\0" in text:  # libpq would cut the text off at the NUL.
        raise Invalid("A name or cursor holds a NUL character. Leave it out.")
    return text.encode()


@lru_cache(maxsize=1024)
def _numbered(statement: str) -> bytes:
    numbers = count(1)
    return re.sub(r"'[^']*'|\?", lambda found: f"${next(numbers)}" if found[0] == "?" else found[0], statement).encode()
