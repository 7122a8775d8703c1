import asyncio
import datetime
import sys
import threading
from typing import Annotated

import pytest
from pydantic import BaseModel, Field

from harness import Agent, Limits, Runs, ToolContext, tool
from harness.testing import call, reply
from harness.text import MAX_RESULT_CHARACTERS
from substrate import Invalid
from tests.harness.support import agent, bodies, scripted


class Address(BaseModel):
    city: str


async def test_only_arguments_that_fit_the_signature_reach_a_tool(local):
    seen = []

    @tool
    def ship(ctx: ToolContext, to: Address, schema: Annotated[int, Field(gt=0)] = 1, on: datetime.date | None = None):
        """Ship it."""
        seen.append((ctx.run_id, ctx.context["customer"], to, schema, on))

    to = {"city": "Oslo"}
    bad = [{}, {"to": "Oslo"}, {"to": to, "schema": 0}, {"to": to, "schema": True}, {"to": to, "ctx": {}}]
    calls = [*(call("ship", **each) for each in bad), call("rob"), call("ship", to=to, on="2027-01-02")]
    await scripted(local, [ship], reply(*calls), "Done.").start("clerk", "Go.", id="r", context={"customer": "acme"})

    assert seen == [("r", "acme", Address(city="Oslo"), 1, datetime.date(2027, 1, 2))]
    assert sum(body["content"].startswith("Not run") for body in await bodies(local, "tool_result")) == 6
    assert list(ship.input_schema["properties"]) == ["to", "schema", "on"]
    assert (ship.description, ship.input_schema["required"]) == ("Ship it.", ["to"])


async def test_whatever_a_tool_returns_or_raises_the_run_goes_on(local, serve):
    class Unprintable:
        def __repr__(self):
            raise RuntimeError

    circle = []
    circle.append(circle)
    values = [float("nan"), b"\xff\x00", "\ud800", {"a": "\ud800"}, circle, Unprintable(), "x" * 50_000_000, None, ""]

    @tool
    def give(index: int):
        return values[index]

    @tool
    def leave():
        sys.exit(2)

    @tool(effect="read")
    async def cancelled():
        raise asyncio.CancelledError

    serve(reply(*[call("give", index=n) for n in range(len(values))], call("leave"), call("cancelled")), "Done.")
    run = await Runs(local, [agent(give, leave, cancelled)]).start("clerk", "Go.", id="r")

    results = await bodies(local, "tool_result")
    assert run.status == "succeeded" and len(results) == len(values) + 2
    assert all(0 < len(body["content"]) < MAX_RESULT_CHARACTERS + 100 for body in results)
    assert {body["content"] for body in results if body.get("is_error")} == {"SystemExit: 2", "CancelledError"}


@pytest.mark.parametrize(
    ("effect", "attempts", "status"),
    [("read", 1, "succeeded"), ("idempotent", 3, "needs_review"), ("at_most_once", 1, "needs_review")],
)
async def test_a_timeout_is_handled_by_the_effect_class(local, effect, attempts, status):
    release = threading.Event()

    @tool(effect=effect, timeout_seconds=0.02)
    def hang():
        release.wait(60)

    run = await scripted(local, [hang], call("hang"), "Done.").start("clerk", "Go.", id="r")
    release.set()

    assert (run.status, len(await bodies(local, "tool_timeout"))) == (status, attempts)


def test_a_mistake_in_a_declaration_is_named():
    def spread(*words): ...

    def opaque(event: threading.Event): ...

    for mistake, cause in [
        (lambda: tool(effect="write"), "at_most_once"),
        (lambda: tool(spread), "passed by name"),
        (lambda: tool(opaque), "JSON cannot carry"),
        (lambda: Limits(turns=0), "turns"),
        (lambda: Limits(active_seconds=float("inf")), "active_seconds"),
        (lambda: Agent(name="a", model="m", tools=[spread]), "@tool"),
    ]:
        with pytest.raises(Invalid, match=cause):
            mistake()
