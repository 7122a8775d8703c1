"""The store's rules as the manual gives them, written a second time for the checker, with nothing of the product's."""

from bisect import bisect_right
from collections import defaultdict
from typing import NamedTuple

ABSENT, DELETED = ..., ("deleted",)
_RANKS = {"unpin": -1, "correct": 1}


class Value(NamedTuple):
    rank: int
    recorded_at: int
    origin: str
    seq: int
    value: object


class Entity(NamedTuple):
    version: int
    unseen: dict  # for each field, each link and DELETED: the writes that no other write of it had seen

    def _winners(self):
        return {name: max(values, key=lambda each: each[:4]) for name, values in self.unseen.items()}

    @property
    def fields(self):
        return {name: w.value for name, w in self._winners().items() if isinstance(name, str) and w.value is not ABSENT}

    @property
    def links(self):
        return {name[1:] for name, w in self._winners().items() if name[:1] == ("link",) and w.value}

    @property
    def deleted(self):
        return DELETED in self.unseen and self._winners()[DELETED].value

    def shadows(self, write):
        """The fields that pins keep this write from changing."""
        pinned = {name for name, winner in self._winners().items() if winner.rank == _RANKS["correct"]}
        return pinned & {*write["fields"], *write["unset"]} if write["op"] == "observe" else set()

    def after(self, seen):
        """With one more observation. Its `shadowed`, `copied` and `inherits` are checked where it was written."""
        op, copied = seen["op"], seen["copied"]
        values = {**copied, **seen["fields"]}
        values |= {name: copied.get(name, ABSENT) if op == "unpin" else ABSENT for name in seen["unset"]}
        if op in ("delete", "restore"):
            values[DELETED] = op == "delete"
        if op in ("link", "unlink"):
            values["link", seen["link"]["relation"], seen["link"]["to"]] = op == "link"
        knew, unseen = {**seen["frontier"], seen["origin"]: seen["seq"]}, dict(self.unseen)
        for name in values.keys() - seen["shadowed"]:
            new = Value(_RANKS.get(op, 0), seen["recorded_at"], seen["origin"], seen["seq"], values[name])
            unseen[name] = [each for each in unseen.get(name, []) if each.seq > knew.get(each.origin, 0)] + [new]
        return Entity(self.version + 1 + seen["inherits"].get("count", 0), unseen)


NOTHING = Entity(0, {})
BLANK = {"fields": {}, "unset": [], "frontier": {}, "shadowed": [], "copied": {}, "inherits": {}, "kind": ""}


class Replay:
    """Every entity of one log, as it stood at every position."""

    def __init__(self, log):
        self._positions, self._states = defaultdict(list), defaultdict(lambda: [NOTHING])
        for each in log:
            self._positions[each["entity"]].append(each["position"])
            (states := self._states[each["entity"]]).append(states[-1].after(each))
        self.latest = {entity: states[-1] for entity, states in self._states.items()}

    def past(self, entity, position):
        """Its states up to that position, oldest first, starting from nothing."""
        return self._states[entity][: bisect_right(self._positions[entity], position) + 1]

    def at(self, entity, position):
        return self.past(entity, position)[-1]

    def refusal(self, writes, position):
        """The code that an array must be refused with just after that position, if any."""
        pasts = {}

        def past(entity):
            return pasts.setdefault(entity, self.past(entity, position))

        for write in writes:
            state = past(write["entity"])[-1]
            if code := _refusal(write, state, past):
                return code
            # Only its effect on the next write matters, and a write has seen all that its instance holds.
            frontier = {each.origin: float("inf") for values in state.unseen.values() for each in values}
            seen = {**BLANK, **write, "origin": "", "seq": state.version + 1, "recorded_at": 0, "frontier": frontier}
            past(write["entity"]).append(state.after({**seen, "shadowed": state.shadows(write)}))
        return None


def forked(past, source):
    """The state that a fork starts from, if there is one."""
    return next((state for state in past[:0:-1] if source.get("version") in (None, state.version)), None)


def _refusal(write, state, past):
    expect, op = write.get("expect", {}), write["op"]
    if expect.get("version", state.version) != state.version:
        return "expectation_failed"
    if any(state.fields.get(name) != value for name, value in expect.get("fields", {}).items()):
        return "expectation_failed"
    if op == "fork":
        if state.version:
            return "expectation_failed"
        if (source := past(write["from"]["entity"]))[-1].deleted:
            return "entity_deleted"
        return None if forked(source, write["from"]) else "not_found"
    if not state.version and op != "observe":
        return "not_found"
    if state.deleted and op not in ("delete", "restore"):
        return "entity_deleted"
    return "field_pinned" if expect and state.shadows(write) else None
