"""Bugs put into the product on purpose, in the storm's processes only, to show that each check can fail."""

import asyncio
from collections.abc import Callable
from contextlib import nullcontext
from pkgutil import resolve_name
from typing import NamedTuple

MUTANTS = {}


class Mutant(NamedTuple):
    check: str  # the one that must catch it
    faults: list  # those that bring it out
    target: str
    replacement: Callable  # is given the original, then its arguments

    def original(self):
        return resolve_name(self.target)

    def apply(self):
        original, (path, _, name) = self.original(), self.target.rpartition(".")
        setattr(resolve_name(path), name, lambda *args, **options: self.replacement(original, *args, **options))


def _is_a_writers(write):
    return bool(write) and (write.kind or "").startswith("writer-")


def mutant(check, target, *faults):
    def register(replacement):
        MUTANTS[replacement.__name__.replace("_", "-")] = Mutant(check, list(faults), target, replacement)

    return register


@mutant("writes", "substrate.storage.engine:Engine.append", ("fill", "server-a"), ("refuse", "database-a"))
async def false_receipt(append, engine, request):
    """The first write that the database refuses is acknowledged all the same."""
    from substrate import Receipt, Unavailable

    try:
        return await append(engine, request)
    except Unavailable:
        if hasattr(engine, "lied") or not any(_is_a_writers(draft.write) for draft in request.drafts):
            raise
        engine.lied = True
        made_up = {"id": "0-1", "position": 1, "version": 1, "changed": [], "shadowed": [], "replayed": False}
        return [Receipt(entity=draft.write.entity, **made_up) for draft in request.drafts]


@mutant("writes", "substrate.storage.engine:Engine.append", ("kill", "writer-a"))
def forgotten_key(append, engine, request):
    """Idempotency keys are never found again."""
    from secrets import token_hex

    return append(engine, request._replace(key_owner=token_hex()))


@mutant("arrays", "substrate.storage.commit.append:Batch._whole_or_nothing")
def torn_array(whole_or_nothing, batch, request):
    """The writes before a rejected one stay."""
    return (
        nullcontext() if _is_a_writers(request.drafts and request.drafts[0].write) else whole_or_nothing(batch, request)
    )


@mutant("claims", "substrate.model.admission.admit")
def shared_claim(admit, write, state):
    """A claim's `expect` is not looked at."""
    return admit(write.model_copy(update={"expect": None}) if write.entity.startswith("claim/") else write, state)


@mutant("admissions", "substrate.model.admission.refuse_hidden")
def open_grave(refuse_hidden, entity, state):
    """A deleted entity takes writes."""


@mutant("rejections", "substrate.model.admission.admit")
def false_conflict(admit, write, state):
    """Some writes fail an expectation that they do not have."""
    from substrate import ExpectationFailed

    if write.op == "link" and not write.expect and state.version % 2:
        raise ExpectationFailed("It has changed.")
    return admit(write, state)


@mutant("receipts", "substrate.model.entries.receipt", ("kill", "writer-a"))
def vague_replay(receipt, *arguments, replayed):
    """A replayed receipt has another version than the first."""
    real = receipt(*arguments, replayed=replayed)
    return real.model_copy(update={"version": real.version + replayed})


@mutant("pins", "substrate.model.admission.admit")
def loose_pin(admit, write, state):
    """An `observe` changes a corrected field."""
    admit(write, state)
    return []


@mutant("pins", "substrate.storage.commit.append:Batch._append")
def empty_unpin(append, batch, request, draft, **options):
    """An `unpin` forgets the values that it should keep."""
    if draft.write.op == "unpin":
        draft = draft._replace(write=draft.write.model_copy(update={"unset": []}))
    return append(batch, request, draft, **options)


@mutant("forks", "substrate.storage.commit.append:Batch._inherit")
def late_fork(inherit, batch, source):
    """A fork starts from the latest version, whichever it named."""
    inherit(batch, source)
    return inherit(batch, source.model_copy(update={"version": None}))


@mutant("links", "substrate.storage.tables.links.merged")
def sticky_link(merged, register, header):
    """An `unlink` links. `verify` makes the same mistake, so it passes."""
    return merged(register, header.model_copy(update={"op": "link"}))


@mutant("snapshots", "substrate.model.merge.assignments")
def sticky_field(assignments, header, change):
    """An item's fields are never unset, and `verify` agrees."""
    return (each for each in assignments(header, change) if each[1] or not header.entity.startswith("item/"))


@mutant("snapshots", "substrate.model.merge.merge_all")
def idle_delete(merge_all, state, observations):
    """A `delete` hides nothing, and `verify` agrees."""
    idle = {"op": "restore"}
    return merge_all(state, [(h.model_copy(update=idle) if h.op == "delete" else h, c) for h, c in observations])


@mutant("events", "substrate.model.entries.event")
def phantom_event(event, entry):
    """Every tenth event names an observation that was never committed."""
    real = event(entry)
    return real if entry.position % 10 else real.model_copy(update={"id": f"{real.id}000000"})


@mutant("consumers", "consumers.kit.consumer:Consumer._find_place", ("kill", "consumer-a"))
async def eager_cursor(find_place, consumer):
    """A consumer goes on from the end of the log, and not from its cursor."""
    await find_place(consumer)
    consumer._position = (await consumer._store.info()).position


@mutant("snapshots", "substrate.storage.tables.snapshots.save")
def garbled_snapshot(save, sql, current, past):
    """A value changes on its way into the stored snapshot."""

    def garbled(value):
        return value.replace(b'"writer-b-', b'"writer-c-') if isinstance(value, bytes) else value

    return save(sql, [tuple(map(garbled, row)) for row in current], past)


@mutant("peers", "substrate.client.store:HttpStore.accept")
def leaky_sync(accept, store, items):
    """The sync passes over one writer's notes."""
    return accept(store, [item for item in items if "note/writer-b" not in item.header])


@mutant("effects", "harness.record.state:State.is_in_doubt", ("kill", "worker"))
def blind_retry(is_in_doubt, state, call):
    """A call that was cut short simply runs again."""
    return False


@mutant("budgets", "harness.runlog.journal.charge")
def loose_budget(charge, *arguments, reserving):
    """A reservation is never refused."""
    return charge(*arguments, reserving=False)


@mutant("culprits", "harness.engine.supervisor.suspicion_of", ("poison", "worker"))
async def no_suspects(suspicion_of, *arguments):
    """A run that was cut is taken over like any other, however often."""


@mutant("healthy", "harness.engine.supervisor:Supervisor.__init__", ("overload", "model"))
def no_parking(init, supervisor, trust, patience_seconds, *others):
    """A run does not wait for its model."""
    init(supervisor, trust, 0, *others)


@mutant("healthy", "harness.runlog.journal:Journal.patiently", ("outage", "server-a"))
async def dropped_outcome(patiently, journal, ask):
    """What a run has finished is given up once the store has been away for half a minute."""
    async with asyncio.timeout(30):
        return await patiently(journal, ask)


@mutant("healthy", "harness.runlog.run.lease_end", ("skew", "worker"))
def trusted_clock(lease_end, run):
    """A lease ends when its holder's clock said that it would."""
    from harness.runlog.expiry import moment

    return moment(run.fields.get("lease_expires_at"))
