"""The clock by which observations are recorded and credentials expire."""

import time


def now_ms() -> int:
    return time.time_ns() // 1_000_000
