"""Schemas keep the verdicts that format 1's release gave, fetch nothing, and cannot hang or end the process."""

import json
import os
import re
import signal
import socket

import httpx
import pytest

from substrate import Invalid
from substrate.json_schema import BrokenSchema, problems
from substrate.model import schemas
from substrate.storage.commit import schema_checks

DRAFT_4 = "http://json-schema.org/draft-04/schema#"
DRAFT_7 = "http://json-schema.org/draft-07/schema#"
TEXTS = ["a", "aa", "a\n", "é", "東京", "٣", "3", "_", "-", " ", "a{", "{a}", "<a>", "\0", "\b", "e\u0301", "[", ""]
PATTERNS = r"""
    ^(?P<n>a)(?P=n)$  \Aa\Z  ^a$  ^\w+$  ^\W$  ^\d$  ^\D$  ^[\w-]+$  ^[^\W\d]+$  ^[\w\s]{1,5000}$  ^(?!a)\w+$  \bé  [\b]
    a{  ^{a}$  ^a{,1}$  \<a\>  ^[^\0]+$  \141  (?#why)a  (?>a)a  (a)?(?(1)a|3)  (?i)^A$  [$]  \\w  []a]  \N{SPACE}
"""


def fits(schema, value):
    return not problems(schema, value)


def chain(links, last):
    steps = {str(n): {"allOf": [{"$ref": f"#/$defs/{n + 1}"}]} for n in range(links)}
    return {"$ref": "#/$defs/0", "$defs": {**steps, str(links): last}, "unevaluatedProperties": False}


@pytest.mark.parametrize("pattern", PATTERNS.split())
def test_a_pattern_matches_what_python_matches(pattern):
    expected = [text for text in TEXTS if re.search(pattern, text)]
    assert [text for text in TEXTS if fits({"pattern": pattern}, text)] == expected
    keys = {"patternProperties": {pattern: {}}, "additionalProperties": False}
    assert [text for text in TEXTS if fits(keys, {text: 1})] == expected


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"type": "integer"}, 1.0, True),
        ({"maximum": 2**70}, 2**70, 2**70 + 1),
        ({"uniqueItems": True}, [1, True], [1, 1.0]),
        ({"multipleOf": 0.01}, 19.99, 0.075),
        ({"$schema": DRAFT_4, "type": "integer"}, 1, 1.0),
        ({"$schema": DRAFT_7, "format": "email", "contentEncoding": "base64", "type": "string"}, "x!", 1),
        ({"$schema": DRAFT_7, "items": [{"type": "string"}], "dependencies": {"a": ["b"]}}, ["a", 1], {"a": 1}),
        ({"$schema": DRAFT_4, "items": {"$ref": "b"}, "definitions": {"b": {"id": "b", "minimum": 3}}}, [3], [2]),
        ({"$schema": "urn:mine", "dependencies": {"a": ["b"]}, "type": "object"}, {"a": 1}, 1),
        ({"$id": "my task", "$ref": "#/$defs/Page[é]", "$defs": {"Page[é]": {"type": "string"}}}, "a", 1),
        ({"type": "array", "items": {"$ref": "#"}, "$defs": {"unused": {"$ref": "#/$defs/unused"}}}, [[[]]], [[1]]),
        ({"properties": {"pattern": {"const": {"pattern": "$"}}}}, {"pattern": {"pattern": "$"}}, {"pattern": 1}),
    ],
)
def test_numbers_drafts_and_references_get_the_right_verdict(schema, good, bad):
    assert (fits(schema, good), fits(schema, bad)) == (True, False)


async def test_a_policy_is_read_as_2020_12_whichever_draft_it_names(store):
    await store.set_policy("task", schema={"$schema": DRAFT_4, "additionalProperties": {"type": "integer"}})
    await store.observe("task/1", {"n": 1.0})
    with pytest.raises(Invalid, match=re.escape('fields.n breaks the rule {"type":"integer"}')):
        await store.observe("task/1", {"n": 1.5})


@pytest.mark.parametrize("pattern", [r"^(\w+\s?)*$", r"^(\w+\s?)*\1$"])
async def test_nested_repetition_is_refused_without_a_hang_and_no_value_is_quoted(store, pattern):
    await store.set_policy("task", schema={"properties": {"title": {"pattern": pattern}}})
    for title in ("Reimbursement request overdue!", "Reimbursement request overdue " * 20 + "!"):
        with pytest.raises(Invalid, match=r'fields\.title breaks the rule \{"pattern":"\^\(\\\\w\+') as refused:
            await store.observe("task/1", {"title": title})
        assert "Reimbursement" not in str(refused.value)


NESTED = {
    "type": "array",
    "anyOf": [{"items": {"$ref": "#/$defs/value"}, bound: 1} for bound in ("minItems", "maxItems")],
}


