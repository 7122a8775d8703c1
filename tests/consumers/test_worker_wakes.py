import asyncio
import subprocess
import sys
from collections import Counter

import pytest

from consumers.workers.wakeups import Wakeups
from harness import Runs, ToolContext, Wait, tool
from harness.testing import call
from substrate import Unavailable
from tests.consumers.test_worker import working
from tests.harness.support import scripted
from tests.support.waiting import until


@tool(effect="read")
def await_payment(ctx: ToolContext):
    return Wait("Get paid.", evidence=f"payment/{ctx.run_id}", where={"status": "paid"})


def payer(store):
    return scripted(store, [await_payment], call("await_payment"), "Paid.", "You are welcome.")


async def reaches(store, id, status, **fields):
    async def there():
        return {"status": status, **fields}.items() <= (await store.get(f"run/{id}")).fields.items()

    await until(there)


class Watched:
    def __init__(self, store):
        self._store, self.asked, self.scopes = store, Counter(), []

    def __getattr__(self, name):
        self.asked[name] += 1
        return getattr(self._store, name)

    def follow(self, **options):
        self.scopes.append(options["types"])
        return self._store.follow(**options)


async def test_parked_runs_hold_no_slot_and_wake_on_their_evidence(store):
    watched = Watched(store)
    async with working(payer(watched), concurrency=1):
        for id in "abc":
            await payer(store).start("clerk", "Go.", id=id, queue=True)
            await reaches(store, id, "waiting")
        await store.observe("payment/a", {"status": "pending"})
        await store.observe("payment/b", {"status": "paid"})
        await reaches(store, "b", "succeeded")
        assert [(await Runs(store).get(id)).status for id in "ac"] == ["waiting"] * 2

        async def ignores_an_unrelated_payment():
            asked = watched.asked.copy()
            await store.observe(f"payment/unrelated-{asked.total()}", {"status": "paid"})
            await asyncio.sleep(0.3)
            return watched.asked == asked

        await until(ignores_an_unrelated_payment)  # at first, the worker may still be busy with the others

    assert watched.scopes[-1] == ["checkpoint", "message", "payment", "run"]


async def test_what_happened_while_no_worker_ran_is_caught_up(local):
    @tool(effect="read")
    def nap():
        return Wait("Rest.", seconds=0.05)

    runs = scripted(local, [await_payment, nap], call("await_payment"), "Paid.", "You are welcome.")
    for id in ("paid", "chat"):
        await runs.start("clerk", "Go.", id=id)
        await local.observe(f"payment/{id}", {"status": "paid"})
    assert (await runs.pick_up(await runs.get("chat"))).status == "succeeded"
    await runs.send("chat", "Thanks.")
    await scripted(local, [await_payment, nap], call("nap")).start("clerk", "Go.", id="late")

    async with working(runs, concurrency=1):
        await reaches(local, "paid", "succeeded")
        await reaches(local, "late", "succeeded")
        await reaches(local, "chat", "succeeded", output="You are welcome.")


async def test_a_deadline_an_approval_a_message_and_a_stop_each_take_effect(local):
    @tool(effect="read")
    def nap():
        return Wait("Rest.", seconds=0.3)

    @tool(approval=True)
    def pay():
        return "Sent."

    runs = scripted(local, [nap, pay], call("nap"), call("pay"), "Done.", call("pay"))
    async with working(runs):
        await runs.start("clerk", "Go.", id="r", queue=True)
        await reaches(local, "r", "waiting", reason="approval")
        await Runs(local).approve("r")
        await reaches(local, "r", "succeeded")
        await Runs(local).send("r", "Again.")
        await reaches(local, "r", "waiting", turns=4)
        assert (await Runs(local).stop("r")).status == "stopped"


@pytest.mark.parametrize("nth", range(1, 9))
async def test_evidence_is_not_lost_whichever_read_it_follows(local, nth):
    class Racing(Watched):
        reads = 0

        async def get(self, *arguments, **options):
            try:
                return await local.get(*arguments, **options)
            finally:
                self.reads += 1
                if self.reads == nth:
                    await local.observe("payment/r", {"status": "paid"})
                    await local.observe("run/other", {"note": "moves the stream past the payment"})
                    await asyncio.sleep(0.05)

    await payer(local).start("clerk", "Go.", id="r")
    racing = Racing(local)
    async with working(payer(racing)):
        while racing.reads < nth:
            await local.observe("message/r", {"note": "causes another look"})
            await asyncio.sleep(0.02)
        await reaches(local, "r", "succeeded")


async def test_a_write_that_gets_in_before_the_lease_does_not_strand_the_run(local):
    class Interrupted(Watched):
        async def observe(self, entity, *arguments, **options):
            if options["kind"] == "taken" and (await local.get(entity)).version == 1:
                await local.observe(entity, {"note": "by hand"})
            return await local.observe(entity, *arguments, **options)

    await payer(local).start("clerk", "Go.", id="r", queue=True)
    async with working(payer(Interrupted(local))):
        await reaches(local, "r", "waiting")


async def test_the_stream_gains_and_drops_types_and_skips_nothing(local):
    watched, woken = Watched(local), []
    wakeups = Wakeups(watched)
    following = asyncio.create_task(wakeups.follow(0, lambda event: woken.extend(wakeups.woken_by(event))))
    await until(lambda: watched.scopes)
    wakeups.watch("r", ["Payment/1", "run/child", "not a name"])
    await local.observe("payment/1")
    await local.observe("run/child", {"turns": 1})
    await local.observe("run/child", {"status": "failed"})
    wakeups.watch("many", [f"type{n}/1" for n in range(120)])
    await local.observe("type119/1")
    await until(lambda: "many" in woken)
    assert (woken, watched.scopes[-1]) == (["r", "r", "many"], None)

    wakeups.watch("r", [])
    wakeups.watch("many", [])
    await local.observe("payment/1")
    await until(lambda: watched.scopes[-1] == ["message", "run"])
    following.cancel()


async def test_evidence_that_arrives_during_an_outage_wakes_the_run(local, monkeypatch):
    class Flaky(Watched):
        async def follow(self, **options):
            if not self.scopes:
                self.scopes.append(None)
                await local.observe("payment/r", {"status": "paid"})
                raise Unavailable("Away.")
            async for event in local.follow(**options):
                yield event

    monkeypatch.setattr("consumers.workers.worker.RETRY_SECONDS", 0.05)
    await payer(local).start("clerk", "Go.", id="r")
    async with working(payer(Flaky(local))):
        await reaches(local, "r", "succeeded")


async def test_a_worker_that_does_not_fit_says_so_once_and_leaves_the_runs_to_one_that_does(local, caplog):
    for id in "abc":
        await payer(local).start("clerk", "Go.", id=id)
        await local.observe(f"payment/{id}", {"status": "paid"})
    position, watched = (await local.info()).position, Watched(local)
    async with working(scripted(watched, [], "Never.")):
        await until(lambda: "another worker" in caplog.text)
        await asyncio.sleep(0.3)
        assert (await local.info()).position == position and watched.asked["get"] < 30
        async with working(payer(local)):
            for id in "abc":
                await reaches(local, id, "succeeded")

    assert caplog.text.count("another worker") == 1


def test_importing_consumers_does_not_load_the_harness():
    code = "import sys, consumers; assert 'harness' not in sys.modules; consumers.Worker; sys.modules['harness']"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
