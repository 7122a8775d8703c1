"""Given `MOMENT ARGUMENTS`, runs `substrate ARGUMENTS` with a SIGKILL at that moment of a copy."""

import errno
import os
import signal
import sys
from contextlib import contextmanager

from substrate.cli.main import main
from substrate.storage.maintenance import copying


def die(*_):
    os.kill(os.getpid(), signal.SIGKILL)


def in_mid_copy():
    copy = copying.copy

    def first_page_only(source, target, **options):
        insert = target.insert
        target.insert = lambda *rows: die(insert(*rows))
        copy(source, target, **options)

    copying.copy = first_page_only


def after_the_link():
    link = os.link
    os.link = lambda *names: die(link(*names))


def without_hard_links():
    def refuse(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    os.link, os.rename, os.replace = refuse, die, die


def at_the_commit(*, after):
    from substrate.storage.postgres.database import PostgresDatabase

    write = PostgresDatabase.write

    @contextmanager
    def fatal(database):
        with write(database) as sql:
            yield sql
            if not after:
                die()
        die()

    PostgresDatabase.write = fatal


MOMENTS = {
    "copying": in_mid_copy,
    "naming": lambda: setattr(os, "link", die),
    "renaming": without_hard_links,
    "named": after_the_link,
    "committing": lambda: at_the_commit(after=False),
    "committed": lambda: at_the_commit(after=True),
}

if __name__ == "__main__":
    MOMENTS[sys.argv.pop(1)]()
    main()
