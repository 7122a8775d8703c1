"""A fork or a rewind copies no transcript, erases nothing and inherits no approval, lease or idempotency key."""

import json
import random

import pytest

from harness import Runs, ToolContext, tool
from harness.testing import call, reply, say, think
from substrate import Conflict, Invalid
from tests.harness.kit import cut_short, hanger, payer, said, wake
from tests.harness.support import agent, history, scripted


async def test_branches_read_their_own_past(store, serve):
    server = serve(lambda request: f"Answer {len(request['messages'])}.")
    runs = Runs(store, [agent()])
    await runs.start("clerk", "<A>", id="r")
    await runs.send("r", "<B>")
    original = await runs.resume("r")
    fork = await runs.fork("r", turn=1, new_id="f", message="<C>")
    source = fork.fields["forked_from"]
    assert (fork.status, source["run"], source["turn"]) == ("succeeded", "r", 1)
    assert (await runs.get("r")).version == original.version

    for id, expected in [("r", "AB"), ("f", "AC")]:
        await runs.send(id, "And?")
        await Runs(store, [agent()]).resume(id)
        assert "".join(each for each in "ABC" if f"<{each}>" in said(server.requests[-1])) == expected


async def test_a_fork_sends_thinking_back_unchanged_and_repeats_no_earlier_effect(local, serve):
    paid = []
    first = reply(think("Hm."), call("pay", cents=1), think(), think(redacted=True), say("é"), call("pay", cents=2))
    server = serve(first, call("pay", cents=3), "Done.")
    runs = Runs(local, [agent(payer(paid))])
    await runs.start("clerk", "Go.", id="r")
    await runs.fork("r", turn=1, new_id="f")
    await runs.fork("f", turn=2, new_id="g")

    assert paid == [1, 2, 3, 3]
    raw = [request.raw for request in server.requests]
    assert raw[3:] == [raw[1], raw[2], raw[2]]


async def test_a_fork_and_a_rewind_copy_no_transcript(local):
    runs = scripted(local, [payer([])], reply("x" * 100_000, call("pay")), "Done.")
    await runs.start("clerk", "y" * 100_000, id="r")
    before = {each.id for each in await history(local)}
    await runs.fork("r", turn=1, new_id="f", queue=True)
    await runs.rewind("r", turn=1, queue=True)
    after = [*await history(local), *await history(local, "f")]

    assert before <= {each.id for each in await history(local)}
    assert sum(len(json.dumps([each.fields, each.body])) for each in after if each.id not in before) < 5000


@pytest.mark.parametrize("how", ["fork", "rewind"])
async def test_the_new_branch_needs_its_own_approval_and_gets_its_own_key(local, how):
    keys = []

    @tool(approval=True)
    async def pay(ctx: ToolContext):
        keys.append(ctx.idempotency_key)

    runs = scripted(local, [pay], call("pay"), "Done.")
    await runs.start("clerk", "Go.", id="r")
    await runs.approve("r")
    await runs.resume("r")
    branch = await getattr(runs, how)("r", turn=0)
    assert (branch.status, len(keys)) == ("waiting", 1)
    await runs.approve(branch.id)

    assert (await runs.resume(branch.id)).status == "succeeded"
    assert len(set(keys)) == 2


async def test_a_rewind_withdraws_an_approval_that_was_not_used(local):
    paid = []
    runs = scripted(local, [payer(paid, approval=True)], call("pay"), "Done.")
    await runs.start("clerk", "Go.", id="r")
    old = await runs.approve("r")

    assert ((await runs.rewind("r", turn=0)).status, paid) == ("waiting", [])
    assert [each.step != old.step for each in (await runs.checkpoints("r")).items] == [True]


async def test_the_effects_after_a_turn_are_named_even_once_they_are_rewound(local):
    @tool(effect="read")
    async def look():
        pass

    entered = []
    script = [call("pay", cents=1), reply(call("look"), call("pay", cents=2), call("pay", cents="x")), call("hang")]
    runs = scripted(local, [payer([]), look, hanger(entered)], *script)
    await cut_short(runs.start("clerk", "Go.", id="r"), lambda: entered)

    for _ in range(2):
        effects = [(each.turn, each.tool, each.input, each.outcome) for each in await runs.effects_after("r", 1)]
        assert effects == [(2, "pay", {"cents": 2}, "done"), (3, "hang", {}, "unknown")]
        await runs.rewind("r", turn=1, queue=True)


async def test_a_fork_after_a_rewind_follows_the_current_branch(local, serve):
    server = serve(lambda request: "Yes.")
    runs = Runs(local, [agent()])
    await runs.start("clerk", "<A>", id="r")
    await runs.send("r", "<B>")
    await runs.resume("r")
    await runs.rewind("r", turn=1, message="<C>")
    await runs.fork("r", turn=2, message="<D>")

    assert [each for each in "ABCD" if f"<{each}>" in said(server.requests[-1])] == ["A", "C", "D"]


async def test_a_fork_of_a_stopped_run_is_not_stopped(local):
    runs = scripted(local, [payer([]), hanger([], approval=True)], call("pay"), call("hang"))
    await runs.start("clerk", "Go.", id="r")
    await runs.stop("r")

    assert (await runs.fork("r", turn=1, new_id="f", queue=True)).status == "queued"
    assert (await wake(runs, "f")).status == "waiting"
    assert (await runs.rewind("r", turn=1)).status == "waiting"


async def test_a_fork_at_an_unfinished_turn_never_repeats_the_call_in_doubt(local):
    entered = []
    runs = scripted(local, [hanger(entered)], call("hang"), "Done.")
    await cut_short(runs.start("clerk", "Go.", id="r"), lambda: entered)
    for branch in (runs.fork, runs.rewind):
        with pytest.raises((Conflict, Invalid)):
            await branch("r", turn=1)

    assert len(entered) == 1


async def test_a_bad_turn_or_a_taken_id_changes_nothing(local):
    runs = scripted(local, [], "Done.")
    await runs.start("clerk", "Go.", id="r")
    await runs.start("clerk", "Other.", id="taken")
    position = (await local.info()).position
    for turn in (-1, 2, "1"):
        for branch in (runs.fork, runs.rewind):
            with pytest.raises(Invalid, match="turn"):
                await branch("r", turn=turn)
    with pytest.raises(Conflict):
        await runs.fork("r", turn=1, new_id="taken")

    assert (await local.info()).position == position


async def test_every_turn_is_found_however_uneven_the_turns_and_after_forks_and_rewinds(local):
    rng = random.Random(0)

    def turns(count):
        return [reply(*[call("pay") for _ in range(rng.choice([1, 1, 1, 2, 9, 30]))]) for _ in range(count)]

    runs = scripted(local, [payer([], effect="read")], *turns(12), "Done.")
    await runs.start("clerk", "Go.", id="r")
    await runs.rewind("r", turn=7)
    await runs.fork("r", turn=10, new_id="f")

    for id, last in ("r", 13), ("f", 13):
        settled_at = {0: 1}
        for each in (await local.history(f"run/{id}", limit=1000)).items:
            if each.kind in ("model_turn", "tool_result") and "settled" in each.fields:
                settled_at[each.fields["settled"]] = each.version
        forks = [await runs.fork(id, turn=turn, queue=True) for turn in range(last + 1)]
        assert {turn: fork.fields["forked_from"]["version"] for turn, fork in enumerate(forks)} == settled_at
