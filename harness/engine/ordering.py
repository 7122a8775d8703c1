"""Which calls of a turn must wait for an earlier one. Pure: it reads only which calls still lack a result.

A call that awaits an approval or evidence, or that a crash has cut, lacks one. So the order holds across all of those.
"""

from collections.abc import Collection, Mapping
from itertools import accumulate

from harness.record.state import State

Touched = Mapping[str, Collection[str]]  # by a call's id, the names of what it touches


def held_back(state: State, touched: Touched | None) -> set[str]:
    """The ids of the calls that may not start, nor be vetted, yet."""
    held: set[str] = set()
    if not touched:
        return held
    active = _Claims()
    parked = _Claims()  # of calls that wait at a checkpoint, or behind one that does
    risky_is_held = False
    for call in state.open_calls:
        names, effect = touched.get(call.id, ()), state.setup.effects.get(call.name)
        writes, risky = effect != "read", effect == "at_most_once"
        # A call that has begun, as under code that declared no order, is finished before the run parks.
        behind_parked = parked.clash(names, writes) and call.id not in state.fields.in_flight
        # Calls that must not repeat keep their order among themselves. Only a parked one is overtaken.
        if behind_parked or active.clash(names, writes) or (risky and risky_is_held):
            held.add(call.id)
        if behind_parked or call.checkpoint:
            parked.add(names, writes)
        else:
            active.add(names, writes)
            risky_is_held |= risky and call.id in held
    return held


class _Claims:
    """What earlier calls touch. A name covers all names below it, as `a` covers `a/b`. Two reads never clash."""

    def __init__(self) -> None:
        self._named: set[tuple[str, bool]] = set()
        self._above: set[tuple[str, bool]] = set()

    def add(self, names: Collection[str], writes: bool) -> None:
        for name in names:
            path = _path(name)
            self._named.add((path[-1], writes))
            self._above.update((each, writes) for each in path)

    def clash(self, names: Collection[str], writes: bool) -> bool:
        return any(
            (path[-1], wrote) in self._above or any((each, wrote) in self._named for each in path)
            for path in map(_path, names)
            for wrote in (True, False)
            if writes or wrote
        )


def _path(name: str) -> list[str]:
    """For `a/b`: the empty name, which covers everything, then `a/` and `a/b/`."""
    return list(accumulate((f"{part}/" for part in name.split("/") if part), initial=""))
