"""The seal that `substrate move` leaves in a file. A sealed file refuses writes, and says where its store went."""

from substrate.storage.database import Row, Sql


def add(sql: Sql, address: str) -> None:
    sql.run("CREATE TABLE moved (address TEXT NOT NULL, finished INTEGER NOT NULL) STRICT")
    sql.run("INSERT INTO moved VALUES (?, 0)", address)


def finish(sql: Sql) -> None:
    sql.run("UPDATE moved SET finished = 1")


def remove(sql: Sql) -> None:
    sql.run("DROP TABLE IF EXISTS moved")


def find(sql: Sql) -> Row | None:
    """Where the store was moved to, and whether that finished. None if the file is not sealed."""
    if sql.one("SELECT 1 FROM sqlite_schema WHERE name = 'moved'"):
        return sql.one("SELECT address, finished FROM moved")
    return None


def where_it_went(store: str, address: str, finished: int) -> str:
    if finished:
        return f"{store} was moved to {address}. Use that address as the store."
    return f"{store} was being moved to {address}. Run the same `substrate move` again to finish."
