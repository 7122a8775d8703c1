import asyncio
import json
import random

import pytest

from harness import AgentMismatch, LeaseLost, NoCredentials, Runs, ToolContext, tool
from harness.testing import ScriptedModel, call, reply, say, think
from substrate import Conflict, Invalid, NotFound, Unavailable
from tests.harness.support import Crash, Doomed, agent, bodies, fields, history, scripted
from tests.support.waiting import until


@tool(effect="read")
def double(number: int) -> int:
    return number * 2


def recording(requests, *script):
    def step(answer):
        return lambda request: requests.append(json.dumps(request)) or answer

    return ScriptedModel(*map(step, script), "unused")


async def test_a_run_records_each_turn_and_result_once(store):
    run = await scripted(store, [double], call("double", number=21), "It is 42.").start("clerk", "Go.", id="r")

    assert (run.status, run.reason, run.output, run.fields["turns"]) == ("succeeded", "completed", "It is 42.", 2)
    assert (run.fields["lease"], run.fields["in_flight"]) == (None, [])
    kinds = [each.kind for each in await history(store)]
    assert kinds == ["started", "intent", "model_turn", "tool_result", "model_turn", "halted"]
    assert (await bodies(store, "tool_result"))[0]["content"] == "42"


async def test_a_turn_takes_two_observations_and_fixed_context_is_stored_once(local):
    model = ScriptedModel(*[call("double", number=n) for n in range(100)], "Done.")
    runs = Runs(local, [agent(double, prompt="p" * 400_000, turns=101)], model=model, lease_seconds=3600)
    run = await runs.start("clerk", "Go.", id="r", context={"manual": "m" * 400_000})

    assert run.status == "succeeded"
    assert run.version == 2 * 100 + 4
    assert sum(len(json.dumps([each.fields, each.body])) for each in await history(local)) < 900_000
    assert len(json.dumps(run.fields)) < 1000


async def test_a_crash_on_either_side_of_any_commit_repeats_nothing_that_was_recorded(local):
    effects, keys = [], []

    @tool
    async def send(to: str):
        effects.append(to)

    @tool(effect="idempotent")
    async def save(ctx: ToolContext):
        keys.append(ctx.idempotency_key)

    calls = [call("send", to="ada"), call("save"), call("send", to="bo"), call("double", number=1)]
    script = [reply(think("Hm."), think(redacted=True), think(), *calls), call("double", number=2), "Done."]
    clerk, expected = agent(send, save, double), []
    await Runs(local, [clerk], model=recording(expected, *script)).start("clerk", "Go.")

    outcomes, all_keys = set(), set()
    for commit, after in [(commit, after) for commit in range(1, 20) for after in (False, True)]:
        effects.clear(), keys.clear()
        id, requests = f"{commit}-{after}", []
        try:
            doomed = Runs(Doomed(local, commit, after), [clerk], model=recording([], *script))
            await doomed.start("clerk", "Go.", id=id)
            break
        except Crash:
            recorded = len(await bodies(local, "model_turn", id))
        deployed = agent(send, save, double, prompt="A newer prompt.")
        run = await Runs(local, [deployed], model=recording(requests, *script)).resume(id)

        outcomes.add(run.reason)
        results = [body["call"] for body in await bodies(local, "tool_result", id)]
        assert len(results) == len(set(results))
        assert len(effects) == len(set(effects))
        assert len(set(keys)) <= 1 and not all_keys & set(keys)
        all_keys.update(keys)
        if run.status == "succeeded":
            assert effects == ["ada", "bo"]
            assert requests == expected[recorded:]
        else:
            assert (run.status, requests) == ("needs_review", [])
    assert outcomes == {"completed", "effect_unknown"} and commit > 6


async def test_of_three_parallel_calls_only_the_unfinished_one_is_in_doubt(store):
    sent = []

    @tool
    async def send(to: str):
        sent.append(to)
        if to == "cy":
            await asyncio.Event().wait()

    runs = scripted(store, [send], reply(*[call("send", to=to) for to in ("ada", "bo", "cy")]), "Done.")
    task = asyncio.create_task(runs.start("clerk", "Go.", id="r"))
    await until(lambda: "cy" in sent)
    task.cancel()
    await asyncio.wait([task])
    run = await runs.resume("r")

    assert (run.status, run.reason, len(run.fields["in_flight"])) == ("needs_review", "effect_unknown", 1)
    assert len(await bodies(store, "tool_result")) == 2
    assert sent == ["ada", "bo", "cy"]


