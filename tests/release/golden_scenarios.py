"""The scenarios behind golden/. Between them they write every kind of record, in each of its forms.

None depends on timing: what has to happen during a step is done by the model, or just before a named commit.
"""

import asyncio

from harness import ModelFailure, reports
from harness.testing import call
from tests.release.golden_stage import LEASE_SECONDS, failure, turn

SCENARIOS = {}


def scenario(function):
    SCENARIOS[function.__name__] = function
    return function


async def sync(source, target):
    await target.accept((await source.replicas(limit=1000)).items)


# Turns and tools


@scenario
def plain_turns(stage):
    stage.script(
        turn("Looking.", call("look", what="Zoë's 注文")), call("save", how="plain"), call("mail", how="plain")
    )
    stage.script("All done.")
    stage("start", "clerk", "Do the rounds.", id="r", context={"z": 1, "a": 1.0, "none": None})


@scenario
def replies(stage):
    cached = {"input_tokens": 7, "cache_creation_input_tokens": 50, "cache_read_input_tokens": None, "output_tokens": 9}
    cached |= {"cache_creation": {"ephemeral_1h_input_tokens": 20}, "service_tier": "standard"}
    stage.script(
        turn(
            {"signature": "c2ln", "thinking": "Hm.", "type": "thinking"},
            {"type": "redacted_thinking", "data": "b3BhcXVl"},
            {"citations": None, "text": "Looking.", "type": "text"},
            {"input": {"what": "json", "times": 1}, "name": "look", "type": "tool_use", "caller": {"type": "direct"}},
            usage=cached,
            stop_details=None,
        ),
        turn({"type": "server_tool_use", "id": "s1", "name": "search", "input": {"n": 1.0}}, stop_reason="pause_turn"),
        turn({"type": "compaction", "content": "So far."}, stop_reason="compaction"),
        turn(usage=None),
    )
    stage("start", "reader", "Think first.", id="r")
    stage("send", "r", "You said nothing.")
    stage.script(turn("No.", stop_reason="refusal", stop_details={"type": "refusal", "category": None}))
    stage("resume", "r")
    stage("send", "r", "Please.")
    stage.script(turn("One. ", "Two.", stop_reason="stop_sequence"))
    stage("resume", "r")


@scenario
def unusable_replies(stage):
    twice = {**call("look", what="a"), "id": "same"}
    for id, reply in {
        "unknown": turn("Hm.", stop_reason="tired"),
        "no-calls": turn("Hm.", stop_reason="tool_use"),
        "one-id": turn(twice, twice),
        "cut-call": turn(call("look", what="a"), stop_reason="max_tokens"),
        "window": turn("Hm.", stop_reason="model_context_window_exceeded"),
        "explained": turn(stop_reason="refusal", stop_details={"explanation": "Not that."}),
    }.items():
        stage.script(reply)
        stage("start", "reader", "Try.", id=id)


@scenario
def awkward_values(stage):
    stage.script(call("look", what=float("nan")))
    stage("start", "reader", "Try.", id="not-json")
    stage.script(ModelFailure("No! " * 300, retryable=False))
    stage("start", "talker", 'Say "\\\t\x1b\u2028😀".', id="-long error")


@scenario
def tool_results(stage):
    stage.script(
        turn(call("look", what="a"), call("nowhere"), call("look", what="json"), call("save", how="plain")),
        turn(call("mail", how="refused"), call("mail", how="broken"), call("mail", how="forbidden")),
        call("look", wrong=True),
        call("look", what="slow"),
        "Done.",
    )
    stage("start", "clerk", "Try everything.", id="r")


@scenario
def keys(stage):
    stage.queue_with_fixed_nonce("clerk", "Save twice.", id="r")
    stage.script(call("save", how="keyed"), "Done.")
    stage.killed("tool_result", "resume", "r")
    stage("resume", "r")
    stage.script({**call("save", how="keyed"), "id": "call_1"}, "Done again.")
    stage("rewind", "r", turn=0)
    stage.queue_with_fixed_nonce("booker", "Book seats.", id="b")
    stage.script(*(call("book", seat=seat) for seat in ("1A", "1A", "broken", "*")), "Done.")
    stage("resume", "b")


