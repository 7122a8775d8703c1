"""The scripted model, as the real anthropic SDK sees it."""

import asyncio
import copy
import json

import anthropic
import httpx
import pytest
from anthropic import types
from anthropic.types.beta import message_create_params as beta_params

from harness.testing import ScriptedModel, call, fail, reply, rules, say, think
from tests.support.waiting import until

TOOLS = [{"name": "read", "input_schema": {"type": "object"}}]
HEADERS = {"x-api-key": "dummy", "anthropic-version": "2026-10-21"}
MARK = {"cache_control": {"type": "ephemeral"}}


def user(*content):
    return {"role": "user", "content": list(content)}


def assistant(*content):
    return {"role": "assistant", "content": list(content)}


def result(id):
    return {"type": "tool_result", "tool_use_id": id, "content": "done"}


def request(*messages, **more):
    base = {"model": "claude-sonnet-5-6", "max_tokens": 1000, "system": "Be brief.", "tools": TOOLS}
    return {**base, "messages": list(messages or [GO]), **more}


def client(server):
    return anthropic.Anthropic(base_url=server.url, api_key="dummy", max_retries=0)


def stream(server, body):
    with client(server) as sdk, sdk.messages.stream(**body) as events:
        return events.get_final_message()


def post(server, body, headers=HEADERS):
    return httpx.post(f"{server.url}/v1/messages", content=json.dumps(body), headers=headers, verify=False)


GO = user(say("Go."))
ASKS = assistant({**call("read"), "id": "a"}, {**call("read"), "id": "b"})
THOUGHTFUL = reply(think("Plan."), think(), call("read", path="é"), think(redacted=True), call("read", name="b"))


async def test_streamed_plain_and_in_process_replies_agree():
    model = ScriptedModel(THOUGHTFUL)
    with model.serve() as server:
        streamed = stream(server, request())
        plain = post(server, request()).json()
    types.Message.model_validate(plain)
    assert streamed.to_dict()["content"] == plain["content"] == (await model.respond(request()))["content"]
    assert streamed.to_dict()["usage"] == plain["usage"]
    assert streamed.stop_reason == "tool_use"
    assert [block.input for block in streamed.content if block.type == "tool_use"] == [{"path": "é"}, {"name": "b"}]


def test_the_reply_depends_on_the_request_and_not_on_what_was_asked_before():
    second = request(GO, assistant(say("One.")), GO)
    with ScriptedModel(say("One."), "Two.").serve() as server:
        texts = [stream(server, body).content[0].text for body in (second, request(), second)]
    assert texts == ["Two.", "One.", "Two."]
    assert [seen.turn for seen in server.requests] == [2, 1, 2]
    assert server.requests[0].raw == server.requests[2].raw
    assert json.loads(server.requests[0].raw) == server.requests[0] == {**second, "stream": True}


