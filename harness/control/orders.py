"""What a person decides about a run. Each is an observation that names its writer, and none executes anything.

An order raises the run's `orders` count. The process that holds the run expects that count in every commit, so it
learns of the order before it starts anything more, and still records what it has finished.
"""

import dataclasses
from collections.abc import Callable

from harness.agents.agent import Limits
from harness.control.reviews import decision_writes, read_as_seen
from harness.providers.model import Json
from harness.record import entries
from harness.record.contract import Reviewed
from harness.record.status import LIMIT_REASONS, Run, read_local_run
from harness.runlog import inbox
from harness.runlog.journal import read_setup, replay
from harness.runlog.own_history import reassert
from harness.text import one_line, render
from substrate import Conflict, ExpectationFailed, Invalid, NotFound, Store

_ATTEMPTS = 10


async def request_stop(store: Store, id: str, reason: str | None) -> None:
    stop = one_line(reason or "") or "Stopped on request."
    mail = await inbox.unread(store, id, (await read_local_run(store, id)).fields.get("messages_read", 0))

    def fields(run: Run) -> Json | None:
        if not run.finished:
            return None if run.fields["stop"] else {"stop": stop}
        # A retry or a message is about to reopen it, and that is what has to be stopped.
        reopens = run.status == "unscored" or (mail and mail[-1].version > run.fields["messages_read"])
        return {"stop": stop, **entries.QUEUED} if reopens else None

    await _give(store, id, "stop_requested", fields)


async def raise_limits(store: Store, id: str, raised: Json) -> None:
    def fields(run: Run) -> Json | None:
        before = run.fields["limits"]
        limits = dataclasses.asdict(Limits(**{**before, **raised}))
        for name, value in raised.items():
            if before[name] is None or value < before[name]:
                raise Invalid(f"The limit {name} of {id} is {before[name] or 'off'}, and can only be raised.")
        if limits == before:
            return None
        met = LIMIT_REASONS.get(run.reason or "")
        return {"limits": limits, **(entries.QUEUED if met and limits[met] != before[met] else {})}

    if not raised:
        raise Invalid("Name a limit to raise: turns, tokens, output_tokens, active_seconds or dollars.")
    await _give(store, id, "limits_raised", fields)


async def resolve(
    store: Store, id: str, result: str | None, retry: bool, call: str | None, expect_version: int | None
) -> None:
    if (result is not None) == retry:
        raise Invalid("Say what you found: give the call's result, or ask for a retry if it had no effect.")
    run = await read_as_seen(store, id, expect_version)
    if run.reason != "effect_unknown":
        raise Conflict(f"The run {id} is {run.status}, with no call in doubt. There is nothing to resolve.")
    state = await replay(store, run.entity, await read_setup(store, run.entity))
    doubted = [each for each in state.open_calls if state.is_in_doubt(each)]
    chosen = [each for each in doubted if call in (None, each.id)]
    if len(chosen) != 1:
        choices = ", ".join(f"{each.id} ({each.name})" for each in doubted)
        raise (Conflict if chosen else NotFound)(f"The calls in doubt are: {choices}. Name one of them.")
    if retry:
        entry = entries.retry_allowed(state, chosen[0])
    else:
        entry = entries.tool_result(state, chosen[0], render(result), source="person")
    fields = {**entry.fields, **entries.QUEUED}
    try:
        expect = {"version": await reassert(store, run)}
        await store.observe(run.entity, fields, kind=entry.kind, body=entry.body, expect=expect)
    except ExpectationFailed:
        raise Conflict(f"The run {id} changed meanwhile, so nothing was recorded. Look at it again.") from None


async def _give(store: Store, id: str, kind: str, change: Callable[[Run], Json | None]) -> None:
    for _ in range(_ATTEMPTS):
        run = await read_local_run(store, id)
        if (fields := change(run)) is None:
            return
        seen = {name: run.fields[name] for name in ("status", "reason", "orders")}
        fields["orders"] = seen["orders"] + 1
        writes: list[Json] = [{"entity": run.entity, "kind": kind, "fields": fields, "expect": {"fields": seen}}]
        if run.status == "needs_review":  # an order that takes a run out of review is the decision on it
            if "stop" in fields:
                writes += decision_writes(run, Reviewed(decision="stop"))
            elif "status" in fields:
                writes += decision_writes(run, Reviewed(decision="continue"))
        try:
            await reassert(store, run)
            await store.write_all(writes)
            return
        except ExpectationFailed:
            continue
    raise Conflict(f"The run {id} keeps changing, so nothing was recorded. Try again.")
