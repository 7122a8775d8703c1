"""What must hold once all peers have met. The expectations come from the simulation's notes, not from the merge."""

from collections import defaultdict
from typing import Any, NamedTuple

from substrate.model import states
from substrate.storage.maintenance import copying
from substrate.storage.reads import observations
from substrate.storage.tables import links, snapshots

RANKS = {"unpin": 0, "correct": 2}
DELETED = "$deleted"
UNSET = object()


class Note(NamedTuple):
    """A write, as its author made it."""

    id: str
    entity: str
    op: str
    clock: int
    saw: frozenset[str]  # every observation that its instance really held at the time
    sets: dict[Any, Any]  # by field name, DELETED, or (relation, target)

    @property
    def precedence(self):
        origin, seq = self.id.split("-")
        return RANKS.get(self.op, 1), self.clock, origin, int(seq)


def check(peers, notes):
    """Returns how many writes are listed as conflicts."""
    by_entity = defaultdict(list)
    for note in notes:
        by_entity[note.entity].append(note)
    conflicts = 0
    for entity, written in by_entity.items():
        first, *others = (view(peer.sql, entity) for peer in peers)
        for index, part in enumerate(["snapshot", "links", "history", "inherited history"]):
            assert all(other[index] == first[index] for other in others), f"the {part} of {entity} differs among peers"
        snapshot, linked, own_history, _ = first
        assert own_history == {note.id for note in written}, f"the history of {entity} is not what was written"
        if any(note.op == "erase" for note in written):
            check_erased(peers, snapshot, linked)
        else:
            conflicts += check_nothing_vanished(snapshot, linked, written)
    for peer in peers:
        copying.verified(peer.sql, "A peer does not verify.")
    return conflicts


def view(sql, entity):
    snapshot = states.snapshot(entity, snapshots.load(sql, [entity])[entity])
    found = links.page(sql, entity, None, 1000).items if not snapshot.deleted else []
    history = observations.page(sql, observations.whole, entity, 0, 1000).items
    said = [(each.version, each.entity, each.writer.origin, each.kind, each.fields, each.body) for each in history]
    assert observations.page(sql, observations.contents, entity, 0, 1000).items == said, f"the contents of {entity}"
    own = {each.id for each in history if each.entity == entity}
    return snapshot, found, own, {each.id for each in history} - own


def check_erased(peers, snapshot, linked):
    assert (snapshot.deleted, snapshot.fields, snapshot.conflicts, linked) == (True, {}, {}, [])
    for peer in peers:
        for header, change, body in peer.sql.all(
            "SELECT header, change, body FROM log WHERE entity = ?", snapshot.entity
        ):
            assert b'"op":"erase"' in header or (change, body) == (None, None), f"{snapshot.entity} kept a payload"


def check_nothing_vanished(snapshot, linked, written):
    """A write is superseded by one that saw it, or wins, or is listed."""
    fields, conflicts, pinned, explicit, deleted = {}, {}, [], set(), False
    for key in {key for note in written for key in note.sets}:
        rivals = [note for note in written if key in note.sets]
        unseen = [note for note in rivals if not any(note.id in other.saw for other in rivals)]
        winner, *losers = sorted(unseen, key=lambda note: note.precedence, reverse=True)
        value = winner.sets[key]
        if key == DELETED:
            deleted = value
            lost = [(note.id, note.sets[key]) for note in losers if note.sets[key] != value]
            conflicts |= {key: lost} if lost else {}
        elif isinstance(key, tuple):
            explicit |= {key} if value else set()
        else:
            fields |= {} if value is UNSET else {key: (value, winner.id)}
            conflicts |= {key: [(note.id, note.sets[key]) for note in losers]} if losers else {}
            pinned += [key] if winner.op == "correct" else []
    about = f"of {snapshot.entity} are not what the writes call for"
    assert {key: (value, snapshot.provenance[key]) for key, value in snapshot.fields.items()} == fields, (
        f"the fields {about}"
    )
    assert conflicts == {
        key: [(each.observation, UNSET if each.unset else each.value) for each in lost]
        for key, lost in snapshot.conflicts.items()
    }, f"the conflicts {about}"
    assert (snapshot.pinned, snapshot.deleted) == (sorted(pinned), deleted), f"the pins or deletion {about}"
    outward = {(each.relation, each.to) for each in linked if each.source == snapshot.entity and not each.automatic}
    assert deleted or outward == explicit, f"the links {about}"
    return sum(map(len, conflicts.values()))
