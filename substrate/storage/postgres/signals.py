"""What nodes tell each other outside transactions: that something was committed, and who holds a lock.

Each has a connection and a thread of its own, so neither waits behind a read or a write.
"""

import os
import select
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, closing, suppress

import psycopg

from substrate.storage.postgres.session import Session

CHANNEL = "substrate"
LEASE_SECONDS = 10.0  # after this much silence, PostgreSQL gives a lock's connection up
_RECONNECT_SECONDS = 0.5
_PING_SECONDS = 1.0


class _Background:
    def __init__(self, name: str) -> None:
        self._interrupt, self._stopper = os.pipe()
        self._stopped = False
        self._thread = threading.Thread(target=self._run_to_end, name=name, daemon=True)
        self._thread.start()

    def stop(self) -> None:
        if not self._stopped:
            self._stopped = True
            os.close(self._stopper)
            self._thread.join(_PING_SECONDS)  # it may be waiting for a server that has vanished

    def _run_to_end(self) -> None:
        try:
            self._run()
        finally:
            os.close(self._interrupt)

    def _run(self) -> None:
        raise NotImplementedError


class Listener(_Background):
    """Calls `wake` after another node's commit. A wake-up may be lost, so the caller must also poll."""

    def __init__(self, connect: Callable[[], Session], wake: Callable[[], None], own: Callable[[], int]) -> None:
        self._connect, self._wake, self._own = connect, wake, own
        super().__init__("substrate-listen")

    def _run(self) -> None:
        while not self._stopped:
            with suppress(psycopg.Error), closing(self._connect()) as session:
                session.script(f"LISTEN {CHANNEL}")
                self._wake()  # for what was committed while nobody listened
                while not self._stopped:
                    if session.notifiers() - {self._own()}:
                        self._wake()
                    session.wait(LEASE_SECONDS, self._interrupt)
            pause = select.poll()
            pause.register(self._interrupt, select.POLLIN)
            pause.poll(_RECONNECT_SECONDS * 1000)


class Lease(_Background, AbstractContextManager["Lease"]):
    """An advisory lock that `session` has taken. If pings stop, `held` turns false before PostgreSQL frees it."""

    def __init__(self, session: Session) -> None:
        self._session, self._until = session, time.monotonic() + LEASE_SECONDS / 2
        super().__init__("substrate-lease")

    @property
    def held(self) -> bool:
        return time.monotonic() < self._until

    def __exit__(self, *_: object) -> None:
        self.stop()

    def _run(self) -> None:
        with suppress(psycopg.Error), closing(self._session) as session:
            try:
                while not self._stopped:
                    asked = time.monotonic()
                    session.script("SELECT 1")
                    if not self.held:  # a lapse is final, since the holder may have acted on it
                        return
                    self._until = asked + LEASE_SECONDS / 2
                    session.wait(_PING_SECONDS, self._interrupt)
            finally:
                self._until = 0