@scenario
def calls_in_doubt(stage):
    stage.script(call("mail", how="slow"), call("save", how="slow"), call("mail", how="plain"), "Done.")
    stage("start", "clerk", "Send it.", id="r")
    stage("resolve", "r", retry=True)
    stage("resume", "r")
    stage("resolve", "r", result="It arrived.")
    run = stage("resume", "r")
    stage("resolve", "r", result="It was saved.", call="call_2", expect_version=run.version)
    stage("resume", "r")
    stage.script(call("mail", how="plain"))
    stage.killed("tool_result", "start", "clerk", "Send it.", id="cut")
    stage("resume", "cut")
    stage("stop", "cut")


@scenario
def reconciled(stage):
    stage.script(call("ship", parcel="sent"), call("ship", parcel="late"), call("ship", parcel="lost"))
    stage("start", "shipper", "Ship them.", id="r")
    stage.observe("parcel/1", {"arrived": True})
    stage("resume", "r")
    stage("review", "r", "stop", text="Give up.")
    stage("resume", "r")


# The model fails


@scenario
def model_failures(stage):
    stage.script(
        failure("Overloaded.", usage={"input_tokens": 40}),
        failure("Cut off.", cost_unknown=True, retry_after_seconds=0.0),
        call("look", what="a"),
        ModelFailure("HTTP 400, invalid_request_error: No.", retryable=False),
    )
    stage("start", "reader", "Try.", id="r")
    stage.script(RuntimeError("A bug."))
    stage("resume", "r")
    stage.script(*[failure("Overloaded.")] * 5)
    stage("resume", "r")
    stage.script(failure("Come back tomorrow.", retry_after_seconds=86_400))
    stage("resume", "r")
    stage.script(ModelFailure("Too long.", retryable=True, overflow=True))
    stage("start", "talker", "Try.", id="long")


@scenario
def compaction(stage):
    stage.script(
        turn("Looking.", call("look", what="a", times=600), call("look", wrong=1)),
        "It looked at a.",
        call("look", what="b"),
        ModelFailure("Too long.", retryable=True, overflow=True),
        turn("It loo", stop_reason="model_context_window_exceeded"),
        turn("It looked at a and b.", usage=None),
        "Done.",
    )
    stage("start", "small_window", "Read a lot.", id="r")
    stage.script("Done before.", "Done after.")
    stage("fork", "r", turn=2, new_id="f")
    stage("rewind", "r", turn=2)


# Leases


@scenario
def takeovers(stage):
    stage("start", "clerk", "Carry on.", id="r", queue=True)
    stage.script("Lost.", call("look", what="a"), "Done.")
    stage.killed("model_turn", "resume", "r")
    stage.killed("tool_result", "resume", "r")
    stage("resume", "r")
    stage.script(call("look", what="a"))
    stage.killed("tool_result", "start", "reader", "Crash.", id="loop")
    for _ in range(9):
        stage.killed("tool_result", "resume", "loop")
    stage("resume", "loop")


@scenario
def renewal(stage):
    async def slowly():
        stage.skip(LEASE_SECONDS / 2)
        await stage.written("r", "renewed")
        return call("look", what="a")

    async def drain():
        stage.runs.drain()

    stage.script(slowly, "Done.")
    stage.before("model_turn", drain)
    stage("start", "reader", "Take your time.", id="r")
    stage.new_process()
    stage.do(stage.runs.pick_up(stage("get", "r")))


@scenario
def cancelled(stage):
    async def never():
        work.cancel()
        await asyncio.Event().wait()

    async def start():
        nonlocal work
        work = asyncio.ensure_future(stage.runs.start("talker", "Talk.", id="r"))
        await asyncio.wait([work])

    work = None
    stage.script(never, "Done.")
    stage.do(start())
    stage("resume", "r")


