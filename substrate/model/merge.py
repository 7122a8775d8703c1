"""The merge: an entity's state is a pure function of its set of observations, whatever their order of arrival.

Each field, and the deleted flag, is a register. It keeps the writes that no other write of it had seen. Among those,
`correct` beats `observe` beats `unpin`, then the latest (recorded_at, origin, seq) wins; the rest are conflicts.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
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


@dataclass(frozen=True)
class State:
    """A snapshot, with what it takes to merge more into it. `State()` is an entity that does not exist."""

    version: int = 0
    updated_at: int = 0
    frontier: Mapping[str, int] = field(default_factory=dict)  # the latest observation from each origin
    registers: Mapping[str, Register] = field(default_factory=dict)
    deletion: Register | None = None
    erased: bool = False

    @cached_property
    def fields(self) -> dict[str, Any]:
        return {name: winner.value for name, each in self.registers.items() if (winner := each.survivors[0]).present}

    @cached_property
    def encoded_fields(self) -> bytes:
        return jsontext.encode(self.fields)

    @property
    def deleted(self) -> bool:
        return self.erased or (self.deletion is not None and self.deletion.winner.present)

    def is_pinned(self, name: str) -> bool:
        return name in self.registers and self.registers[name].winner.rank == CORRECT


def merge(state: State, header: Header, change: Change) -> tuple[State, list[str]]:
    """The state with one more observation in it, and the fields whose value that changed."""
    version = state.version + 1 + (header.inherits.count if header.inherits else 0)
    updated_at, frontier = (
        max(state.updated_at, header.recorded_at),
        _furthest(state.frontier, {header.origin: header.seq}),
    )
    if state.erased or header.op == "erase":  # it beats everything, earlier or later
        return State(version, updated_at, frontier, erased=True), []
    precedence = (_RANKS.get(header.op, OBSERVE), header.recorded_at, header.origin, header.seq)
    registers, deletion, changed = dict(state.registers), state.deletion, []
    for name, present, value in assignments(header, change):
        before = registers.get(name)
        registers[name] = after = assign(before, Assignment(*precedence, present, value), header.frontier)
        if _differs(before, after):
            changed.append(name)
    if header.op in ("delete", "restore"):
        deletion = assign(deletion, Assignment(*precedence, header.op == "delete"), header.frontier)
    return State(version, updated_at, frontier, registers, deletion), changed


def assignments(header: Header, change: Change) -> Iterator[tuple[str, bool, Any]]:
    """Each field that an observation writes: its name, whether it is set, and its value."""
    values = {**change.get("copied", {}), **change.get("fields", {})}
    unset = dict.fromkeys(change.get("unset", ()))
    shadowed = set(header.shadowed)
    for name in values | unset:
        if name not in shadowed:
            # An unpin names its fields in `unset`, but writes their current values.
            present = name in values and (name not in unset or header.op == "unpin")
            yield name, present, values[name] if present else None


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
