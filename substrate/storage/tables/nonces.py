"""The signed requests seen lately. A row lives only while its request is fresh, so the table holds minutes of them."""

from substrate.storage.database import Sql


def spend(sql: Sql, nonce: bytes, expires_ms: int, now_ms: int) -> bool:
    """Whether this is the first use. Past its time, an earlier use may be forgotten, so the answer is no."""
    sql.run("DELETE FROM nonces WHERE expires_at < ?", now_ms)
    statement = "INSERT INTO nonces (nonce, expires_at) VALUES (?, ?) ON CONFLICT (nonce) DO NOTHING"
    return expires_ms >= now_ms and sql.run(statement, nonce, expires_ms) == 1
