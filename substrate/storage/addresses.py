"""Which database an address names, and how to show one without its password."""

import re
from typing import TYPE_CHECKING

from substrate.errors import Invalid

if TYPE_CHECKING:
    from substrate.storage.database import Database


def is_postgres(address: str) -> bool:
    return address.lower().startswith(("postgresql://", "postgres://"))


def shown(address: str) -> str:
    """The address for people to read. A URL loses its password, and its query, which may hold another."""
    scheme, separator, rest = address.partition("://")
    if not separator:
        return address
    credentials, _, place = rest.rpartition("@")
    if "?" in credentials and "=" in credentials:  # the @ may belong to a password in the query
        return f"{scheme}://..."
    user = re.split("[:/]", credentials)[0]
    return f"{scheme}://{user}{'@' if user else ''}{place.partition('?')[0]}"


def open_database(address: str) -> "Database":
    """Open a SQLite file or a PostgreSQL database, and make it a store if it is not one yet."""
    if not is_postgres(address):
        from substrate.storage.sqlite.database import SqliteDatabase

        return SqliteDatabase(address)
    try:
        import psycopg  # noqa: F401
    except ImportError:
        raise Invalid(
            "A PostgreSQL store needs the postgres extra. Install it: pip install 'agent-state-substrate[postgres]'."
        ) from None
    from substrate.storage.postgres.database import PostgresDatabase

    return PostgresDatabase(address, shown(address))
