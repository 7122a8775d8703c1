"""Runs in a store that was restored from a backup. The lost store may have taken any of them further.

Such a run still names an earlier origin. It goes before a person first, and takes the new origin as it does.
"""

from harness.providers.model import Json
from harness.record import entries
from harness.record.checkpoints import Answer
from harness.record.state import Call, State
from harness.record.status import UNSETTLED, Run, read_run
from harness.runlog import evidence, inbox, own_history
from harness.runlog.journal import read_setup, replay
from substrate import ExpectationFailed, Info, Invalid, NotFound, Store

_WITHDRAWN = Answer("withdrawn", "The store was restored from a backup, and the call may have run since.")
_ATTEMPTS = 5


async def after_restore(store: Store) -> str | None:
    """What `substrate restore` calls. A worker does the same for each run that it meets."""
    info, held = await store.info(), 0
    for type, where in (("run", {"status": {"$in": UNSETTLED}}), ("message", {"unread": True})):
        after = None
        while True:
            page = await store.list(type, where=where, after=after)
            for snapshot in page.items:
                held += await _hold_by_id(store, snapshot.entity.partition("/")[2], info)
            if (after := page.next) is None:
                break
    return f"Unfinished runs that now need review: {held:,}. See `substrate run review`." if held else None


async def _hold_by_id(store: Store, id: str, info: Info) -> bool:
    for _ in range(_ATTEMPTS):  # a worker may be doing the same
        try:
            run = await read_run(store, id)
        except (NotFound, Invalid):
            break
        if not await is_suspect(store, run, info):
            break
        if await hold(store, run, info.origin):
            return True
    return False


async def is_suspect(store: Store, run: Run, info: Info) -> bool:
    """Whether the lost store had anything left to do for the run, and nobody has been asked about that yet."""
    if not run.local or run.fields.get("origin") not in info.earlier_origins:
        return False
    if not run.finished or run.status == "unscored":
        return True
    mail = await inbox.unread(store, run.id, run.fields["messages_read"])
    return bool(mail) and mail[0].origin != info.origin


async def hold(store: Store, run: Run, origin: str) -> bool:
    """Put the run before a person. False if it has changed since it was read."""
    state = await replay(store, run.entity, await read_setup(store, run.entity))
    reasked = [call for call in state.open_calls if _rests_on_approval(state, call)]
    doubted = [
        call.id
        for call in state.open_calls
        if state.setup.effects.get(call.name) == "at_most_once" and call not in reasked and not call.checkpoint
    ]
    withdrawn = [call.checkpoint.step for call in reasked if call.checkpoint]
    was = f"{run.status} ({run.reason})" if run.reason else run.status
    fields: Json = {
        **entries.QUEUED,
        "status": "needs_review",
        "reason": "restored",
        "detail": f"The store was restored from a backup, in which this run was {was}. It may have gone on since.",
        "origin": origin,
        "in_flight": list(dict.fromkeys([*(each for each in state.in_flight if each in state.calls), *doubted])),
        "reserved": 0,
        "checkpoints": [step for step in run.fields["checkpoints"] if step not in withdrawn],
        "waiting_on": [],
        "wake_at": None,
    }
    if run.fields.get("failure") and run.status != "needs_review":
        fields["failure"] = None  # it was decided on, and the coming decision is not about it
    body = {"from": run.fields["origin"], "reasked": [call.id for call in reasked], "doubted": doubted}
    closings = await evidence.closings(store, run, withdrawn, _WITHDRAWN)
    try:
        expect = {"version": await own_history.reassert(store, run)}
        write = {"entity": run.entity, "kind": "restored", "fields": fields, "body": body, "expect": expect}
        await store.write_all([write, *closings])
    except ExpectationFailed:
        return False
    return True


def _rests_on_approval(state: State, call: Call) -> bool:
    """Such a call is asked about afresh. One that had begun is in doubt, like any other."""
    if call.id in state.in_flight:
        return False
    return call.checkpoint.is_approval if call.checkpoint else bool(call.approved_until)
