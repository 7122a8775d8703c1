"""The signed requests seen lately. A row lives only while its request is fresh, so the table holds minutes of them."""

from substrate.storage.database import Sql


def spend(sql: Sql, nonce: bytes, expires_ms: int, now_ms: int) -> bool:
    """Record a nonce, and return whether it was new. An expired one never counts, since its row may be gone."""
    sql.run("DELETE FROM nonces WHERE expires_at < ?", now_ms)
    statement = "INSERT INTO nonces (nonce, expires_at) VALUES (?, ?) ON CONFLICT (nonce) DO NOTHING"
    return expires_ms >= now_ms and sql.run(statement, nonce, expires_ms) == 1
