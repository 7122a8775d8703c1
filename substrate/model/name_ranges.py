"""The entities' names that a question covers, as ranges that a database can read in order."""

from bisect import bisect_right
from collections.abc import Iterable

from substrate.model.grants import ORDINARY, Range, beginning_with, only
from substrate.model.paging import Sees


class Names:
    """Ranges of names, in order. Whoever needs only the first few by name lowers `end` as it finds them."""

    def __init__(self, ranges: Iterable[Range], start: str = "", end: str = ORDINARY[1]) -> None:
        clipped = ((max(low, start), min(high, end)) for low, high in ranges)
        self.ranges = [(low, high) for low, high in clipped if low < high]
        self.end = end
        self._edges = [edge for each in self.ranges for edge in each]

    def __contains__(self, name: str) -> bool:
        return name < self.end and bisect_right(self._edges, name) % 2 == 1

    def after(self, name: str) -> str | None:
        """The least text that a later name among them could be."""
        if name in self:
            return following(name)
        at = bisect_right(self._edges, name)
        return self._edges[at] if name < self.end and at < len(self._edges) else None

    def before(self, name: str) -> str:
        """A text that all earlier names among them are less than."""
        at = bisect_right(self._edges, name)
        return name if at % 2 else self._edges[at - 1] if at else ""


def following(name: str) -> str:
    """A text after this name, and before every later one."""
    return only(name)[1]


def readable(type: str | None, sees: Sees, prefix: str = "") -> Names:
    """The names that a grant covers. Whether the caller takes part in a thread is still for `sees` to say."""
    if type is None:
        return Names(sees.grant.all_ranges() if sees else [ORDINARY])
    of_type = f"{type}/"
    return Names(sees.grant.ranges(type) if sees else [beginning_with(of_type)], *beginning_with(prefix or of_type))
