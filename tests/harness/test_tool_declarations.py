"""A mistake is refused where it is declared. What a wrapper hides from that never counts as done, or as a yes."""

import functools
import itertools

import pytest

from harness import Agent, tool
from harness.testing import call
from substrate import Invalid
from tests.harness.kit import payer, results
from tests.harness.support import scripted


def plain():
    yield False


async def awaited():
    yield False


class Yielding:
    def __call__(self):
        yield False


@pytest.mark.parametrize("generator", [plain, awaited, functools.partial(awaited), Yielding()])
def test_a_generator_is_refused_as_a_tool_and_as_an_option(generator):
    with pytest.raises(Invalid, match="send is a generator"):
        tool(name="send")(generator)
    for option in ("allow", "approval", "reconcile", "unique"):
        with pytest.raises(Invalid, match=f"{option} of the tool pay is a generator"):
            payer([], **{option: generator})


async def test_what_a_wrapper_returns_unstarted_is_run_in_full(local):
    async def later():
        return "sent"

    async def forgetful():
        return later()

    hidden = {
        "a": lambda: plain(),
        "b": lambda: awaited(),
        "c": forgetful,
        "d": lambda: (n for n in itertools.count()),
    }
    tools = [tool(name=name)(function) for name, function in hidden.items()]
    await scripted(local, tools, *map(call, hidden), "Done.").start("clerk", "Go.", id="r")

    endless = "ValueError: The tool was stopped after it had yielded 10,000 items."
    assert await results(local) == [("[false]", False), ("[false]", False), ("sent", False), (endless, True)]


@pytest.mark.parametrize("option", ["allow", "approval"])
async def test_a_generator_from_a_check_lets_nothing_through(local, option):
    paid = []
    await scripted(local, [payer(paid, **{option: lambda: plain()})], call("pay"), "Done.").start("clerk", "Go", id="r")
    [(text, is_error)] = await results(local)
    assert (paid, is_error, "returned a generator" in text) == ([], True, True)


async def test_a_generator_from_reconcile_confirms_nothing(local):
    @tool(reconcile=lambda: awaited())
    def send():
        raise TimeoutError

    assert (await scripted(local, [send], call("send"), "Done.").start("clerk", "Go.")).status == "needs_review"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("prompt", each) for each in (plain, None, b"Hi.", ["Hi."])),
        *(("tools", each) for each in (None, payer([]), "pay")),
        *(("limits", each) for each in (None, {"turns": 3})),
        *(("price", each) for each in (3, {"inputs": 1})),
        *(("context_window", each) for each in ("200k", 100_000.5, float("inf"))),
    ],
)
def test_an_agent_refuses_a_value_of_the_wrong_type(name, value):
    with pytest.raises(Invalid, match=f"has {name}=.*Give"):
        Agent(name="a", model="m", **{name: value})


def test_tools_given_as_an_iterator_are_kept():
    pay = payer([])
    assert list(Agent(name="a", model="m", tools=iter([pay])).tools) == [pay]
