"""Tools and shortcuts for tests of effects, waits and forks."""

import asyncio
import json
from contextlib import asynccontextmanager

from consumers.workers.worker import Worker
from harness import ToolContext, tool
from tests.harness.support import bodies
from tests.support.waiting import until


def payer(paid, **options):
    """A tool `pay` that appends its amount to `paid`."""

    @tool(**options)
    async def pay(ctx: ToolContext, cents: int = 1):
        paid.append(cents)
        return f"Paid {cents}."

    return pay


def hanger(entered, **options):
    """A tool `hang` that never returns from its first call."""

    @tool(**options)
    async def hang(ctx: ToolContext):
        entered.append(ctx.idempotency_key)
        if len(entered) == 1:
            await asyncio.Event().wait()
        return "Back."

    return hang


async def cut_short(work, when):
    task = asyncio.create_task(work)
    await until(when)
    task.cancel()
    await asyncio.wait([task])


async def wake(runs, id="r"):
    """What a worker does when it looks at a run."""
    await runs.pick_up(await runs.get(id))
    return await runs.get(id)


async def results(store, id="r"):
    """Each call's text and whether it is an error, in the order of the calls."""
    found = sorted(await bodies(store, "tool_result", id), key=lambda body: body["call"])
    return [(body["content"], body.get("is_error", False)) for body in found]


async def errors(store, id="r"):
    return [is_error for _, is_error in await results(store, id)]


def said(request):
    return json.dumps(request["messages"], ensure_ascii=False)


async def carry(source, target):
    """What sync does, one way."""
    after, origin = 0, (await target.info()).origin
    while (page := await source.replicas(after=after, skip_origin=origin)).items:
        await target.accept(page.items)
        after = page.next


@asynccontextmanager
async def working(runs):
    stop = asyncio.Event()
    task = asyncio.create_task(Worker(runs).run(stop))
    try:
        yield
    finally:
        stop.set()
        await task


async def reaches(runs, status, id="r"):
    async def there():
        return (run := await runs.get(id)).status == status and run

    return await until(there)
