import asyncio
import re
import sys

import pytest

from consumers import AnotherWay, SecondTry
from examples.coordinator import demo
from harness import Runs, ToolContext, Wait, tool
from harness.testing import call, reply
from substrate import Conflict, Invalid
from tests.consumers.test_worker import working
from tests.consumers.test_worker_wakes import reaches
from tests.harness.support import scripted
from tests.support.processes import ROOT
from tests.support.waiting import until

AGENTS = ROOT / "examples/coordinator/agents.py"


async def example(processes, name, *flags):
    process = await processes.spawn(sys.executable, ROOT / "examples" / name / "demo.py", *flags).wait()
    assert (process.code, process.stderr) == (0, "")
    return process.stdout


async def test_the_coordinator_joins_five_children_on_one_slot_and_one_budget(processes, database, local):
    output = await example(processes, "coordinator", "--store", database)
    family = (await Runs(local).list()).items
    assert [run.status for run in family] == ["succeeded"] * 6
    assert all(f"{city} has {len(city)} letters." in output for city in demo.CITIES)
    spent = sum(run.fields["microdollars"] for run in family)
    assert spent > 0 and f"6 runs spent {spent} microdollars." in output


async def test_the_coordinators_stop_reaches_the_child_that_holds_the_only_slot(processes):
    output = await example(processes, "coordinator", "--stop")
    assert len(re.findall("^stopped ", output, re.M)) == 6 and "succeeded" not in output


async def test_the_second_try_example_succeeds_in_its_fork(processes):
    first, second = (await example(processes, "second_try")).splitlines()
    assert first.endswith("failed: turn_limit") and second.endswith(".try2: succeeded: Yesterday's rate was 1.08.")


async def test_the_worker_command_finishes_a_cascade_after_a_kill(processes, database, local):
    runs = Runs(local, AGENTS)
    await runs.start("coordinator", "Compare.", id="r", queue=True)
    with demo.scripted(3600).serve() as server:
        env = {**server.env, "SUBSTRATE_STORE": database, "SUBSTRATE_LEASE_SECONDS": 2}
        first = processes.start("worker", "--agents", AGENTS, "--concurrency", 1, env=env)
        await until(lambda: len(server.requests) == 2)
        first.kill()
        await runs.stop("r")
        second = processes.start("worker", "--agents", AGENTS, "--concurrency", 1, env=env)
        children = (await runs.list(parent="r")).items
        for child in children:
            await reaches(local, child.id, "stopped")
        await second.terminate()

    assert (len(children), len(server.requests), server.refused, second.code) == (5, 2, [], 0)


def lineage(store):
    """The request says what a run does: each word starts a child with the rest, and `join` also waits for it."""

    @tool(effect="idempotent")
    async def delegate(ctx: ToolContext, request: str):
        how, _, rest = request.partition(" ")
        child = await ctx.start_child("clerk", rest, name="a")
        return Wait("Join.", runs=[child]) if how == "join" else "Started."

    def answer(request):
        words = demo.text(request["messages"][0]["content"])
        if len(request["messages"]) > 1 or "Again." in str(request["messages"]):
            return "Done."
        return reply("Done.", delay_seconds=3600) if words == "work" else call("delegate", request=words)

    return scripted(store, [delegate], answer)


async def child_of(runs, id):
    [child] = (await runs.list(parent=id)).items
    return child


@pytest.mark.parametrize("worker_first", [True, False])
async def test_a_stop_reaches_a_grandchild_through_a_finished_child(store, worker_first):
    runs = lineage(store)
    await runs.start("clerk", "join leave work", id="r")
    middle = await runs.resume((await child_of(runs, "r")).id)
    leaf = await child_of(runs, middle.id)
    assert (middle.status, leaf.status) == ("succeeded", "queued")
    if worker_first:
        # This worker lacks the tool, so the parent stays parked. A cascade needs no agent.
        async with working(scripted(store, [], "Never.")):
            await asyncio.sleep(0.2)
            await runs.stop("r")
            await reaches(store, leaf.id, "stopped", turns=0)
    else:
        await runs.stop("r")
        async with working(runs):
            await reaches(store, leaf.id, "stopped", turns=0)
    assert (await runs.get(middle.id)).version == middle.version


