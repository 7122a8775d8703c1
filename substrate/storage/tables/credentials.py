"""Tokens, outside the log. Only a hash is kept: a token is 256 random bits, so a fast hash cannot be searched."""

import hashlib
import secrets
from typing import Literal, NamedTuple

from substrate.errors import Conflict
from substrate.storage.database import Sql

MAX_STREAM_TOKENS = 10_000  # unexpired, for each owner

Kind = Literal["principal", "stream", "guest"]


class Credential(NamedTuple):
    """`subject` is a principal's id, or for a guest the one entity."""

    kind: Kind
    subject: str
    expires_at: int | None = None


def new_token() -> str:
    return f"sub_{secrets.token_urlsafe(32)}"


def digest(token: bytes) -> bytes:
    return hashlib.sha256(token).digest()


def add(sql: Sql, token: str, credential: Credential) -> None:
    sql.insert("credentials", ("digest", *Credential._fields), [(digest(token.encode()), *credential)])


def add_for_stream(sql: Sql, token: str, owner: str, expires_at: int, now_ms: int) -> None:
    owned = "FROM credentials WHERE subject = ? AND kind = 'stream'"
    sql.run(f"DELETE {owned} AND expires_at <= ?", owner, now_ms)
    if sql.all(f"SELECT count(*) {owned}", owner)[0][0] >= MAX_STREAM_TOKENS:
        raise Conflict(f"There are {MAX_STREAM_TOKENS:,} stream tokens already, which is the limit. Let some expire.")
    add(sql, token, Credential("stream", owner, expires_at))


def find(sql: Sql, token_digest: bytes) -> Credential | None:
    row = sql.one("SELECT kind, subject, expires_at FROM credentials WHERE digest = ?", token_digest)
    return Credential(*row) if row else None


def remove(sql: Sql, subject: str) -> None:
    sql.run("DELETE FROM credentials WHERE subject = ?", subject)
