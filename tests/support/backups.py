"""Backup and restore inside the test's process. Unlike the command, this restore tells the harness nothing."""

import asyncio
from contextlib import closing

from substrate.model.records import Writer
from substrate.storage.addresses import is_postgres, open_database
from substrate.storage.maintenance import backup

_WRITER = Writer(id="local", tier="local")


async def back_up(address, file):
    with closing(open_database(str(address))) as database:
        return await asyncio.to_thread(backup.back_up, database, str(file))


async def restore(file, address):
    if not is_postgres(str(address)):
        return await asyncio.to_thread(backup.restore_to_file, str(file), str(address), _WRITER)
    with closing(open_database(address)) as database:
        return await asyncio.to_thread(backup.restore, str(file), database, _WRITER)
