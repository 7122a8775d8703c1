"""The bound on the names that an entity remembers.

A name that was unset stays in the state, since a peer may yet bring a write that conflicts with the unset. Every write
reads and saves the whole state, so without a bound such names would make all writers wait ever longer.
"""

from collections.abc import Iterable

from substrate.errors import TooLarge
from substrate.model.limits import StoreLimits
from substrate.model.merge import State

_BYTES_A_NAME = 64  # about what the state holds for each, apart from the name itself
_LEAST_ROOM = 2 * StoreLimits().snapshot_bytes


def check(entity: str, before: State, after: State, limits: StoreLimits) -> None:
    """Refuse new names on an entity that has too many unset ones. Names that it knows can always be set and unset."""
    names = after.registers
    if len(names) <= len(before.registers) or len(names) == len(after.fields):
        return
    room = max(2 * limits.snapshot_bytes, _LEAST_ROOM)
    # Only a write that crosses a multiple of the room is refused. So an entity that a peer or an earlier release
    # took past the bound can still get some new names.
    if _size(names) // room == _size(before.registers) // room:
        return
    unset = names.keys() - after.fields.keys()
    if _size(unset) > room // 4:
        raise TooLarge(
            f"{entity} would remember {len(names):,} field names, {len(unset):,} of them unset, and has no room for "
            "new ones. Nothing was written. Keep names that come and go as keys inside one field, carry on in a "
            "fork, which starts without the unset ones, or raise the store's limit snapshot_bytes.",
            entity=entity,
        )


def _size(names: Iterable[str]) -> int:
    return sum([len(name) + _BYTES_A_NAME for name in names])
