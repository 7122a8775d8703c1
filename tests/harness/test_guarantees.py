"""The edges of what the manual guarantees about runs, and of the limits that it admits."""

import asyncio
import threading
from contextlib import suppress
from datetime import UTC, datetime

import pytest

from harness import LeaseLost, Runs, tool
from harness.testing import call, reply
from substrate import Conflict
from tests.harness.kit import hanger, payer, results
from tests.harness.support import Crash, Doomed, history, scripted
from tests.support.waiting import LONGER_AND_LONGER, until


async def test_an_approved_call_does_not_run_after_a_stop_even_once_the_run_is_reopened(store):
    paid = []
    runs = scripted(store, [payer(paid, approval=True)], call("pay"), "Done.")
    await runs.start("clerk", "Go.", id="r")
    await runs.approve("r")
    await Runs(store).stop("r")
    await runs.send("r", "Go on.")

    assert ((await runs.resume("r")).status, paid) == ("succeeded", [])


async def test_a_retry_that_was_allowed_does_not_start_after_a_stop(local):
    entered = []
    runs = scripted(local, [hanger(entered, timeout_seconds=0.05)], call("hang"), "Done.")
    await runs.start("clerk", "Go.", id="r")
    await runs.resolve("r", retry=True)
    await Runs(local).stop("r")
    await runs.send("r", "Go on.")

    assert ((await runs.resume("r")).status, len(entered)) == ("succeeded", 1)


async def test_an_approval_given_in_time_lapses_if_no_worker_comes(local):
    paid = []
    for seconds in LONGER_AND_LONGER:
        runs = scripted(local, [payer(paid, approval=True, approval_seconds=seconds)], call("pay"), "Done.")
        run = await runs.start("clerk", "Go.")
        with suppress(Conflict):
            expiry = (await runs.approve(run.id)).expires_at
            break
    await until(lambda: datetime.now(UTC) > expiry)

    assert ((await runs.resume(run.id)).status, paid) == ("succeeded", [])
    assert "expired" in (await results(local, run.id))[0][0]


@pytest.mark.parametrize("undo", ["correct", "delete", "erase"])
async def test_a_rejection_cannot_be_edited_into_an_approval(local, undo):
    paid = []
    runs = scripted(local, [payer(paid, approval=True)], call("pay"), "Done.")
    await runs.start("clerk", "Go.", id="r")
    decision = (await runs.reject("r")).evidence
    await getattr(local, undo)(decision, *[{"decision": "approved"}] * (undo == "correct"))

    assert ((await runs.resume("r")).status, paid) == ("succeeded", [])


@pytest.mark.parametrize("after", [False, True])
@pytest.mark.parametrize("commit", [1, 2, 3])
async def test_a_crash_around_an_approved_call_never_repeats_it(local, commit, after):
    paid = []
    script = [payer(paid, approval=True)], call("pay"), "Done."
    runs = scripted(local, *script)
    await runs.start("clerk", "Go.", id="r")
    step = (await runs.approve("r")).step
    with pytest.raises(Crash):
        await scripted(Doomed(local, commit, after), *script).resume("r")
    await runs.approve("r", step)
    run = await runs.resume("r")

    assert (run.reason, paid) in [("completed", [1]), ("effect_unknown", [1]), ("effect_unknown", [])]


async def test_a_process_that_lost_its_run_starts_no_further_call_and_charges_nothing(store):
    entered, release = [], asyncio.Event()

    @tool
    async def send(n: int):
        entered.append(n)
        await release.wait()

    await store.observe("budget/acme", {"limit_microdollars": 10**8})
    script = [send], reply(call("send", n=1), call("send", n=2)), "Done."
    old = asyncio.create_task(scripted(store, *script).start("clerk", "Go.", id="r", budget="budget/acme"))
    await until(lambda: entered)
    assert (await scripted(store, *script).resume("r")).reason == "effect_unknown"
    position = (await store.info()).position
    release.set()
    with pytest.raises(LeaseLost):
        await old

    assert (entered, (await store.info()).position) == ([1], position)


async def test_a_plain_tool_that_timed_out_can_still_take_effect_and_is_not_recorded(local):
    release, done = threading.Event(), []

    @tool(timeout_seconds=0.2)
    def send():
        release.wait(60)
        done.append(1)

    runs = scripted(local, [send], call("send"), "Done.")
    assert ((await runs.start("clerk", "Go.", id="r")).reason, done) == ("effect_unknown", [])
    before = await history(local)
    release.set()
    await until(lambda: done)

    assert ((await runs.resume("r")).reason, await history(local)) == ("effect_unknown", before)


async def test_the_token_limit_is_passed_by_one_call_and_no_more(local):
    run = await scripted(local, [payer([])], call("pay"), "Done.", tokens=1).start("clerk", "Go.")

    assert (run.reason, run.fields["turns"]) == ("token_limit", 1) and run.fields["tokens"] > 1