def test_a_script_that_ends_or_raises_says_so():
    with ScriptedModel().serve() as short, ScriptedModel(lambda request: request["nothing"]).serve() as broken:
        assert post(short, request()).status_code == post(broken, request()).status_code == 400
    assert "script ends at turn 0" in short.refused[0]
    assert "KeyError('nothing')" in broken.refused[0]


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (request(temperature=0), "temperature: Extra inputs"),
        (request(context_management={}), "context_management: Extra inputs"),
        ({"model": "m", "messages": [GO]}, "max_tokens: Field required"),
        ([], "JSON object"),
        (request(user(say("\ud800"))), "not valid JSON"),
        (request(metadata={"n": float("nan")}), "not valid JSON"),
        (request(tools=TOOLS * 2), "unique"),
        (request(tools=[{**TOOLS[0], "name": "a b"}]), "tools.0.name"),
        (request(user()), "non-empty content"),
        (request(user(say(" \n"))), "non-whitespace"),
        (request(user({**say("Hi."), "parsed_output": None})), "parsed_output: Extra inputs"),
        (request(GO, assistant(say("Well,"))), "prefill"),
        (request(GO, ASKS), "without tool_result"),
        (request(GO, ASKS, user(result("a")), user(result("b"))), "without tool_result blocks next: b"),
        (request(GO, ASKS, user(result("a"), result("a"), result("b"))), "no unanswered tool_use a"),
        (request(GO, ASKS, user(result("a"), result("b"), result("c"))), "no unanswered tool_use c"),
        (request(GO, ASKS, user(result("a"), say("And"), result("b"))), "before any other content"),
        (request(user(*[{**say("Hi."), **MARK}] * 4), **MARK), "Found 5"),
        (request(user(say("word " * 1000))), "prompt is too long"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_is_refused_by_name_and_recorded(body, reason):
    with ScriptedModel(lambda request: say("Fine."), context_window=1000).serve() as server:
        response = post(server, body)
        assert post(server, request(GO, ASKS, user(result("b"), result("a"), say("More.")))).is_success
    assert response.status_code == 400
    assert server.refused == [response.json()["error"]["message"]]
    assert reason in server.refused[0]
    assert len(server.requests) == 1


@pytest.mark.parametrize(("header", "status"), [("x-api-key", 401), ("anthropic-version", 400)])
def test_the_key_and_the_version_are_required(header, status):
    with ScriptedModel("Hi.").serve() as server:
        response = post(server, request(), {name: value for name, value in HEADERS.items() if name != header})
    assert response.status_code == status
    assert header in server.refused[0]


def test_the_rules_name_only_what_the_sdk_knows():
    assert {"stream", *types.message_create_params.MessageCreateParamsBase.__annotations__} >= rules.PARAMETERS
    assert set(beta_params.MessageCreateParamsBase.__annotations__) >= rules.BETA_PARAMETERS
    assert set(types.ToolParam.__annotations__) >= rules.TOOL_OPTIONS
    for kind, (required, optional) in rules.BLOCKS.items():
        known = getattr(types, kind.title().replace("_", "") + "BlockParam").__annotations__
        assert set(known) >= {*required, *optional}


DAMAGE = {
    "altered": lambda body, content: content[0].update(thinking="Another plan."),
    "reordered": lambda body, content: content.insert(0, content.pop(1)),
    "moved past a call": lambda body, content: content.append(content.pop(3)),
    "last one dropped": lambda body, content: content.pop(3),
    "all dropped": lambda body, content: [content.pop(place) for place in (3, 1, 0)],
    "new system prompt": lambda body, content: body.update(system="Be long."),
    "new tools": lambda body, content: body["tools"][0].update(description="Reads."),
    "new first message": lambda body, content: body["messages"][0].update(content="Stop."),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_thinking_must_come_back_unchanged_under_the_same_prefix(damage):
    with ScriptedModel(THOUGHTFUL, "Done.").serve() as server:
        content = post(server, request()).json()["content"]
        results = user(*[result(block["id"]) for block in content if block["type"] == "tool_use"])
        body = copy.deepcopy(request(user({**say("Go."), **MARK}), assistant(*content), results))
        assert post(server, body).is_success, "a cache mark is no change"
        DAMAGE[damage](body, body["messages"][1]["content"])
        assert post(server, body).status_code == 400
    assert "thinking block" in server.refused[0]


def test_a_paused_turn_may_be_sent_back_as_the_last_message():
    with ScriptedModel(reply("Searching.", stop_reason="pause_turn"), "Found.").serve() as server:
        assert stream(server, request()).stop_reason == "pause_turn"
        assert stream(server, request(GO, assistant(say("Searching.")))).content[0].text == "Found."


def test_usage_follows_the_cache_marks_and_can_be_set():
    later = (GO, assistant(say("One.")), GO)
    with ScriptedModel(reply("One.", usage={"input_tokens": 7, "output_tokens": 9}), "Two.").serve() as server:
        fixed, plain = stream(server, request(**MARK)).usage, stream(server, request(*later)).usage
        cached = stream(server, request(*later, **MARK)).usage
    assert (fixed.input_tokens, fixed.cache_creation_input_tokens, fixed.output_tokens) == (7, 0, 9)
    parts = [cached.input_tokens, cached.cache_creation_input_tokens, cached.cache_read_input_tokens]
    assert all(parts)
    assert sum(parts) == plain.input_tokens


def test_faults_spoil_the_first_attempts_of_each_conversation_in_order():
    faults = [fail(429, times=2, headers={"Retry-After": "7"}), fail("overload"), fail("disconnect"), fail("early_end")]
    with ScriptedModel(reply(call("read", path="a long name.txt"), faults=faults)).serve() as server:
        for body in (request(), request(), request(user(say("Another run.")))):
            with pytest.raises(anthropic.RateLimitError) as limited:
                stream(server, body)
            assert limited.value.response.headers["retry-after"] == "7"
        with pytest.raises(anthropic.APIStatusError) as overloaded:
            stream(server, request())
        assert (overloaded.value.status_code, overloaded.value.type) == (200, "overloaded_error")
        with pytest.raises(anthropic.APIConnectionError):
            stream(server, request())
        early = stream(server, request())
        assert (early.stop_reason, early.content[0].input) == (None, {})
        assert stream(server, request()).content[0].input == {"path": "a long name.txt"}
    assert server.refused == []


async def test_a_held_turn_waits_for_its_release_while_others_are_answered():
    with ScriptedModel("One.", "Two.").serve() as server:
        server.hold(2)
        held = asyncio.create_task(asyncio.to_thread(stream, server, request(GO, assistant(say("One.")), GO)))
        await until(lambda: server.requests)
        assert (await asyncio.to_thread(stream, server, request())).content[0].text == "One."
        assert not held.done()
        server.release(2)
        assert (await held).content[0].text == "Two."


async def test_a_delay_outlasts_an_impatient_client():
    model = ScriptedModel(reply("Late.", delay_seconds=600))
    with model.serve() as server, pytest.raises(anthropic.APITimeoutError):
        stream(server, request(timeout=0.1))
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(model.respond(request()), 0.05)


def test_mistakes_in_a_script_are_named_where_it_is_written():
    with pytest.raises(TypeError, match="faults="):
        ScriptedModel(fail(500))
    with pytest.raises(ValueError, match="early_end"):
        fail("explode")