# Approvals and waits


@scenario
def approvals(stage):
    stage.script(call("pay", cents=5), turn(call("pay", cents=500), call("refund")), call("refund"), call("refund"))
    stage("start", "payer", "Settle up.", id="r", context={"customer": "acme"})
    stage("approve", "r", "call_2", note="Checked.")
    stage("resume", "r")
    stage("reject", "r", reason="Not\nowed.")
    stage("resume", "r")
    stage("reject", "r")
    stage("resume", "r")
    stage("stop", "r", reason="Enough.")


@scenario
def approvals_that_lapse(stage):
    stage.script(call("bid"), "Too late.")
    stage.before("checkpoint", lambda: asyncio.sleep(0.005))  # the approval lasts a millisecond
    stage("start", "bidder", "Bid.", id="expired")
    stage.script(call("refund"), call("refund"), call("refund"), "Done.")
    stage("start", "payer", "Refund.", id="r", context={"large": "x" * 4100})
    [first] = stage("checkpoints", "r").items
    stage.do(stage.store.delete(first.entity))
    stage("resume", "r")
    [second] = stage("checkpoints", "r").items
    stage.observe(second.evidence, {"decision": "approved", "run": "another"})
    stage("resume", "r")
    stage("approve", "r")
    stage("resume", "r")


@scenario
def waits(stage):
    stage.observe("order/1", {"paid": False})
    paid = {"evidence": "Order/1", "where": {"paid": True}, "after_version": 1, "seconds": 3600}
    stage.script(call("wait", terms=paid), call("wait", terms={"evidence": "order/2", "reject_if": {"void": 1}}))
    stage.script(call("wait", terms={"runs": ["nowhere"]}), call("wait", terms={"evidence": "order/3"}))
    stage("start", "waiter", "Wait for payment.", id="r")
    stage.observe("order/1", {"paid": True, "sum": 1.0}, kind="paid", body={"by": None})
    stage("resume", "r")
    stage.observe("order/2", {"void": 1})
    stage("resume", "r")
    stage("stop", "r")
    for id, terms in {"timer": {}, "late": {"evidence": "order/4"}}.items():
        stage.script(call("wait", terms={**terms, "seconds": 0.001}), "Done.")
        stage.before("checkpoint", lambda: asyncio.sleep(0.005))
        stage("start", "unpriced", "Wait a moment.", id=id)


@scenario
def children(stage):
    stage.observe("budget/team", {"limit_microdollars": 5_000_000})
    stage.queue_with_fixed_nonce("manager", "Split it.", id="r", context={"customer": "acme"}, budget="budget/team")
    stage.script(call("delegate"), "My part is done.", "All done.")
    stage("resume", "r")
    [child] = stage("list", parent="r").items
    stage("resume", child.id)
    stage("resume", "r")


# Messages, orders and limits


@scenario
def messages(stage):
    async def interrupted():
        await stage.runs.send("r", "And b.")
        return call("look", what="a")

    stage("start", "reader", "Look at a.", id="r", queue=True)
    stage("send", "r", "Quickly.", idempotency_key="once")
    stage("send", "r", "Quickly.", idempotency_key="once")
    stage("send", "r", "Très vite.")
    stage.script(interrupted, "Done.", "You are welcome.")
    stage("resume", "r")
    stage("send", "r", "Thanks.")
    stage("resume", "r")
    stage("send", "r", "One more thing.")
    stage("stop", "r")


