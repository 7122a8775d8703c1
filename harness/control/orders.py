"""Stopping a run and raising its limits, even while another process executes it.

An order raises the run's `orders` count. The process that holds the run expects that count in every commit, so it
learns of the order before it starts anything more, and still records what it has finished.
"""

import dataclasses
from collections.abc import Callable

from harness.agents.agent import Limits
from harness.control.reviews import decision_on
from harness.providers.capacity import most_output
from harness.providers.model import Json
from harness.record.base import Record
from harness.record.fields import QUEUED, RunFields
from harness.record.kinds.orders import LimitsRaised, StopRequested
from harness.record.status import LIMIT_REASONS
from harness.runlog import inbox
from harness.runlog.log import RunLog
from harness.runlog.run import Run
from harness.text import one_line
from substrate import Conflict, Invalid

_ATTEMPTS = 10


async def request_stop(log: RunLog, reason: str | None) -> None:
    stop = RunFields(stop=one_line(reason or "") or "Stopped on request.")
    mail = await inbox.unread(log.store, log.id, (await log.get_local()).typed.messages_read)

    def order(run: Run) -> Record | None:
        if not run.finished:
            return None if run.typed.stop else StopRequested(fields=stop)
        # A retry or a message is about to reopen it, and that is what has to be stopped.
        reopens = run.status == "unscored" or (mail and mail[-1].version > run.typed.messages_read)
        return StopRequested(fields=stop | QUEUED) if reopens else None

    await _give(log, order)


async def raise_limits(log: RunLog, raised: Json) -> None:
    def order(run: Run) -> Record | None:
        before = run.typed.limits
        limits = dataclasses.asdict(Limits(**{**before, **raised}))
        for name, value in raised.items():
            if before[name] is None or value < before[name]:
                raise Invalid(f"The limit {name} of {run.id} is {before[name] or 'off'}, and can only be raised.")
        if limits == before:
            return None
        met, fields = LIMIT_REASONS.get(run.reason or ""), RunFields(limits=limits)
        return LimitsRaised(fields=fields | QUEUED if met and limits[met] != before[met] else fields)

    if not raised:
        raise Invalid("Name a limit to raise: turns, tokens, output_tokens, active_seconds or dollars.")
    if type(asked := raised.get("output_tokens")) is int:
        await log.get_local()
        model = (await log.setup()).parameters["model"]
        if asked > (most := most_output(model) or asked):
            raise Invalid(f"The model {model} writes at most {most:,} tokens a reply. Give output_tokens up to that.")
    await _give(log, order)


async def _give(log: RunLog, order_for: Callable[[Run], Record | None]) -> None:
    for _ in range(_ATTEMPTS):
        run = await log.get_local()
        if (order := order_for(run)) is None:
            return
        seen, also = run.typed, []
        if seen.status == "needs_review" and (order.fields.stop or order.fields.status):
            # An order that takes a run out of review is also the decision on it.
            decision = decision_on(run, "stop" if order.fields.stop else "continue")
            also = [decision.write_to(run.entity), *decision.also]
        unchanged = RunFields(status=seen.status, reason=seen.reason, orders=seen.orders)
        if await log.append(run, order.setting(RunFields(orders=seen.orders + 1), also), only_if=unchanged):
            return
    raise Conflict(f"The run {log.id} keeps changing, so nothing was recorded. Try again.")
