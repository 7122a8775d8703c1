"""Any valid schema can be offered to the model, and what fits the offer reaches the tool."""

import dataclasses
import datetime
import decimal
import enum
import json
import math
import re
import uuid
from typing import Annotated, Literal

import jsonschema_rs
import pytest
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, WrapValidator, model_validator

from harness import Runs, tool
from harness.agents.schemas import mended, offered
from harness.record.kinds.conversation import Started
from harness.record.setup import Setup
from harness.testing import call
from harness.toolkit.mcp import validator
from substrate.json_schema.references import parts
from tests.harness.support import agent

TEXT, NUMBER = {"type": "string"}, {"type": "integer"}
DRAFT_4, DRAFT_7 = ({"$schema": f"http://json-schema.org/draft-0{n}/schema#"} for n in (4, 7))


def record(*required, **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


BY_ID = record("by", "id", by={"const": "id"}, id=NUMBER)
BY_NAME = record("by", "name", by={"const": "name"}, name=TEXT)
ODD = record("$top", **{"$top": NUMBER})
# A schema, what the model sends, what the tool then gets if that differs, and an input that the original refuses.
CASES = {
    "oneOf": ({"type": "object", "oneOf": [BY_ID, BY_NAME]}, {"by": "name", "name": "a"}, None, {"by": "id"}),
    "anyOf": (record(a=TEXT, b=TEXT) | {"anyOf": [{"required": ["a"]}, {"required": ["b"]}]}, {"b": ""}, None, {}),
    "one branch narrows": (
        record(a=TEXT) | {"anyOf": [record(a={"const": "x"}), record("b", b=TEXT)]},
        {"a": "y", "b": ""},
        None,
        {"a": "y"},
    ),
    "allOf": (
        {"allOf": [{"$ref": "#/definitions/a"}, record("n", n=NUMBER)], "definitions": {"a": BY_ID}},
        {"by": "id", "id": 1, "n": 2},
        None,
        {"n": 2},
    ),
    "a reference to alternatives": (
        {"$ref": "#/$defs/a", "$defs": {"a": {"oneOf": [BY_ID, BY_NAME]}}},
        {"by": "id", "id": 1},
        None,
        {"by": "id", "name": "a"},
    ),
    "a tree": (
        {"$ref": "#/$defs/n", "$defs": {"n": record(**{"sub nodes": {"items": {"$ref": "#/$defs/n"}}, "n": NUMBER})}},
        {"sub_nodes": [{"sub_nodes": [{"n": 1}]}]},
        {"sub nodes": [{"sub nodes": [{"n": 1}]}]},
        {"sub_nodes": [{"n": "1"}]},
    ),
    "references into what moves": (
        {"oneOf": [record("a", a=ODD), record("b", b={"$ref": "#/oneOf/0/properties/a"})]},
        {"b": {"top": 1}},
        {"b": {"$top": 1}},
        {"b": {}},
    ),
    "a free map keeps its keys": (
        record(**{"$top": NUMBER, "tags": {"type": "object"}}),
        {"top": 1, "tags": {"top": 2}},
        {"$top": 1, "tags": {"top": 2}},
        {"top": 1, "$top": 2},
    ),
    "draft 7": (
        DRAFT_7 | record(at={"$id": "#at", "items": [TEXT, ODD], "additionalItems": False}, to={"$ref": "#at"}),
        {"to": ["a", {"top": 1}]},
        {"to": ["a", {"$top": 1}]},
        {"at": ["a", {"top": 1}, 3]},
    ),
    "an older draft, unnamed": (record(at={"items": [TEXT, NUMBER]}), {"at": ["a", 1]}, None, {"at": [1, "a"]}),
    "draft 4, unnamed": (record("n", n={"maximum": 2, "exclusiveMaximum": True}), {"n": 1}, None, {"n": 2}),
    "draft 4": (
        DRAFT_4 | record("n", n={"minimum": 0, "exclusiveMinimum": True, "examples": "1", "deprecated": "soon"}),
        {"n": 1},
        None,
        {"n": 0},
    ),
}


def assert_acceptable(schema):
    assert schema["type"] == "object" and not schema.keys() & {"oneOf", "anyOf", "allOf", "$ref", "$schema"}
    jsonschema_rs.meta.validate(json.loads(json.dumps(schema, allow_nan=False)))
    for part, _, _ in parts(schema):
        assert all(re.fullmatch(r"[a-zA-Z0-9_.-]{1,64}", name) for name in part.get("properties", ()))
    assert offered(schema) == schema == mended(schema)


@pytest.mark.parametrize("name", CASES)
def test_a_schema_is_adapted_and_calls_are_checked_against_the_original(name):
    schema, sent, received, wrong = CASES[name]
    before, validate = json.dumps(schema), validator("t", schema)

    assert_acceptable(offer := offered(schema))
    assert jsonschema_rs.is_valid(offer, sent) and sent.keys() <= offer["properties"].keys()
    assert validate(sent) == (received or sent)
    with pytest.raises(ValueError):
        validate(wrong)
    assert json.dumps(schema) == before


def test_names_that_would_share_an_alias_stay_apart():
    names = ["a b", "a/b", "a_b", "", "名前", "住所", "x" * 70, "x" * 71, "end\n"]
    schema = record(*names, **{name: {"const": name} for name in names}) | {"additionalProperties": False}
    assert_acceptable(offer := offered(schema))
    sent = {alias: each["const"] for alias, each in offer["properties"].items()}
    assert validator("t", schema)(sent) == {name: name for name in names}


class Thing(BaseModel):
    kind: str = Field(alias="@type")


async def test_a_function_with_any_names_and_defaults_can_be_called(local, serve):
    seen = []

    @tool
    def order(café: Thing, most: float = math.inf, n: Annotated[int, Field(le=2**63 - 1)] = 0):
        seen.append((café.kind, most))

    serve(call("order", cafe={"type": "tea"}), "Done.")
    assert (await Runs(local, [agent(order)]).start("clerk", "Go.")).status == "succeeded"
    assert seen == [("tea", math.inf)]
    assert_acceptable(order.input_schema)


class Listening:
    """A model that keeps each request, and answers with the next block."""

    def __init__(self, *blocks):
        self.requests, self._blocks = [], iter(blocks)

    async def respond(self, request):
        self.requests.append(request)
        block = next(self._blocks)
        return {"content": [block], "stop_reason": "tool_use" if "input" in block else "end_turn", "usage": {}}


@pytest.mark.parametrize(
    ("schema", "sent", "refused"),
    [
        (ODD, {"top": 1}, True),
        ({"type": "object", "oneOf": [BY_ID, BY_NAME]}, {"by": "id", "id": 1}, True),
        (record(page=ODD), {"page": {"$top": 1}}, False),
        (DRAFT_7 | {"type": "object", "$ref": "#/definitions/a", "definitions": {"a": record(n=TEXT)}}, {}, False),
    ],
)
async def test_a_released_run_sends_its_recorded_schema_unless_that_is_bound_to_be_refused(
    local, schema, sent, refused
):
    seen = []
    changes = {"validate": validator("t", schema), "function": lambda **given: seen.append(given)}
    clerk = agent(dataclasses.replace(tool(name="t")(lambda: None), input_schema=offered(schema), **changes))
    setup = Setup.of(clerk, "Go.", {}, None)
    setup.parameters["tools"][0]["input_schema"] = schema
    await local.write_all([Started.of(setup, (await local.info()).origin).write_to("run/r")])

    model = Listening({"type": "tool_use", "id": "1", "name": "t", "input": sent}, {"type": "text", "text": "Done."})
    assert (await Runs(local, [clerk], model=model).resume("r")).status == "succeeded"
    first, second = (json.dumps(each["tools"][0]["input_schema"]) for each in model.requests)
    assert first == second == json.dumps(offered(schema) if refused else schema)
    assert len(seen) == 1


class Colour(enum.Enum):
    RED = "red"


@dataclasses.dataclass
class Point:
    x: int


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"
    lives: int


class Dog(BaseModel):
    kind: Literal["dog"] = "dog"
    tricks: int


DAY = datetime.date(2026, 2, 3)
FITTING = [
    (datetime.date, "2026-02-03", DAY),
    (datetime.datetime, "2026-02-03T04:05:00Z", datetime.datetime(2026, 2, 3, 4, 5, tzinfo=datetime.UTC)),
    (datetime.timedelta, "P1D", datetime.timedelta(days=1)),
    (uuid.UUID, str(uuid.UUID(int=1)), uuid.UUID(int=1)),
    (decimal.Decimal, "1.10", decimal.Decimal("1.10")),
    (Colour, "red", Colour.RED),
    (tuple[int, datetime.date], [1, "2026-02-03"], (1, DAY)),
    (set[int], [1], {1}),
    (dict[int, bytes], {"1": "a"}, {1: b"a"}),
    (Point, {"x": 1}, Point(1)),
    (int, 2.0, 2),
    (int, 1e20, 10**20),
    (Annotated[Cat | Dog, Field(discriminator="kind")], {"tricks": 1}, Dog(tricks=1)),
    (Literal[1, 2], 2.0, 2),
]


def taking(kind):
    class Outer(BaseModel):
        model_config = ConfigDict(strict=True)
        value: kind

        @model_validator(mode="before")
        @classmethod
        def unchanged(cls, given):
            return given

    @tool
    def take(
        nested: Outer | None = None,
        before: Annotated[kind, BeforeValidator(lambda given: given)] = None,
        wrapped: Annotated[kind, WrapValidator(lambda given, check: check(given))] = None,
    ): ...

    return take


@pytest.mark.parametrize(("kind", "sent", "received"), FITTING)
def test_what_fits_the_advertised_schema_is_accepted(kind, sent, received):
    got = taking(kind).validate({"nested": {"value": sent}, "before": sent, "wrapped": sent})
    for value in (got["nested"].value, got["before"], got["wrapped"]):
        assert (value, type(value)) == (received, type(received))


@pytest.mark.parametrize(
    ("kind", "sent"),
    [(int, "2"), (int, True), (int, 2.5), (bool, 1), *((datetime.date, day) for day in (86400, "86400", "2026-02-30"))],
)
def test_what_does_not_fit_is_still_refused(kind, sent):
    with pytest.raises(ValueError, match=r"nested\.value"):
        taking(kind).validate({"nested": {"value": sent}})


def test_a_refusal_does_not_blame_a_good_argument():
    with pytest.raises(ValueError, match=r"^other: Extra[^;]*$"):
        taking(datetime.date).validate({"before": "2026-02-03", "other": 1})
