"""One simulated instance: the real storage code on SQLite in memory, with a clock of its own and no threads."""

import sqlite3
from contextlib import closing, contextmanager
from functools import cache, lru_cache

from substrate.model import admission, identity, replicas
from substrate.model.limits import StoreLimits
from substrate.model.records import Writer
from substrate.model.writes import check_writes
from substrate.storage import replication
from substrate.storage.commit.append import Append, Batch
from substrate.storage.sqlite import schema as sqlite_schema
from substrate.storage.sqlite.database import Transaction
from substrate.storage.tables import origins

LIMITS = StoreLimits()
WRITER = Writer(id="agent", tier="local")


@cache
def _empty_store():
    with closing(sqlite3.connect(":memory:", isolation_level=None)) as connection:
        sqlite_schema.migrate(connection, ":memory:")
        return connection.serialize()


@lru_cache(1000)
def _checked(item):
    """The check needs no stored state, so once for each distinct replica is enough."""
    [arrival] = replicas.check([item], LIMITS)
    return arrival


class Peer:
    def __init__(self, random, skew_ms):
        self._random, self.skew_ms = random, skew_ms
        self._load(_empty_store())
        self._begin_origin(1)
        self.holds = set()  # ids, by the simulation's own account and not the store's
        self.back_up()

    def write(self, writes, now_ms):
        request = Append(WRITER, admission.draft(check_writes(writes, LIMITS), LIMITS, internal=True))
        with self._batch(now_ms, [request]) as batch:
            return batch.append(request)

    def replicas(self, after, types, skip_origin, limit):
        wanted = replication.Wanted(types or (), skip_origin, limit)
        own, found, next = replication._step(self.sql, wanted, after, None)
        return replicas.ReplicaPage(items=replication._sealed(own, found), next=next, origin=self.origin)

    def accept(self, items, now_ms):
        arrivals = list(map(_checked, items))
        request = Append(WRITER, [], arrivals=arrivals)
        with self._batch(now_ms, [request]) as batch:
            batch.append(request)
        self.holds |= {arrival.header.id for arrival in arrivals}

    def back_up(self):
        self._backup = self._connection.serialize(), set(self.holds)

    def restore(self, now_ms):
        """As a real restore: the backup's content, a new origin, a jump in position and a record of it."""
        image, holds = self._backup
        self.close()
        self._load(image)
        self.holds = set(holds)
        self._begin_origin(now_ms * 1000)
        self.write([{"entity": f"_restore/{self.origin}"}], now_ms)

    def close(self):
        self._connection.close()

    def _load(self, image):
        self._connection = sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)
        self._connection.deserialize(image)
        self.sql = Transaction(self._connection)

    def _begin_origin(self, first_position):
        private_key = self._random.randbytes(identity.KEY_BYTES)  # seeded, since origins break ties
        public_key = identity.public_key_of(private_key)
        self._origin = origins.Origin(first_position, identity.origin_of(public_key), public_key, private_key)
        self.sql.insert("origins", origins.Origin._fields, [self._origin])
        self.origin = self._origin.origin

    @contextmanager
    def _batch(self, now_ms, requests):
        """Like the engine, this commits after a refusal too: undoing that is the batch's job."""
        self._connection.execute("BEGIN")
        batch = Batch(self.sql, self._origin, LIMITS, now_ms + self.skew_ms, requests)
        try:
            yield batch
        finally:
            batch.flush()
            self._connection.commit()
