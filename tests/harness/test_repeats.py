"""A decision that is sent again, after the run has moved on, does not decide what nobody has looked at."""

import re
import shlex

import pytest

from harness import Contract, Runs, Step, reports, tool
from harness.cli.advice import next_step
from harness.testing import ScriptedModel, call, reply
from substrate import Conflict
from tests.harness.kit import payer
from tests.harness.support import agent, bodies, scripted


def hinted(text, verb):
    """The arguments of the last such command that the text suggests."""
    return shlex.split(re.findall(rf"`substrate (run {verb} [^`]*)`", text)[-1])


async def doubting(store, entered):
    @tool
    async def send():
        entered.append(1)
        raise TimeoutError

    runs = scripted(store, [send], call("send"), "Done.")
    await runs.start("clerk", "Go.", id="r")
    return runs


async def test_the_suggested_approval_is_safe_to_repeat_and_a_bare_one_says_what_it_approved(local, processes):
    paid = []
    runs = scripted(local, [payer(paid, approval=True)], call("pay", cents=5), call("pay", cents=5000), "Done.")
    approve = hinted(next_step(await runs.start("clerk", "Go.", id="r")), "approve")
    await processes.run(*approve)
    await runs.resume("r")
    again = await processes.run(*approve)

    assert ((await runs.resume("r")).status, paid) == ("waiting", [5])
    assert again.code == 0 and 'pay {"cents":5}' in again.stderr and "already" in again.stderr

    bare = await processes.run("run", "approve", "r", "--json")
    assert 'pay {"cents":5000}' in bare.stderr and bare.json()["step"] in bare.stderr
    assert ((await runs.resume("r")).status, paid) == ("succeeded", [5, 5000])


async def test_no_bare_approval_is_suggested_when_several_steps_wait(local):
    runs = scripted(local, [payer([], approval=True)], reply(call("pay"), call("pay")))
    advice = next_step(await runs.start("clerk", "Go.", id="r"))

    assert "run show r" in advice and "run approve" not in advice


async def test_a_call_id_that_came_twice_approves_neither_step(local):
    paid = []
    first, second = ({**call("pay", cents=cents), "id": "toolu_same"} for cents in (5, 5000))
    runs = scripted(local, [payer(paid, approval=True)], first, second, "Done.")
    await runs.start("clerk", "Go.", id="r")
    await runs.approve("r", "toolu_same")
    [step] = (await runs.resume("r")).fields["checkpoints"]
    with pytest.raises(Conflict, match=step):
        await runs.approve("r", "toolu_same")

    assert ((await runs.resume("r")).status, paid) == ("waiting", [5])


async def test_the_suggested_retry_allows_one_attempt_however_often_it_is_sent(local, processes):
    entered = []
    runs = await doubting(local, entered)
    retry = hinted(next_step(await runs.get("r")), "resolve")
    proposed = (await reports.review_item(local, "r"))["commands"][1][1:]
    assert (await processes.run(*retry)).code == 0
    await runs.resume("r")
    again = await processes.run(*proposed)

    assert ((await runs.resume("r")).reason, len(entered)) == ("effect_unknown", 2)
    assert again.code == 1 and "run show" in again.stderr


async def test_the_suggested_review_continues_one_halt_however_often_it_is_sent(local, processes, tmp_path):
    runs = Runs(local, [agent()], model=ScriptedModel(lambda request: "Done."))
    contract = Contract("clerk", "Go.", "ana", [Step("Make it.", {"file": "a"})], folder=tmp_path, attempts=1)
    go_on = hinted(next_step(await runs.start_contract(contract, id="r")), "review")
    proposed = (await reports.review_item(local, "r"))["commands"][0][1:]
    assert (await processes.run(*go_on)).code == 0
    await runs.resume("r")
    again = await processes.run(*proposed)

    assert (again.code, (await runs.get("r")).status) == (1, "needs_review")
    assert len(await bodies(local, "reviewed")) == 1


async def test_a_message_with_a_key_is_read_once_though_it_is_sent_again_after_the_answer(store):
    runs = scripted(store, [], "Ready.", "Done.")
    await runs.start("clerk", "Go.", id="r")
    for _ in range(2):
        await runs.send("r", "Pay.", idempotency_key="pay")
        await runs.resume("r")

    assert len(await bodies(store, "user_message")) == 1


async def test_a_sender_who_may_not_read_the_run_is_not_told_that_a_saved_message_failed(server, processes):
    await scripted(server.store, [], "Ready.").start("clerk", "Go.", id="r")
    token = (await server.store.create_principal("sender", write=["message"])).token
    sent = await processes.run("run", "send", "r", "Pay.", "--store", server.url, "--token", token)

    assert ((await server.store.get("message/r")).version, sent.code) == (1, 0)