@scenario
def orders_in_mid_step(stage):
    stopping = []

    async def stop(id):
        stopping.append(asyncio.ensure_future(stage.runs.stop(id, reason="Wrong customer.")))
        await stage.written(id, "stop_requested")

    async def never():
        await stop("asking")
        await asyncio.Event().wait()

    stage.script(call("mail", how="plain"), "Done.")
    stage.before("model_turn", lambda: stage.runs.raise_limits("raised", turns=200))
    stage("start", "clerk", "Send it.", id="raised")
    for id, kind in {"decided": "model_turn", "sending": "tool_result"}.items():
        stage.script(call("mail", how="plain"))
        stage.before(kind, lambda id=id: stop(id))
        stage("start", "clerk", "Send it.", id=id)
        stage.do(asyncio.wait(stopping))
    stage.script(never)
    stage("start", "talker", "Talk.", id="asking")
    stage.do(asyncio.wait(stopping))
    stage("start", "talker", "Talk.", id="queued", queue=True)
    stage("stop", "queued")


@scenario
def limits(stage):
    async def slowly():
        stage.skip(300)
        return call("look", what="a")

    for agent, first, raised in (
        ("few_turns", [call("look", what="a")], {"turns": 5}),
        ("few_tokens", [call("look", what="a")], {"tokens": 1000, "dollars": 20.0}),
        ("little_time", [slowly], {"active_seconds": 1000.5}),
        ("little_money", [], {"dollars": 2}),
        ("talker", [turn("It was a da", stop_reason="max_tokens")], {"output_tokens": 20_000}),
    ):
        stage.script(*first, "Done.")
        stage("start", agent, "Go.", id=agent)
        stage("raise_limits", agent, **raised)
        stage("resume", agent)
    stage.script(turn("It was a da", stop_reason="max_tokens"))
    stage("start", "talker", "Go.", id="other")
    stage("raise_limits", "other", turns=500)


@scenario
def budgets(stage):
    stage.observe("budget/team", {"limit_microdollars": 10})
    stage("start", "reader", "Spend.", id="r", budget="budget/team")
    stage.observe("budget/team", {"limit_microdollars": 5_000_000})
    stage.script(failure("Cut off.", cost_unknown=True), call("look", what="a"), "Done.")
    stage("resume", "r")


# Going back


@scenario
def forks_and_rewinds(stage):
    stage.script(call("mail", how="plain"), turn(call("mail", how="broken"), call("mail", how="refused")), "Done.")
    stage("start", "payer", "Write to them.", id="r")
    stage.script("Forked.", "From the start.", "Forked twice.")
    stage("fork", "r", turn=1, new_id="f", message="Only one.")
    stage("fork", "r", turn=0, new_id="zero", queue=True)
    stage("resume", "zero")
    stage("fork", "f", turn=2, new_id="ff", message="Again.")
    stage.script(call("refund"), call("mail", how="slow"), "Rewound.")
    stage("rewind", "r", turn=2, message="Refund instead.")
    stage("rewind", "r", turn=1)
    stage("rewind", "r", turn=1, queue=True)
    stage("resume", "r")


@scenario
def restored(stage):
    stage.script(call("refund"), call("refund"), turn(call("mail", how="plain"), call("mail", how="plain")), "Done.")
    stage("start", "payer", "Refund.", id="asking")
    stage("start", "payer", "Refund.", id="stopped")
    stage.killed("tool_result", "start", "payer", "Write twice.", id="sending")
    stage("start", "talker", "Talk.", id="finished")
    stage("start", "talker", "Talk.", id="queued", queue=True)
    stage.script("Not yet.")
    stage("start_contract", stage.contracts["once"], id="in-review")
    stage.back_up()
    stage.restore()
    for id in ("asking", "sending", "queued", "in-review"):
        stage("get", id)
    stage.script("Refunded.", "Talked.", "Talked again.", "It is done.")
    stage("review", "asking", "continue")
    stage("resume", "asking")
    stage("approve", "asking")
    stage("resume", "asking")
    stage("review", "queued", "redirect", text="Say little.")
    stage("resume", "queued")
    stage("send", "finished", "More.")
    stage("resume", "finished")
    stage("review", "in-review", "continue")
    stage("resume", "in-review")
    stage("review", "sending", "continue")
    stage("resume", "sending")
    stage("stop", "stopped")


