"""Calls every operation of a new server, rightly and wrongly, and prints what came back.

It runs on the released code and on ours: `python every_operation.py URL TOKEN`.
"""

import json
import re
import sys
from datetime import UTC, datetime

from pydantic_core import to_jsonable_python

import substrate

# These differ from one store to the next.
VARYING = re.compile(
    r'"(\w+_at|time|token|secret|signature|public_key|chain|header|payload|salt|next)": "(\\.|[^"\\])*"'
    r"|sub_[\w-]+|[0-9a-f]{16,}"
)
FUTURE = datetime(2999, 1, 1, tzinfo=UTC)
outcomes = []


class Noting:
    """A store that notes each result or refusal."""

    def __init__(self, store):
        self._store = store

    def __getattr__(self, name):
        def call(*arguments, **options):
            try:
                result = getattr(self._store, name)(*arguments, **options)
            except substrate.SubstrateError as error:
                return note(name, {"refused": error.to_problem()})
            return note(name, result)

        return call


def note(name, result):
    outcomes.append([name, VARYING.sub("*", json.dumps(to_jsonable_python(result)))])
    return result


def write(store):
    store.write_all([{"entity": "task/a b?", "fields": {"title": "café\u2028one", "size": 2}}, {"entity": "bug/1"}])
    for _ in range(2):
        store.observe("task/1", {"size": 1}, idempotency_key="once", body={"why": None})
    store.observe("task/1", expect={"version": 9})
    store.correct("task/1", {"size": 3})
    store.unpin("task/1", ["size"])
    store.link("task/1", "fixes", "bug/1")
    store.fork("task/2", "task/1", version=1)
    store.delete("task/2")


def read(store):
    for entity in ("task/a b?", "task/2", "task/none", "bug/1"):
        store.get(entity)
    store.get("task/1", version=1)
    store.get("task/1", at=FUTURE)
    store.get("task/1", version=1, at=FUTURE)
    store.list("task", where={"size": {"$gt": 1}}, order="-size", limit=1)
    store.list("task", prefix="a", conflicts=True)
    store.list(after="no cursor")
    store.list(after=False)
    store.timeline(descending="", limit=1)
    store.history("task/1", after=1)
    store.links("task/1")
    store.timeline(types=["task", "bug"], until=FUTURE, descending=True, limit=2)
    store.search("cafe", type="task")
    store.events(after=1, types=["task"], limit=2, wait=1)
    store.info()


def signal(store):
    store.save_cursor("a/../b", 2)
    store.cursor("a/../b")
    store.cursors()
    store.delete_cursor("a/../b")
    store.cursor("a/../b")
    made = store.subscribe("http://127.0.0.1:9/", types=["silent"], max_batch=2)  # no event is ever sent
    id = getattr(made, "id", "none")
    store.deliveries(id)
    store.seek(id, 10**6)
    store.unsubscribe(id)
    store.subscription(id)
    store.subscriptions()
    store.stream_token(60)


def operate(store):
    store.set_policy("note", guests="closed", schema={"type": "object"})
    store.policies()
    store.principals(limit=5)
    store.save_embeddings("tiny", [{"entity": "task/1", "version": 1, "vector": [1.0, 0.0]}])
    store.replicas(types=["bug"], limit=1)
    store.accept([])
    store.verify()
    store.rebuild()


def main(url, token):
    with substrate.connect_sync(url, token=token) as opened:
        operator = Noting(opened)
        ana = operator.create_principal("ana", read=["task/*"], write=["task/*"], expires_at=FUTURE)
        with substrate.connect_sync(url, token=ana.token) as member:
            for step in (write, read, signal, operate):
                step(operator)
                step(Noting(member))
            note("follow", next(member.follow(after=0, types=["task"])))
            operator.revoke_principal("ana")
            Noting(member).info()
    print(json.dumps({"code": substrate.__file__, "outcomes": outcomes}))


if __name__ == "__main__":
    main(*sys.argv[1:])