@pytest.mark.parametrize(
    ("rule", "good", "bad", "slow"),
    [
        ({"pattern": r"(?=.*\d)(?=.*[A-Z]).{8,}"}, "Password1", "password", "a" * 200_000),
        (
            NESTED,
            json.loads("[" * 8 + "]" * 8),
            json.loads("[" * 6 + "1" + "]" * 6),
            json.loads("[" * 40 + "1" + "]" * 40),
        ),
    ],
    ids=["look-ahead", "recursion"],
)
async def test_a_check_that_would_take_minutes_is_cut_short_and_later_ones_are_right(local, rule, good, bad, slow):
    await local.set_policy("task", schema={"properties": {"a": {"$ref": "#/$defs/value"}}, "$defs": {"value": rule}})
    with pytest.raises(Invalid, match="Checking task/1 against the schema of its type takes over"):
        await local.observe("task/1", {"a": slow})
    with pytest.raises(Invalid, match=r"fields\.a.* breaks the rule") as refused:
        await local.observe("task/1", {"a": bad})
    assert refused.value.details == {"entity": "task/1"}
    assert (await local.observe("task/1", {"a": good})).version == 1


async def test_a_principal_cannot_keep_other_writers_waiting_with_slow_checks(server, monkeypatch):
    monkeypatch.setattr(schema_checks, "_paid_off_at", {})
    monkeypatch.setattr(schema_checks, "_SHARE", 0.001)  # so that a slow machine pays off nothing meanwhile
    await server.store.set_policy("task", schema={"properties": {"a": {"pattern": r"(?=.*\d).{8,}"}}})
    async with httpx.AsyncClient(base_url=server.url, verify=False, timeout=60) as http:

        async def status(principal, text):
            write = {"entity": "task/1", "fields": {"a": text}}
            headers = {"Authorization": f"Bearer {principal.token}"}
            return (await http.post("/v1/observations", json=write, headers=headers)).status_code

        slow, other = [await server.store.create_principal(id, write=["task"]) for id in ("slow", "other")]
        assert [await status(slow, "a" * 200_000) for _ in range(5)] == [422, 422, 422, 429, 429]
        assert await status(other, "password1") == 201


async def test_a_helper_that_has_ended_is_replaced(local):
    await local.set_policy("task", schema={"properties": {"a": {"pattern": "^(?!x)"}}})
    await local.observe("task/1", {"a": "a"})
    os.killpg(schema_checks._helper._process.pid, signal.SIGKILL)
    with pytest.raises(Invalid, match="breaks the rule"):
        await local.observe("task/1", {"a": "x"})


def test_an_ordinary_schema_needs_no_helper():
    name = {"type": "string", "pattern": r"^(\w+\s?)*$"}
    schema = {"properties": {"owner": {"$ref": "#/$defs/person"}}, "$defs": {"person": {"properties": {"name": name}}}}
    assert not schemas.may_be_slow(schema, {"owner": {"name": "Ana"}}, 100)


async def test_nothing_is_fetched_from_a_server_or_a_file(store, tmp_path):
    (file := tmp_path / "s.json").write_text('{"a": {}}')
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        for uri in (f"http://127.0.0.1:{server.getsockname()[1]}/s.json", file.as_uri()):
            assert fits({"$schema": uri}, 1)
            for schema in ({"$ref": uri}, {"not": {"$dynamicRef": f"{uri}#/a"}}, {"$id": f"{uri}2", "$ref": "s.json"}):
                with pytest.raises(Invalid, match="Nothing is fetched"):
                    await store.set_policy("task", schema=schema)
                with pytest.raises(BrokenSchema, match="not part of the schema"):
                    problems(schema, 1)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_references_too_deep_for_the_stack_are_refused():
    with pytest.raises(BrokenSchema, match="too deep"):
        problems(chain(2000, {}), {"a": 1})
    value = []
    for _ in range(200):
        value = [value]
    assert fits({"items": {"$ref": "#"}}, value)
    assert "too deeply" in problems(chain(150, {"items": {"$ref": "#"}}), value)[0].cause


def test_a_stored_schema_that_cannot_be_compiled_refuses_writes_with_a_remedy():
    with pytest.raises(Invalid, match=r"task/1: .*properties\.a\.pattern.*Set the type's policy again"):
        schemas.check_fields("task/1", {"properties": {"a": {"pattern": r"(?a)\w"}}}, {})


def test_a_few_problems_are_listed_however_many_there_are():
    schema = {"items": {"type": "string"}}
    assert [each.place for each in problems(schema, [1] * 20)] == [f"$[{n}]" for n in range(10)]
    assert [each.place for each in problems(schema, [1] * 200_000)] == ["$[0]"]
