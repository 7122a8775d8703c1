"""One worker for several tenants: whose records it believes, and whose runs get its slots."""

import asyncio

import pytest

from consumers import Worker
from harness import Runs, ToolContext, Wait, tool
from harness.testing import call
from substrate import Invalid, connect
from tests.consumers.test_worker import working
from tests.harness.kit import payer, reaches
from tests.harness.support import scripted
from tests.support.waiting import until


@pytest.fixture
async def principals(server):
    async with connect(server.url, token=server.token) as operator:
        made = [await operator.create_principal(id, read=["*"], write=["*"]) for id in ("worker", "backend", "tenant")]
    worker, backend, tenant = (connect(server.url, token=each.token) for each in made)
    async with worker, backend, tenant:
        yield worker, backend, tenant


async def test_a_worker_leaves_alone_whatever_an_untrusted_principal_wrote_to(principals, caplog):
    tenant = principals[2]
    paid = []
    ours, trusted, theirs = (scripted(store, [payer(paid)], call("pay"), "Done.") for store in principals)
    await theirs.start("clerk", "Go.", id="theirs", queue=True)
    await trusted.fork("theirs", turn=0, new_id="fork-of-theirs", queue=True)
    for id in ("added-to", "disguised", "good"):
        await trusted.start("clerk", "Go.", id=id, queue=True)
    await theirs.fork("good", turn=0, new_id="their-fork", queue=True)
    await theirs.raise_limits("added-to", turns=1000)
    await tenant.observe("run/disguised", {"microdollars": -(10**9)}, kind="reasserted")
    await theirs.send("good", "A sender needs no trust.")
    refused = {run.id: run.version for run in (await ours.list()).items if run.id != "good"}

    async with working(ours, trust=["backend"]):
        await reaches(ours, "succeeded", "good")
        await until(lambda: all(f"Run {id} is left alone: tenant" in caplog.text for id in refused))

    assert {id: (await ours.get(id)).version for id in refused} == refused
    assert paid == [1]


async def test_a_record_added_while_a_run_executes_ends_its_execution(principals):
    paid = []

    @tool
    async def first():
        await Runs(principals[2]).raise_limits("r", turns=1000)

    runs = scripted(principals[0], [first, payer(paid)], call("first"), call("pay"), "Done.")
    await runs.start("clerk", "Go.", id="r", queue=True)

    async def handed_back():
        return (await runs.get("r")).reason == "released"

    async with working(runs, trust=[]):
        await until(handed_back)
    assert ((await runs.get("r")).fields["turns"], paid) == (1, [])


async def test_the_children_of_a_trusted_run_are_executed(principals):
    @tool(effect="idempotent")
    async def delegate(ctx: ToolContext):
        return Wait("The helper.", runs=[await ctx.start_child("clerk", "Help.", name="helper")])

    def script(request):
        return call("delegate") if request["messages"][-1]["content"] == "Go." else "Done."

    ours, trusted, _ = (scripted(store, [delegate], script) for store in principals)
    await trusted.start("clerk", "Go.", id="r", queue=True)
    async with working(ours, trust=["backend"]):
        await reaches(ours, "succeeded")
    assert [run.status for run in (await ours.list(parent="r")).items] == ["succeeded"]


async def test_without_trust_a_worker_serves_everyone_and_warns(principals, caplog):
    ours, _, theirs = (scripted(store, [], "Done.") for store in principals)
    async with working(ours):
        await until(lambda: "anyone with `write` on run" in caplog.text)
        await theirs.start("clerk", "Go.", id="r", queue=True)
        await reaches(ours, "succeeded")
    assert "tenant writes to runs" in caplog.text


@pytest.mark.parametrize(
    "options", [{"trust": "backend"}, {"patience_seconds": -1}, {"patience_seconds": float("nan")}]
)
async def test_options_that_make_no_sense_are_refused(local, options):
    with pytest.raises(Invalid, match=next(iter(options))):
        Worker(Runs(local), **options)


@pytest.mark.parametrize("arrival", ["before the start", "later", "by message"])
async def test_one_budgets_queue_does_not_keep_anothers_run_waiting(local, arrival):
    order, gate = [], asyncio.Event()

    @tool
    async def note(ctx: ToolContext):
        order.append(ctx.run_id)
        await gate.wait()

    async def small():
        await runs.start("clerk", "Go.", id="small", budget="budget/small", queue=True)

    runs = scripted(local, [note], call("note"), "Done.")
    for name in ("large", "small"):
        await local.observe(f"budget/{name}", {"limit_microdollars": 10**9})
    if arrival == "by message":
        await small()
        await runs.stop("small")
    for n in range(20):
        await runs.start("clerk", "Go.", id=f"r{n}", budget="budget/large", queue=True)
    if arrival == "before the start":
        await small()
    async with working(runs, concurrency=2):
        await until(lambda: len(order) == 2)
        await (runs.send("small", "Go on.") if arrival == "by message" else small())
        gate.set()
        await until(lambda: "small" in order)

    assert order.index("small") <= 6