async def test_a_child_queued_after_the_stop_never_starts(local):
    @tool(effect="read")
    def rest():
        return Wait("Rest.")

    runs = scripted(local, [rest], call("rest"))
    await runs.start("clerk", "Go.", id="r")
    await runs.start("clerk", "Go.", id="sibling")
    async with working(runs):
        await runs.stop("r")
        await asyncio.sleep(0.2)
        first = (await local.history("run/sibling", limit=1)).items[0]
        fields = {**first.fields, "status": "queued", "lease": None, "lease_expires_at": None, "parent": "r"}
        await local.observe("run/late", fields, kind=first.kind, body=first.body)
        await reaches(local, "late", "stopped", turns=0)

    assert (await runs.get("sibling")).status == "waiting"


async def test_a_child_that_someone_reopens_is_not_stopped_again(local):
    runs = lineage(local)
    await runs.start("clerk", "join work", id="r")
    child = await child_of(runs, "r")
    await runs.send(child.id, "Sent before the stop, so it reopens nothing.")
    await runs.stop("r")
    async with working(runs):
        await reaches(local, child.id, "stopped")
        await asyncio.sleep(0.2)
    assert (await runs.get(child.id)).status == "stopped"
    await runs.rewind(child.id, turn=0, message="Again.", queue=True)
    async with working(lineage(local)):
        await reaches(local, child.id, "succeeded")


def failing(store, effect="read"):
    @tool(effect=effect)
    def act():
        return "Acted."

    return scripted(store, [act], call("act"), reply("No.", stop_reason="refusal"))


async def failure(store, id="r"):
    events = (await store.events(entity=f"run/{id}")).items
    return next(event for event in events if event.fields.get("status") == "failed")


async def ids(runs):
    return sorted(run.id for run in (await runs.list()).items)


async def test_a_run_that_keeps_failing_is_forked_a_bounded_number_of_times(store, caplog):
    runs, numbers = failing(store), []
    await runs.start("clerk", "Go.", id="old")

    async def plan(run, number):
        numbers.append((run.id, number))
        return AnotherWay(1, "Try harder.")

    consumer = asyncio.create_task(SecondTry(runs, "again", plan, forks=2).run())
    await until(lambda: store.cursor("again"))
    async with working(runs):
        await runs.start("clerk", "Go.", id="r", queue=True)
        await until(lambda: "was the last try" in caplog.text)
    consumer.cancel()
    await asyncio.wait([consumer])

    assert await ids(runs) == ["old", "r", "r.try2", "r.try3"]
    assert numbers == [("r", 2), ("r.try2", 3)]


async def test_a_failure_signalled_many_times_is_forked_once(store):
    runs, hints = failing(store), iter(range(10))
    await runs.start("clerk", "Go.", id="r")
    second, event = SecondTry(runs, "again", lambda *_: AnotherWay(1, f"Hint {next(hints)}.")), await failure(store)
    await asyncio.gather(*(second.handle(event) for _ in range(3)))
    position = (await store.info()).position
    await second.handle(event)

    assert (await ids(runs), (await store.info()).position) == (["r", "r.try2"], position)


@pytest.mark.parametrize(("turn", "repeatable", "forked"), [(0, [], False), (0, ["act"], True), (1, [], True)])
async def test_a_fork_goes_back_past_an_effect_only_if_allowed(local, turn, repeatable, forked):
    runs = failing(local, "at_most_once")
    await runs.start("clerk", "Go.", id="r")
    await SecondTry(runs, "again", lambda *_: AnotherWay(turn), repeatable=repeatable).handle(await failure(local))
    assert ("r.try2" in await ids(runs)) == forked


async def test_mistakes_in_a_second_try_are_named(local):
    runs = failing(local)
    await runs.start("clerk", "Go.", id="r")
    for options in ({"forks": 0}, {"repeatable": "act"}, {"repeatable": True}):
        with pytest.raises(Invalid):
            SecondTry(runs, "again", print, **options)
    with pytest.raises(Invalid, match="AnotherWay"):
        await SecondTry(runs, "again", lambda *_: 1).handle(await failure(local))
    await runs.start("clerk", "Go.", id="r.try2", queue=True)
    with pytest.raises(Conflict, match="no fork of r"):
        await SecondTry(runs, "again", lambda *_: AnotherWay(1)).handle(await failure(local))
