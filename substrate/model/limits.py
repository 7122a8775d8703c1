"""The bounds on what a store accepts and serves."""

from dataclasses import dataclass

from substrate.errors import Invalid

DEFAULT_PAGE = 100
MAX_PAGE = 1000
PAGE_BYTES = 8 * 2**20  # a page ends early once its items pass this
EVENT_FIELDS_BYTES = 16 * 2**10
MAX_POSITION = 2**63 - 1
MAX_WAIT_SECONDS = 60
MAX_DEPTH = 180  # the JSON reader stops at 200, and replies wrap payloads in a few levels


@dataclass(frozen=True)
class StoreLimits:
    """What one store accepts. Past these, a write is refused with `TooLarge`."""

    request_bytes: int = 16 * 2**20
    array_writes: int = 1000
    snapshot_bytes: int = 256 * 2**10
    depth: int = 100

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value < 1:
                raise Invalid(f"The limit {name} is {value}. Set it to 1 or more.")
        if self.depth > MAX_DEPTH:
            raise Invalid(f"The limit depth is {self.depth}. Set it to {MAX_DEPTH} or less.")


@dataclass(frozen=True)
class Quotas:
    """What one principal may hold at a time on a server. Past these it gets `RateLimited`. The operator has none."""

    streams: int = 5000
    cursors: int = 10_000
    subscriptions: int = 1000
    heavy_requests: int = 1000  # those that wait their turn count too


UNLIMITED = StoreLimits(request_bytes=MAX_POSITION, snapshot_bytes=MAX_POSITION)


def check_number(name: str, value: int, least: int = 0, most: int = MAX_POSITION) -> int:
    if type(value) is not int or not least <= value <= most:
        raise Invalid(f"{name} is {value!r:.40}. Give a whole number from {least:,} to {most:,}.")
    return value


def check_limit(limit: int) -> int:
    return check_number("limit", limit, 1, MAX_PAGE)


def check_wait(wait: float) -> float:
    if not (isinstance(wait, int | float) and 0 <= wait <= MAX_WAIT_SECONDS):
        raise Invalid(f"wait is {wait!r:.40}. Give 0 to {MAX_WAIT_SECONDS} seconds.")
    return wait
