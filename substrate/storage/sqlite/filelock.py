"""Locks between processes. The kernel releases them when their holder dies."""

import fcntl
import os
import threading
from concurrent.futures import Future
from contextlib import ExitStack


class Held(ExitStack):
    held = True


def try_lock(path: str) -> Held | None:
    """The lock, held until the result is closed; None if another holds it."""
    with Held() as held:
        descriptor = _open(path)
        held.callback(os.close, descriptor)
        return held.pop_all() if _try(descriptor) else None


class FileLock:
    """An exclusive lock with a timeout. One thread uses it at a time."""

    def __init__(self, path: str) -> None:
        self._descriptor = _open(path)
        self._guard = threading.Lock()
        self._granted: Future[None] | None = None
        self._wanted = False

    def try_acquire(self) -> bool:
        with self._guard:
            return self._granted is None and _try(self._descriptor)

    def acquire(self, seconds: float) -> bool:
        with self._guard:
            if self._granted is None:
                if _try(self._descriptor):
                    return True
                # Polling would starve beside a busy writer, and flock has no timeout; so a thread waits in the kernel.
                self._granted = Future()
                threading.Thread(target=self._wait, args=(os.dup(self._descriptor), self._granted), daemon=True).start()
            granted, self._wanted = self._granted, True
        try:
            granted.result(seconds)
        except TimeoutError:
            with self._guard:
                self._wanted = False
                return granted.done()
        return True

    def release(self) -> None:
        """Release the lock. This is harmless if it is not held."""
        with self._guard:
            if self._granted is None:  # While a thread waits, unlocking could undo the lock that it has just got.
                fcntl.flock(self._descriptor, fcntl.LOCK_UN)

    def close(self) -> None:
        os.close(self._descriptor)

    def _wait(self, descriptor: int, granted: Future[None]) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        with self._guard:
            self._granted = None
            if self._wanted:
                granted.set_result(None)
            else:
                fcntl.flock(descriptor, fcntl.LOCK_UN)
        os.close(descriptor)


def _open(path: str) -> int:
    return os.open(path, os.O_RDWR | os.O_CREAT, 0o600)


def _try(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
