"""Rate limits for guests: a bucket for each address, in bounded memory, within one process."""

import ipaddress
import math
import time
from collections import OrderedDict
from collections.abc import Callable

from substrate.errors import RateLimited, TooLarge

KEPT_ADDRESSES = 50_000


class RateLimit:
    """A minute's allowance may be spent at once, and comes back evenly."""

    def __init__(self, per_minute: int, what: str, clock: Callable[[], float] = time.monotonic) -> None:
        self._per_minute, self._what, self._clock = per_minute, what, clock
        self._buckets: OrderedDict[str, tuple[float, float]] = OrderedDict()

    def __len__(self) -> int:
        return len(self._buckets)

    def spend(self, address: str, count: int = 1) -> None:
        rule = f"A guest may make {self._per_minute:,} {self._what} a minute."
        if count > self._per_minute:
            raise TooLarge(f"{rule} Send fewer at once.")
        key, now = network_of(address), self._clock()
        left, then = self._buckets.pop(key, (self._per_minute, now))
        left = min(self._per_minute, left + (now - then) * self._per_minute / 60)
        self._buckets[key] = (left - count if left >= count else left), now
        if len(self._buckets) > KEPT_ADDRESSES:
            self._buckets.popitem(last=False)
        if left < count:
            seconds = math.ceil((count - left) * 60 / self._per_minute)
            raise RateLimited(f"{rule} Nothing was done. Try again in {seconds} s.", retry_after=seconds)


def network_of(address: str) -> str:
    """One IPv6 subscriber holds a whole /64."""
    try:
        parsed = ipaddress.IPv6Address(address)
    except ValueError:
        return address[:64]
    return str(parsed.ipv4_mapped or ipaddress.IPv6Network((int(parsed), 64), strict=False))