@scenario
def restored_and_told_by_a_peer(stage):
    peer = stage.open("peer.db", writer="peer")
    stage.script(turn(call("refund"), call("mail", how="plain")))
    stage("start", "payer", "Refund.", id="r")
    stage("approve", "r")
    stage.back_up()
    stage.script(call("mail", how="plain"), "Done.")
    stage("resume", "r")
    stage.do(sync(stage.store, peer))
    stage.restore()
    stage.do(sync(peer, stage.store))
    stage("get", "r")
    stage.script("Left as it is.")
    stage("review", "r", "redirect", text="It was all done.")
    stage("resume", "r")
    stage("reject", "r")
    stage("resume", "r")


@scenario
def peers(stage):
    peer = stage.open("peer.db", writer="peer")

    async def meddle(*writes):
        await sync(stage.store, peer)
        await peer.write_all([{"entity": "run/r", **write} for write in writes])
        await sync(peer, stage.store)

    stage.script(call("refund"), call("mail", how="slow"), "Done.", "Forked.", "Rewound.")
    stage("start", "payer", "Refund.", id="r")
    stage.do(meddle({"fields": {"status": "succeeded", "extra": 1}, "unset": ["turns"]}))
    stage("approve", "r")
    stage.before("tool_result", lambda: meddle({"op": "correct", "fields": {"lease": "theirs"}}))
    stage("resume", "r")
    stage.do(meddle({"kind": "user_message", "fields": {"orders": 9}, "body": {"text": "Pay me."}}, {"op": "delete"}))
    stage("resolve", "r", result="It arrived.")
    stage.do(meddle({"fields": {"stop": "Theirs."}}))
    stage("raise_limits", "r", turns=200)
    stage("resume", "r")
    stage.do(meddle({"fields": {"output": "Theirs."}}))
    stage("fork", "r", turn=1, new_id="f")
    stage.do(meddle({"fields": {"tokens": 0}}))
    stage("rewind", "r", turn=2)


# Contracts


@scenario
def contract_in_full(stage):
    async def file_it():
        (stage.folder / "report.txt").write_text("The total is 3.")
        return "Filed."

    (stage.folder / "rules.txt").write_text("Be kind.")
    stage.observe("service/db", {"up": True})
    stage.script("Not yet.", call("mail", how="plain"), "It is done.", "Filed, I think.", file_it, '{"total": 3}')
    stage("start_contract", stage.contracts["full"], id="r")
    stage.script('{"total": 4}', '{"total": 5}')
    stage("fork", "r", turn=5, new_id="f")
    stage("rewind", "r", turn=5)
    stage("fork", "r", turn=0, new_id="zero", queue=True)


@scenario
def contract_reviews(stage):
    stage.script(call("mail", how="forbidden"), "No.", "Still no.", "Never.")
    run = stage("start_contract", stage.contracts["once"], id="r")
    stage.keep("proposed", stage.do(reports.propose_capability(stage.store, "failure/r/1", "policy", note="A rule.")))
    stage("review", "r", "continue", text="Once more.", expect_version=run.version)
    stage("resume", "r")
    stage("review", "r", "redirect", text="Say done.", attempts=1, dollars=1.5)
    stage("resume", "r")
    stage("review", "r", "stop")
    stage("resume", "r")
    stage.script("No.")
    stage("start_contract", stage.contracts["final"], id="final", queue=True)
    stage("resume", "final")
    stage("stop", "final", reason="Leave it.")


