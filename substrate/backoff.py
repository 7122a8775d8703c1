"""How long to wait before trying again: a wait that doubles with each failure, up to a cap."""

import itertools
import math
import random
from collections.abc import Iterator

_MOST_DOUBLINGS = 64  # Far past any cap, and too few to overflow a float.


def delay(failures: int, first_seconds: float, most_seconds: float = math.inf) -> float:
    """The wait after this many earlier failures, counted from 0. It has no jitter, so pure code can call it."""
    return min(first_seconds * 2.0 ** min(failures, _MOST_DOUBLINGS), most_seconds)


def delays(first_seconds: float, most_seconds: float, *, jitter: float = 0.2) -> Iterator[float]:
    """One wait after another, each cut short by a random share of up to `jitter`, so that callers spread out."""
    for failures in itertools.count():
        yield delay(failures, first_seconds, most_seconds) * random.uniform(1 - jitter, 1)
