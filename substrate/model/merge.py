"""The merge: an entity's state is a pure function of its set of observations, whatever their order of arrival.

Each field, and the deleted flag, is a register. It keeps the writes that no other write of it had seen. Among those,
`correct` beats `observe` beats `unpin`, then the latest (recorded_at, origin, seq) wins; the rest are conflicts.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from substrate.model import jsontext
from substrate.model.header import Change, Header

UNPIN, OBSERVE, CORRECT = range(3)
_RANKS = {"unpin": UNPIN, "correct": CORRECT}


class Assignment(NamedTuple):
    """One observation's write of one register. The first four members are its precedence."""

    rank: int
    recorded_at: int
    origin: str
    seq: int
    present: bool
    value: Any = None

    @property
    def observation(self) -> str:
        return f"{self.origin}-{self.seq}"


class Register(NamedTuple):
    survivors: tuple[Assignment, ...]  # the winner first
    # How far any write of this register had seen each origin. An origin that has a survivor is left out, since that
    # survivor is its newest write and saw exactly those before it.
    seen: Mapping[str, int]

    @property
    def winner(self) -> Assignment:
        return self.survivors[0]


def assign(register: Register | None, write: Assignment, frontier: Mapping[str, int]) -> Register:
    """The register after one more write, made by an instance that had seen others up to `frontier`."""
    if register is None:
        return Register((write,), frontier)
    survivors = register.survivors
    if len(survivors) == 1 and not frontier and survivors[0].origin == write.origin and survivors[0].seq < write.seq:
        return Register((write,), register.seen)  # the usual case, to which the rule below comes down
    writes = [write, *survivors]
    seen = _furthest(register.seen, frontier)
    for each in writes:
        seen[each.origin] = max(seen.get(each.origin, 0), each.seq - 1)
    # Kept non-empty even for forged frontiers in which every write claims to have seen the others.
    unseen = [each for each in writes if each.seq > seen[each.origin]] or writes
    unseen.sort(key=lambda each: each[:4], reverse=True)
    for each in unseen:
        seen.pop(each.origin, None)
    return Register(tuple(unseen), seen)


@dataclass(slots=True)
class State:
    """A snapshot, with what it takes to merge more into it. Treat it as frozen: enforcing that slows each write."""

    version: int = 0
    times: Mapping[str, int] = field(default_factory=dict)  # when each observation in `frontier` was recorded
    frontier: Mapping[str, int] = field(default_factory=dict)  # the latest observation from each origin
    registers: Mapping[str, Register] = field(default_factory=dict)
    deletion: Register | None = None
    erased: bool = False
    _fields: dict[str, Any] | None = field(default=None, compare=False, repr=False)
    _encoded: bytes | None = field(default=None, compare=False, repr=False)

    @property
    def updated_at(self) -> int:
        """Each origin's latest write counts, and no earlier one, so a clock that was set right is believed again."""
        return max(self.times.values(), default=0)

    @property
    def fields(self) -> dict[str, Any]:
        if self._fields is None:
            self._fields = {name: won.value for name, (kept, _) in self.registers.items() if (won := kept[0]).present}
        return self._fields

    @property
    def encoded_fields(self) -> bytes:
        if self._encoded is None:
            self._encoded = jsontext.encode(self.fields)
        return self._encoded

    @property
    def deleted(self) -> bool:
        return self.erased or (self.deletion is not None and self.deletion.winner.present)

    def is_pinned(self, name: str) -> bool:
        return name in self.registers and self.registers[name].survivors[0].rank == CORRECT


ABSENT = State()  # an entity that does not exist


def merge(state: State, header: Header, change: Change) -> tuple[State, list[str]]:
    """The state with one more observation in it, and the fields whose value that changed."""
    after = merge_all(state, [(header, change)])
    written = () if after.erased else assignments(header, change)
    return after, [name for name, _, _ in written if _differs(state.registers.get(name), after.registers[name])]


def merge_all(state: State, observations: Iterable[tuple[Header, Change]]) -> State:
    version, deletion, erased = state.version, state.deletion, state.erased
    times, frontier, registers = dict(state.times), dict(state.frontier), dict(state.registers)
    # While one origin writes on and has heard from no other, only its latest write of each field can matter.
    latest: dict[str, tuple[Header, bool, Any]] = {}
    last: Header | None = None
    for header, change in observations:
        op, origin, seq = header.op, header.origin, header.seq
        if last and not (origin == last.origin and seq > last.seq and not (header.frontier or last.frontier)):
            _settle(registers, latest)
        last = header
        version += 1 + (header.inherits.count if header.inherits else 0)
        if seq >= frontier.get(origin, 0):
            times[origin], frontier[origin] = header.recorded_at, seq
        if erased or op == "erase":  # an erase wins over every other write, earlier or later
            registers, latest, deletion, erased = {}, {}, None, True
            continue
        for name, present, value in assignments(header, change):
            latest[name] = header, present, value
        if op in ("delete", "restore"):
            write = Assignment(OBSERVE, header.recorded_at, origin, seq, op == "delete")
            deletion = assign(deletion, write, header.frontier)
    _settle(registers, latest)
    return State(version, times, frontier, registers, deletion, erased)


def _settle(registers: dict[str, Register], latest: dict[str, tuple[Header, bool, Any]]) -> None:
    for name, (header, present, value) in latest.items():
        rank = _RANKS.get(header.op, OBSERVE)
        write = Assignment(rank, header.recorded_at, header.origin, header.seq, present, value)
        registers[name] = assign(registers.get(name), write, header.frontier)
    latest.clear()


def assignments(header: Header, change: Change) -> list[tuple[str, bool, Any]]:
    """Each field that an observation writes: its name, whether it is set, and its value."""
    if not header.shadowed and "copied" not in change and "unset" not in change:
        return [(name, True, value) for name, value in change["fields"].items()] if "fields" in change else []
    values = {**change.get("copied", {}), **change.get("fields", {})}
    unset = dict.fromkeys(change.get("unset", ()))
    shadowed, written = set(header.shadowed), []
    for name in values | unset:
        if name not in shadowed:
            # An unpin names its fields in `unset`, but writes their current values.
            present = name in values and (name not in unset or header.op == "unpin")
            written.append((name, present, values[name] if present else None))
    return written


def _differs(before: Register | None, after: Register) -> bool:
    new = after.survivors[0]
    if before is None or not (old := before.survivors[0]).present:
        return new.present
    # Python's equality would miss 1 becoming 1.0 or true, and a new order of keys.
    return not new.present or old.value != new.value or jsontext.encode(old.value) != jsontext.encode(new.value)


def _furthest(left: Mapping[str, int], right: Mapping[str, int]) -> dict[str, int]:
    furthest = dict(left)
    for origin, seq in right.items():
        if seq > furthest.get(origin, 0):
            furthest[origin] = seq
    return furthest
