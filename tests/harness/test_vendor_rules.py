"""The scripted server refuses what the vendor does, and nothing that merely looks like it."""

import pytest

from harness.testing import ScriptedModel, call, fail, reply, say, think
from tests.harness.test_testing import GO, HEADERS, assistant, post, request, result, user

BETA = {**HEADERS, "anthropic-beta": "any"}
DROP = {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}}


@pytest.fixture(scope="module")
def server():
    with ScriptedModel(lambda request: "Fine.").serve() as server:
        yield server


def offering(**schema):
    return request(tools=[{"name": "read", "input_schema": {"type": "object", **schema}}])


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        *((offering(**{word: [{"required": ["a"]}]}), "top level") for word in ("anyOf", "oneOf", "allOf")),
        *((offering(properties={name: {}}), "Property keys") for name in ("$top", "a b", "é", "", "a\n", "a" * 65)),
        (offering(properties={"a": {"items": [{}]}}), "draft 2020-12"),
        (offering(**{"$schema": "http://json-schema.org/draft-07/schema#", "items": [{}]}), "draft 2020-12"),
        (offering(properties={"a": {"required": True}}), "draft 2020-12"),
        (request(max_tokens=128_001), "128001 > 128000"),
        (request(max_tokens=64_001, model="claude-haiku-4-5-20251001"), "64001 > 64000"),
        (request(tool_choice={"type": "any"}), "forced"),
        (request(tool_choice="any"), "should be an object"),
        (request(thinking={"type": "disabled"}), "always thinks"),
        (request(thinking=DROP), "block_binding"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_the_vendor_refuses_is_refused(server, body, reason):
    assert post(server, body).status_code == 400
    assert reason in server.refused[-1]


@pytest.mark.parametrize(
    "body",
    [
        offering(properties={"a.b-c_1": {"anyOf": [{"type": "null"}], "default": {"properties": {"a b": 1}}}}),
        offering(**{"$schema": "http://json-schema.org/draft-07/schema#", "properties": {"oneOf": {}}}),
        request(max_tokens=128_000, tool_choice={"type": "auto"}),
        request(model="claude-sonnet-4-20250514", tool_choice={"type": "any"}, thinking={"type": "disabled"}),
        request(model="local", max_tokens=500_000),
    ],
)
def test_what_the_vendor_takes_is_taken(server, body):
    assert post(server, body).is_success


def test_thinking_is_bound_to_what_can_come_back_and_the_beta_option_excuses_a_change():
    with ScriptedModel(reply(say(""), think("Hm."), call("read")), "Done.").serve() as server:
        _, *kept = post(server, request()).json()["content"]
        later = request(GO, assistant(*kept), user(result(kept[-1]["id"])))

        assert post(server, later).is_success
        assert post(server, {**later, "system": "Changed."}, BETA).status_code == 400
        assert post(server, {**later, "system": "Changed.", "thinking": DROP}, BETA).is_success


def test_a_compaction_block_must_come_back_and_may_end_the_request():
    block = {"type": "compaction", "content": "So far."}
    with ScriptedModel(reply(block, "More.", stop_reason="compaction"), "Done.").serve() as server:
        post(server, request())

        assert post(server, request(GO, assistant(block, say("More.")))).is_success
        assert "missing" in post(server, request(GO, assistant(say("More.")))).text


def test_a_fault_can_carry_the_vendors_code():
    with ScriptedModel(reply("Hi.", faults=[fail(429, code="enforced_spend_limit_reached")])).serve() as server:
        assert post(server, request()).json()["error"]["details"] == {"error_code": "enforced_spend_limit_reached"}
