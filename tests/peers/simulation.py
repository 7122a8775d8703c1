"""Five peers write, restore and exchange batches over a bad network, then all meet. A seed decides everything.

python -m tests.peers.simulation COUNT [FIRST_SEED]
"""

import sys
import traceback
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from itertools import count, pairwise
from random import Random
from typing import Any, NamedTuple

from substrate import Conflict, NotFound
from substrate.errors import MissingPredecessor, PayloadMissing
from substrate.storage.tables import history, log, snapshots
from tests.peers.simulated_checks import DELETED, UNSET, Note, check
from tests.peers.simulated_peer import Peer

PEERS = 5
STEPS = 75
ENTITIES = ["task/1", "bug/1"]
FORKS = ["task/fork", "task/other"]
FIELDS = ["a", "b", "c"]
OPS = {
    "observe": 14,
    "correct": 4,
    "unpin": 3,
    "link": 3,
    "unlink": 2,
    "delete": 2,
    "restore": 3,
    "fork": 5,
    "erase": 1,
}


class Parcel(NamedTuple):
    """A batch on its way. `key` names the cursor that its delivery moves from `after` to `next`."""

    key: tuple
    source: Peer
    target: Peer
    after: int
    next: int
    items: list[Any]


class World:
    def __init__(self, seed):
        self.random = random = Random(seed)
        self.now_ms = 1_800_000_000_000
        self.peers = [Peer(random, random.choice([0, 0, 1, -5_000, 86_400_000, -86_400_000])) for _ in range(PEERS)]
        self.notes, self.cursors, self.network, self.seen = {}, defaultdict(int), [], Counter()
        self._values = count()
        # A chain, so that some peers meet only through relays, and a few more roads.
        self.roads = [*pairwise(self.peers), *(random.sample(self.peers, 2) for _ in range(random.randrange(3)))]
        self.roads += [(target, source) for source, target in self.roads]
        self.cut_off = set()

    def run(self):
        moves = {self.write: 30, self.send: 50, self.deliver: 13, self.partition: 2, self.back_up: 3, self.restore: 2}
        for move in self.random.choices(list(moves), list(moves.values()), k=STEPS):
            self.now_ms += self.random.choice([0, 0, 1, 20])
            move()
        # Only a restore loses a write, and only one that no other disk has.
        kept = set().union(*(peer.holds for peer in self.peers))
        self.heal()
        self.seen["conflicts"] += check(self.peers, [note for note in self.notes.values() if note.id in kept])
        return self.seen

    # Writing

    def write(self):
        peer, op = self.random.choice(self.peers), self.random.choices(list(OPS), list(OPS.values()))[0]
        known = sorted({self.notes[id].entity for id in peer.holds})
        op = op if known else "observe"
        write, sets = self._invent(peer, op, known)
        try:
            if op == "fork":
                source = write["from"]
                sets = history.past(peer.sql, source["entity"], source.get("version"), None)[1].fields | sets
            before = log.last_position(peer.sql)
            [receipt] = peer.write([write], self.now_ms)
        except (Conflict, NotFound):
            return
        self.seen[op] += 1
        # An erase with a cascade writes more than one observation.
        for position, entity in peer.sql.all("SELECT position, entity FROM log WHERE position > ? ORDER BY 1", before):
            id, merged = f"{peer.origin}-{position}", {k: v for k, v in sets.items() if k not in receipt.shadowed}
            self.notes[id] = Note(id, entity, op, self.now_ms + peer.skew_ms, frozenset(peer.holds), merged)
            peer.holds.add(id)

    def _invent(self, peer, op, known):
        """A write, and what it means to set."""
        random = self.random
        entity = random.choice({"fork": FORKS, "observe": ENTITIES * 3 + FORKS[:1] + known}.get(op, known))
        write, names = {"entity": entity, "op": op}, random.sample(FIELDS, random.randint(1, 2))
        if op in ("delete", "restore"):
            return write, {DELETED: op == "delete"}
        if op in ("link", "unlink"):
            target = random.choice(ENTITIES)
            return write | {"link": {"relation": "needs", "to": target}}, {("needs", target): op == "link"}
        if op == "erase":
            return write | {"cascade": True}, {}
        if op == "unpin":
            now = snapshots.load(peer.sql, [entity])[entity].fields
            return write | {"unset": names}, {name: now.get(name, UNSET) for name in names}
        if op == "fork":
            source = random.choice(
                [each for each in known if each.startswith("task/") and each != entity] or ["task/1"]
            )
            write["from"] = {"entity": source} | random.choice([{}, {"version": 1}])
        unset = [names.pop()] if random.random() < 0.15 else []
        fields = {name: self._value() for name in names}
        return write | {"fields": fields, "unset": unset, "body": "text"}, fields | dict.fromkeys(unset, UNSET)

    def _value(self):
        return {"$ref": self.random.choice(ENTITIES)} if self.random.random() < 0.1 else next(self._values)

    # The network

    def send(self):
        """A few consecutive batches at once, so that one can overtake another."""
        source, target = self.random.choice(self.roads)
        types = self.random.choice([None, None, None, ("task",), ("bug",)])
        after = None
        for _ in range(self.random.choice([1, 1, 3])):
            parcel = self._pack(source, target, types, self.random.choice([1, 3, 100]), after)
            if parcel.next == parcel.after:
                break
            self.network.append(parcel)
            after = parcel.next
        if self.random.random() < 0.7:
            self.deliver()

    def deliver(self):
        for _ in range(2):
            if not self.network:
                return
            parcel, luck = self.network.pop(self.random.randrange(len(self.network))), self.random.random()
            if luck < 0.1 or (parcel.source in self.cut_off) != (parcel.target in self.cut_off):
                self.seen["dropped"] += 1
                continue
            if luck < 0.3:
                self.seen["repeated"] += 1
                self.network.append(parcel)
            self._unpack(parcel, reply_arrives=luck < 0.9)

    def partition(self):
        self.cut_off = set(self.random.sample(self.peers, self.random.randrange(3)))

    def back_up(self):
        self.random.choice(self.peers).back_up()

    def restore(self):
        """Batches that were meant for the lost instance stay on their way, and may reach the restored one."""
        self.now_ms += 1
        self.random.choice(self.peers).restore(self.now_ms)
        self.seen["restores"] += 1

    def heal(self):
        for _ in range(4 * PEERS):
            moved = False
            for source, target in self.roads:
                while (parcel := self._pack(source, target, None, 20)).next != parcel.after:
                    self._unpack(parcel)
                    moved = True
            if not moved:
                return
        raise AssertionError("the peers never fall silent")

    def _pack(self, source, target, types, limit, after=None):
        key = source.origin, target.origin, types
        after = self.cursors[key] if after is None else after
        page = source.replicas(after, types, target.origin, limit)
        return Parcel(key, source, target, after, page.next, page.items)

    def _unpack(self, parcel, reply_arrives=True):
        in_order = parcel.after <= self.cursors[parcel.key] and parcel.key[1] == parcel.target.origin
        self.seen["reordered"] += not in_order
        try:
            parcel.target.accept(parcel.items, self.now_ms)
        except PayloadMissing:
            # Only a batch that left out the target's own erase, which a restore has since lost, may lack one.
            if parcel.key[1] == parcel.target.origin:
                raise
            return
        except MissingPredecessor:
            if in_order:
                raise
            self.seen["refused as early"] += 1
            return
        if in_order and reply_arrives:
            self.cursors[parcel.key] = max(self.cursors[parcel.key], parcel.next)


def simulate(seed):
    """What happened, counted. Raises if a check fails."""
    world = World(seed)
    try:
        return world.run()
    except Exception as error:
        error.add_note(f"To repeat it: python -m tests.peers.simulation 1 {seed}")
        raise
    finally:
        for peer in world.peers:
            peer.close()


def _outcome(seed):
    try:
        return simulate(seed)
    except Exception:
        return traceback.format_exc()


def main(seeds=10_000, first=0):
    seen, failed = Counter(), 0
    with ProcessPoolExecutor() as pool:
        for done, outcome in enumerate(pool.map(_outcome, range(first, first + seeds), chunksize=20), 1):
            if isinstance(outcome, Counter):
                seen += outcome
            elif (failed := failed + 1) <= 3:
                print(outcome, flush=True)
            if done % 1000 == 0:
                print(f"{done:,} seeds done", flush=True)
    print(", ".join(f"{number:,} {name}" for name, number in sorted(seen.items())))
    print(f"{seeds - failed:,} seeds passed, {failed:,} failed.")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