async def test_parallel_results_are_sent_in_the_order_of_the_calls(local, serve):
    order = random.Random(7).sample(range(8), 8)

    @tool(effect="read")
    async def fetch(number: int):
        async def my_turn():
            return len(await bodies(local, "tool_result")) == order.index(number)

        await until(my_turn)
        return number

    server = serve(reply(think("Hm."), think(), *[call("fetch", number=n) for n in range(8)]), "Done.")
    run = await Runs(local, [agent(fetch)]).start("clerk", "Go.", id="r")

    assert run.status == "succeeded"
    assert [int(body["content"]) for body in await bodies(local, "tool_result")] == order
    assert [int(block["content"]) for block in server.requests[1]["messages"][-1]["content"]] == list(range(8))


async def test_a_resume_fences_the_old_holder_and_sends_the_same_bytes(store, serve):
    server = serve(reply(think("Hm."), think(redacted=True), say("é"), call("double", number=1)), "Done.")
    server.hold(2)
    old = asyncio.create_task(Runs(store, [agent(double)]).start("clerk", "Go.", id="r"))
    await until(lambda: len(server.requests) == 2)
    new = asyncio.create_task(Runs(store, [agent(double, prompt="Changed.")]).resume("r"))
    await until(lambda: len(server.requests) == 3)
    server.release(2)

    assert (await new).status == "succeeded"
    with pytest.raises(LeaseLost):
        await old
    assert server.requests[1].raw == server.requests[2].raw
    assert len(await bodies(store, "model_turn")) == 2


async def test_a_lease_is_renewed_during_a_long_call(local):
    @tool
    async def slow():
        async def renewed_twice():
            return len(await bodies(local, "renewed")) >= 2

        await until(renewed_twice)

    run = await scripted(local, [slow], call("slow"), "Done.", lease_seconds=0.15).start("clerk", "Go.", id="r")

    assert run.status == "succeeded"
    assert "is_error" not in (await bodies(local, "tool_result"))[0]


async def test_starts_and_recovery_that_race_execute_a_run_once(store):
    sent = []

    @tool
    def send():
        sent.append(1)

    runs = scripted(store, [send], call("send"), "Done.")
    queued = await runs.start("clerk", "Go.", id="r", queue=True)
    racers = [runs.start("clerk", "Go.", id="r"), runs.start("clerk", "Go.", id="r"), runs.wait("r")]
    *finished, _, _ = await asyncio.gather(*racers, runs.pick_up(queued), runs.pick_up(queued))

    assert [run.status for run in finished] == ["succeeded"] * 3
    assert sent == [1]
    with pytest.raises(Conflict, match="another agent, request or context"):
        await runs.start("clerk", "Something else.", id="r")


async def test_a_commit_whose_reply_was_lost_is_not_doubled(local):
    class Flaky(Doomed):
        async def commit(self, writes):
            receipts = await self._store.write_all(writes)
            if not receipts[0].replayed:
                raise Unavailable("The reply was lost.")
            return receipts

    runs = scripted(Flaky(local, 0, False), [double], call("double", number=1), "Done.")

    assert (await runs.start("clerk", "Go.", id="r")).status == "succeeded"
    assert len(await bodies(local, "model_turn")) == 2


async def test_a_run_that_crashes_every_process_is_given_up(local):
    await scripted(local, [], "Done.").start("clerk", "Go.", id="r", queue=True)
    for _ in range(10):
        with pytest.raises(Crash):
            await scripted(Doomed(local, 1, True), [], "Done.").resume("r")

    assert (await scripted(local, [], "Done.").resume("r")).reason == "keeps_crashing"


async def test_a_run_whose_tools_have_changed_effect_is_left_untouched(local):
    queued = await scripted(local, [double]).start("clerk", "Go.", id="r", queue=True)
    for tools, cause in [([], "no longer has the tool"), ([tool(double.function)], "is now at_most_once")]:
        with pytest.raises(AgentMismatch, match=cause):
            await scripted(local, tools).resume("r")

    assert (await local.get("run/r")).version == queued.version


async def test_a_refused_start_leaves_no_run(local):
    runs = Runs(local, [agent()])
    with pytest.raises(NoCredentials, match="ANTHROPIC_API_KEY"):
        await runs.start("clerk", "Go.", id="r")
    for name, request, options in [
        ("nobody", "Go.", {}),
        ("clerk", " ", {}),
        ("clerk", "Go.", {"context": [1]}),
        ("clerk", "Go.", {"context": {"x": float("nan")}}),
        ("clerk", "Go.", {"id": "a*"}),
    ]:
        with pytest.raises(Invalid):
            await runs.start(name, request, queue=True, **options)

    assert (await local.info()).position == 0
    assert await fields(local) == {}
    with pytest.raises(NotFound, match="no run r"):
        await runs.resume("r")
