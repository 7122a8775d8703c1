"""Slots that are shared fairly between budgets, however many runs each has queued."""

from collections import Counter, OrderedDict
from collections.abc import Callable

from consumers.kit.tasks import Job, Slots

_UNKNOWN = "?"  # the lane of runs whose budget has yet to be read; no budget has this name


class FairSlots(Slots[str]):
    """Each budget has a lane, in order of arrival. A free slot goes to the lane that holds the fewest, then in turn."""

    def __init__(self, size: int, work: Callable[[str], Job]) -> None:
        super().__init__(size, work)
        self._budgets: dict[str, str] = {}  # by run; the runs without one share ""
        self._lanes: OrderedDict[str, OrderedDict[str, None]] = OrderedDict()  # the longest unserved first
        self._waiting_in: dict[str, str] = {}
        self._served_from: dict[str, str] = {}  # for the runs that hold a slot

    def assign(self, id: str, budget: object) -> None:
        """Note a run's budget. It counts from the next time that the run joins a lane."""
        self._budgets[id] = budget if isinstance(budget, str) else ""

    def forget(self, id: str) -> None:
        self._budgets.pop(id, None)

    def came_out_of_turn(self, id: str) -> bool:
        """Whether a run got its slot before its budget was known, while others wait."""
        return self._served_from.get(id) == _UNKNOWN and bool(self._lanes)

    def crowds_out(self, id: str) -> bool:
        """Whether a run waits in a lane that holds at least two slots fewer than this run's. A swap then evens them."""
        held = Counter(lane for each, lane in self._served_from.items() if each in self.busy)
        most = held[self._served_from.get(id, _UNKNOWN)] - 2
        return any(
            lane != _UNKNOWN and held[lane] <= most and any(each not in self.busy for each in ids)
            for lane, ids in self._lanes.items()
        )

    def _push(self, key: str) -> None:
        if key not in self._waiting_in:
            self._waiting_in[key] = lane = self._budgets.get(key, _UNKNOWN)
            self._lanes.setdefault(lane, OrderedDict())[key] = None

    def _pop(self) -> str | None:
        self._served_from = {id: lane for id, lane in self._served_from.items() if id in self.busy}
        held = Counter(self._served_from.values())
        best: tuple[str, str] | None = None
        for lane, ids in self._lanes.items():
            id = next((each for each in ids if each not in self.busy), None)
            if id is not None and (best is None or held[lane] < held[best[0]]):
                best = lane, id
                if not held[lane]:
                    break
        if best is None:
            return None
        lane, id = best
        del self._lanes[lane][id], self._waiting_in[id]
        self._lanes.move_to_end(lane)
        if not self._lanes[lane]:
            del self._lanes[lane]
        self._served_from[id] = lane
        return id
