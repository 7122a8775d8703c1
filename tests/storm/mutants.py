"""Bugs put into the product on purpose, in the storm's processes only, to show that each check can fail."""

from collections.abc import Callable
from pkgutil import resolve_name
from typing import NamedTuple

MUTANTS = {}


class Mutant(NamedTuple):
    check: str  # the one that must catch it
    deck: list  # the faults that bring it out
    target: str
    replacement: Callable  # is given the original, then its arguments

    def original(self):
        return resolve_name(self.target)

    def apply(self):
        original, (path, _, name) = self.original(), self.target.rpartition(".")
        setattr(resolve_name(path), name, lambda *args, **options: self.replacement(original, *args, **options))


def mutant(check, target, *deck):
    def register(replacement):
        MUTANTS[replacement.__name__.replace("_", "-")] = Mutant(check, list(deck), target, replacement)

    return register


@mutant("writes", "substrate.storage.engine:Engine.append", ("fill", "server-a"))
async def false_receipt(append, engine, request):
    """The first write that the disk refuses is acknowledged all the same."""
    from substrate import Receipt, Unavailable

    try:
        return await append(engine, request)
    except Unavailable:
        if hasattr(engine, "lied") or not any("mark" in draft.write.fields for draft in request.drafts):
            raise
        engine.lied = True
        made_up = {"id": "0-1", "position": 1, "version": 1, "changed": [], "shadowed": [], "replayed": False}
        return [Receipt(entity=draft.write.entity, **made_up) for draft in request.drafts]


@mutant("writes", "substrate.storage.engine:Engine.append", ("kill", "writer-a"))
def forgotten_key(append, engine, request):
    """Idempotency keys are never found again."""
    from secrets import token_hex

    return append(engine, request._replace(key_owner=token_hex()))


@mutant("events", "substrate.model.entries.event")
def phantom_event(event, entry):
    """Every tenth event names an observation that was never committed."""
    real = event(entry)
    return real if entry.position % 10 else real.model_copy(update={"id": f"{real.id}000000"})


@mutant("consumers", "consumers.consumer:Consumer._find_place", ("kill", "consumer-a"))
async def eager_cursor(find_place, consumer):
    """A consumer goes on from the end of the log, and not from its cursor."""
    await find_place(consumer)
    consumer._position = (await consumer._store.info()).position


@mutant("snapshots", "substrate.storage.snapshots.save")
def garbled_snapshot(save, sql, current, past):
    """A value changes on its way into the stored snapshot."""

    def garbled(value):
        return value.replace(b'"writer-b-', b'"writer-c-') if isinstance(value, bytes) else value

    return save(sql, [tuple(map(garbled, row)) for row in current], past)


@mutant("peers", "substrate.client.store:HttpStore.accept")
def leaky_sync(accept, store, items):
    """The sync passes over one writer's notes."""
    return accept(store, [item for item in items if "note/writer-b" not in item.header])


@mutant("effects", "harness.state:State.is_in_doubt", ("kill", "worker"))
def blind_retry(is_in_doubt, state, call):
    """A call that was cut short simply runs again."""
    return False


@mutant("budgets", "harness.journal.charge")
def loose_budget(charge, *arguments, reserving):
    """A reservation is never refused."""
    return charge(*arguments, reserving=False)
