"""Bounds on the work that a request causes under the write lock, where its own size does not bound that."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from substrate.errors import TooLarge
from substrate.model.limits import StoreLimits

CHECK_SECONDS = 1.0


class Allowance:
    """What one request has left."""

    def __init__(self, limits: StoreLimits) -> None:
        self._limits = limits
        self._recorded_bytes = 0
        self.checked_seconds = 0.0

    def record(self, size: int) -> None:
        """Count the results of a write's updates: appending one item records the whole list."""
        self._recorded_bytes += size
        if self._recorded_bytes > self._limits.request_bytes:
            raise TooLarge(
                f"The results of this request's merges, increments and appends pass {self._limits.request_bytes:,} "
                "bytes, since each records its field's whole value. Nothing was written. Split the array."
            )

    @contextmanager
    def checking(self) -> Iterator[None]:
        """Count a check of a schema or of `expect.where`, in processor time, which other work does not lengthen."""
        if self.checked_seconds > CHECK_SECONDS:
            raise TooLarge(
                f"Checking this array against schemas and expect.where takes over {CHECK_SECONDS:g} s, while other "
                "writers wait. Nothing was written. Split the array."
            )
        started = time.thread_time()
        yield
        self.checked_seconds += time.thread_time() - started
