"""After a restore nothing executes until a person says so, and nothing from before carries a call."""

from contextlib import AsyncExitStack

import pytest

from harness import AgentMismatch, Runs, Wait, reports, tool
from harness.testing import call, reply
from substrate import Conflict, connect
from tests.harness.kit import carry, cut_short, hanger, payer, reaches, wake, working
from tests.harness.support import scripted
from tests.support.backups import back_up, restore


@pytest.fixture
async def restored(local, database, tmp_path):
    """Back `local` up now, and open a store restored from that."""
    async with AsyncExitStack() as stack:

        async def make():
            await back_up(database, tmp_path / "b")
            await restore(tmp_path / "b", tmp_path / "new.db")
            return await stack.enter_async_context(connect(tmp_path / "new.db"))

        yield make


async def test_the_command_puts_what_is_unfinished_in_review(local, database, tmp_path, processes):
    runs = scripted(local, [], "Done.")
    for id in ("done", "mailed"):
        await runs.start("clerk", "Go.", id=id)
    await runs.send("mailed", "More.")
    await runs.start("clerk", "Go.", id="queued", queue=True)
    await local.observe("message/nobody", {"unread": True})
    await back_up(database, tmp_path / "b")

    assert "need review: 2." in (await processes.run("restore", "b", "--store", "new.db")).stderr
    async with connect(tmp_path / "new.db") as store:
        reasons = {run.id: run.reason for run in (await Runs(store).list()).items}
        assert reasons == {"done": "completed", "mailed": "restored", "queued": "restored"}
        assert [item["run"] async for item in reports.review_batch(store)] == ["mailed", "queued"]
        assert "restored" in reports.audit_markdown(await reports.audit(store, "queued"))


@pytest.mark.parametrize("by", ["worker", "resume"])
async def test_whoever_meets_an_old_run_holds_it_until_a_person_continues_it(local, restored, by):
    paid = []
    await scripted(local, [payer(paid)]).start("clerk", "Go.", id="r", queue=True)
    runs = scripted(store := await restored(), [payer(paid)], call("pay"), "Done.")
    if by == "worker":
        async with working(scripted(store, [payer(paid)], call("pay"), "Done.")):
            await reaches(runs, "needs_review")
    for _ in range(2):
        assert ((await runs.resume("r")).reason, paid) == ("restored", [])
    await runs.review("r", "continue")
    assert ((await wake(runs)).status, paid) == ("succeeded", [1])


async def test_an_old_approval_does_not_carry_a_call(local, restored):
    paid = []
    script = [payer(paid, approval=True)], call("pay"), "Done."
    await scripted(local, *script).start("clerk", "Go.", id="r")
    old = await Runs(local).approve("r")
    runs = scripted(store := await restored(), *script)

    assert (await wake(runs)).reason == "restored"
    assert "Whether pay {} took effect." in (await reports.review_item(store, "r"))["uncertain"]
    await runs.review("r", "continue")
    assert ((await wake(runs)).reason, paid) == ("approval", [])
    assert (await runs.approve("r")).step != old.step
    assert ((await wake(runs)).status, paid) == ("succeeded", [1])


async def test_a_call_that_had_not_started_is_in_doubt_too(local, restored):
    paid, entered = [], []
    script = [hanger(entered), payer(paid)], reply(call("hang"), call("pay")), "Done."
    await cut_short(scripted(local, *script).start("clerk", "Go.", id="r"), lambda: entered)
    runs = scripted(await restored(), *script)

    first, second = (await wake(runs)).fields["in_flight"]
    await runs.review("r", "continue")
    assert (await wake(runs)).reason == "effect_unknown"
    await runs.resolve("r", result="It did.", call=first)
    assert ((await wake(runs)).reason, paid) == ("effect_unknown", [])
    await runs.resolve("r", retry=True, call=second)
    assert ((await wake(runs)).status, paid) == ("succeeded", [1])


async def test_retrying_a_call_in_doubt_needs_a_new_approval(local, restored):
    entered = []
    script = [hanger(entered, approval=True)], call("hang"), "Done."
    await scripted(local, *script).start("clerk", "Go.", id="r")
    await Runs(local).approve("r")
    await cut_short(wake(scripted(local, *script)), lambda: entered)
    runs = scripted(await restored(), *script)
    await wake(runs)
    await runs.review("r", "continue")
    await wake(runs)
    await runs.resolve("r", retry=True)
    assert ((await wake(runs)).reason, len(entered)) == ("approval", 1)


async def test_a_wait_goes_on_once_continued_and_a_stop_needs_no_review(local, restored):
    @tool
    def park():
        return Wait("A reply.", evidence="reply/1")

    script = [park], call("park"), "Done."
    for id in "rs":
        await scripted(local, *script).start("clerk", "Go.", id=id)
    runs = scripted(store := await restored(), *script)
    await store.observe("reply/1", {"text": "Yes."})

    assert (await wake(runs)).reason == "restored"
    await runs.review("r", "continue")
    assert (await wake(runs)).status == "succeeded"
    assert (await runs.stop("s")).status == "stopped"


async def test_finished_runs_are_still_messaged_forked_and_rewound(local, restored):
    for id in "rsw":
        await scripted(local, [], "One.", "Two.").start("clerk", "Go.", id=id)
    runs = scripted(await restored(), [], "One.", "Two.")
    await runs.send("r", "More.")
    assert (await wake(runs)).output == "Two."
    assert (await runs.fork("r", turn=1, message="Again.")).output == "Two."
    assert (await runs.fork("s", turn=1, message="Again.")).output == "Two."
    assert (await runs.rewind("w", turn=0)).status == "succeeded"


async def test_what_comes_back_from_a_peer_is_shown_and_not_repeated(local, restored, tmp_path):
    paid = []
    script = [payer(paid)], call("pay"), "Done."
    await (lost := scripted(local, *script)).start("clerk", "Go.", id="r", queue=True)
    runs = scripted(store := await restored(), *script)
    await wake(lost)
    await lost.start("clerk", "Go.", id="later", queue=True)
    async with connect(tmp_path / "peer.db") as peer:
        await carry(local, peer)
        await carry(peer, store)

        assert (await store.get("run/r")).fields["status"] == "succeeded"
        assert ((run := await wake(runs)).reason, run.fields["turns"]) == ("restored", 0)
        assert "it called pay" in (await reports.review_item(store, "r"))["next_move"]
        with pytest.raises(Conflict, match="called pay"):
            await runs.review("r", "continue")
        with pytest.raises(AgentMismatch):
            await runs.resume("later")
        assert ((await runs.stop("r")).status, paid) == ("stopped", [1])
        await carry(store, peer)
        assert (await Runs(peer).get("r")).status == "stopped"