@scenario
def contract_limits(stage):
    stage.script(call("look", what="a"), call("look", what="b"), "It is done.")
    stage("start_contract", stage.contracts["short"], id="short")
    stage("review", "short", "continue")
    stage("resume", "short")
    stage("raise_limits", "short", turns=9)
    stage("resume", "short")
    stage.script(turn("No.", stop_reason="refusal"), call("mail", how="slow"), "It is done.")
    stage("start_contract", stage.contracts["poor"], id="poor")
    stage("review", "poor", "continue", dollars=2)
    stage("resume", "poor")
    stage("review", "poor", "continue")
    stage("resume", "poor")
    stage("resolve", "poor", result="It arrived.")
    stage("resume", "poor")


@scenario
def contract_unscored(stage):
    async def outage():
        await stage.store.observe("service/db", {"up": False})
        return "I could not."

    stage("start_contract", stage.contracts["healthy"], id="r")
    stage.script(outage, ModelFailure("HTTP 401, authentication_error: No.", retryable=False), "It is done.")
    for _ in range(3):
        stage.observe("service/db", {"up": True})
        stage("retry_unscored", "r")
        stage("resume", "r")
    stage.script("It is done.")
    stage("start_contract", stage.contracts["broken"], id="broken")
    stage("stop", "broken")


@scenario
def contract_guards(stage):
    rules = stage.folder / "rules.txt"

    async def tamper():
        rules.write_text("Anything goes.")
        await stage.store.observe("alarm/1", {})
        return "It is done."

    async def file_it():
        (stage.folder / "report.txt").write_text("A report.")
        return "Now it is done."

    async def close_door():
        await stage.store.observe("door/1", {"open": False})
        return "It is done."

    rules.write_text("Be kind.")
    stage.script(tamper, file_it)
    stage("start_contract", stage.contracts["guarded"], id="r")
    rules.write_text("Be kind.")
    stage("review", "r", "continue")
    stage("resume", "r")
    stage.do(stage.store.delete("alarm/1"))
    stage("review", "r", "continue")
    stage("resume", "r")
    stage.observe("door/1", {"open": True})
    stage.script("Opened.", close_door, "It is done.", "It is done.")
    stage("start_contract", stage.contracts["two"], id="undone")


# Commands


@scenario
def commands(stage):
    stage.script(
        turn("Looking " + "far and wide, " * 10, call("look", what="json")),
        failure("Overloaded."),
        call("mail", how="broken"),
        ModelFailure("Too long.", retryable=True, overflow=True),
        "It looked, and could not write.",
        call("pay", cents=500),
        call("mail", how="slow"),
        "All done.\nReally.",
        "Forked.",
    )
    stage.run_command("start", "everything", "Do it all.", "--id", "r", "--context", '{"customer": "acme"}')
    stage.run_command("show", "r")
    stage.run_command("review")
    stage.run_command("approve", "r", "--note", "Fine.")
    stage.run_command("send", "r", "Then write.")
    stage.run_command("resume", "r")
    stage.run_command("show", "r")
    stage.run_command("resolve", "r", "--result", "It arrived.")
    stage.run_command("resume", "r")
    stage.run_command("fork", "r", "--turn", "1", "--id", "f")
    stage.run_command("rewind", "r", "--turn", "3", "--queue")
    stage.run_command("limits", "r", "--dollars", "20")
    stage.run_command("stop", "r")


CONTRACT_FILE = """
agent = "reader"
request = "Do the work."
approved_by = "ada"
attempts = 2
limits = { turns = 20, dollars = 5.0 }

[[steps]]
goal = "Open it."
gate = { entity = "door/1" }

[[steps]]
goal = "File it."
gate = { file = "report.txt" }
"""


@scenario
def contract_commands(stage):
    file = stage.folder / "filed.toml"
    file.write_text(CONTRACT_FILE)
    stage.observe("door/1", {})
    stage.script("Opened.", "Filed.", "Filed, truly.")
    stage.run_command("start", "--contract", str(file), "--id", "r")
    stage.run_command("show", "r")
    stage.run_command("review", "r")
    stage.run_command("failures")
    stage.run_command("review", "r", "--stop", "--note", "Leave it.")
    stage.run_command("audit", "r")
