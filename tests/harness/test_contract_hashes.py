"""A run finds its contract by hash, so every contract keeps the hash that format 1's release gave it."""

from enum import StrEnum
from pathlib import Path, PurePosixPath
from types import MappingProxyType

import pytest

from harness import Contract, Gate, Limits, Step

HEAD = 'agent = "clerk"\nrequest = "  Bau den Bericht für 東京.\\n"\napproved_by = "Zoë"\n'
STEP = '[[steps]]\ngoal = "Done."\n'
TRUE = STEP + 'gate = ["true"]\n'
EVERY_KEY = """
name = "all"
expected_effect = "A report."
evidence = "Its total."
attempts = 100
health = { file = "data/./in.csv" }
requires_env = ["API_KEY", "_x"]
artifacts = ['out\\report.html', "a//b/"]
unchanged = ["tests/**/*.py", "."]
limits = { turns = 30, tokens = 9, output_tokens = 1, active_seconds = 1.5, dollars = 2.0 }
stop_if = [["test", "-e", "STOP"], { entity = "flag/stop" }]
folder = "elsewhere"
wrapper = ["env", "", "{folder}"]
context = { one = 1, real = 1.0, huge = 1e300, most = 9007199254740991, deep = { list = [true, "", []] } }
budget = "budget/acme"
[[steps]]
goal = "First."
gate = ["a"]
before = "No."
after = "Yes."
attempts = 1
retry = false
capability = "data source"
"""
FILES = {
    "least": TRUE,
    "defaults given": "attempts = 3\nartifacts = []\nlimits = {}\nwrapper = []\n" + TRUE + "retry = true",
    "every key": EVERY_KEY + TRUE,
    "steps inline": 'steps = [{ goal = "Done.", gate = { command = ["true"], timeout_seconds = 600.0 } }]',
    "command": STEP + '[steps.gate]\ncommand = ["pytest", " "]\nretry_on = [255, 1, 1]\ntimeout_seconds = 0.5',
    "no retry codes": STEP + 'gate = { command = ["true"], retry_on = [] }',
    "file": STEP + f'gate = {{ file = "./a", contains = " Total ", sha256 = "{"Ab" * 32}" }}',
    "entity 1": STEP + 'gate = { entity = "invoice/{run_id}", fields = { n = 1 } }',
    "entity 1.0": STEP + 'gate = { entity = "invoice/{run_id}", fields = { n = 1.0 } }',
    "entity without fields": STEP + 'gate = { entity = "a/b/c", fields = {} }',
    "schema": STEP + "gate = { file = 'a', schema = { pattern = '^(?P<n>\\w+)\\Z', minimum = 1.0 } }",
    "schema file": STEP + 'gate = { schema = "s.json" }',
}
SCHEMA = '{"$schema": "http://json-schema.org/draft-07/schema#", "items": [{"$ref": "b.json"}], "default": null}'


class Name(StrEnum):
    CLERK = "clerk"


def agrees(scene):
    return True


def made(gate=("true",), **more):
    return Contract("clerk", "Go.", "ana", (Step("Done.", gate),), **more)


MADE = {
    "python": made,
    "function": lambda: made(agrees, health=lambda: True, stop_if=[Gate(function=agrees, timeout_seconds=1.0)]),
    "paths": lambda: made([Path("bin/x"), "y"], artifacts=(PurePosixPath("a/b"),), folder="x"),
    "limits object": lambda: made(limits=Limits(turns=5, dollars=None)),
    "loose context": lambda: made(context=MappingProxyType({"a": (1, 2.0), "b": {1: None}, "c": Name.CLERK})),
    "mappings": lambda: Contract(
        Name.CLERK, "Go.", "ana", [MappingProxyType({"goal": "A.", "gate": {"file": Path("a")}, "capability": "tool"})]
    ),
    "bound": lambda: made(context={"a": 1}).bind(folder="y", request="Again.", context={"b": -0.0}),
}


def contract_of(case, folder):
    if case in MADE:
        return MADE[case]()
    (folder / "s.json").write_text(SCHEMA)
    (folder / "report.toml").write_text(HEAD + FILES[case], encoding="utf-8")
    return Contract.load(folder / "report.toml")


# The first digits of each hash, as commit 759ba36 computed it. The hash is that of `record()`, so this holds both.
RELEASED = {
    "least": "73d6b79059fb3472a05a5be9",
    "defaults given": "73d6b79059fb3472a05a5be9",
    "every key": "3b17ea2c2cdabae5f09fbb37",
    "steps inline": "73d6b79059fb3472a05a5be9",
    "command": "71410c905fe74fdd6bc37f59",
    "no retry codes": "8fe12f1a7e830461f5f8fdfd",
    "file": "a1d117d3ca7ac91a0982874a",
    "entity 1": "638dbd3d1f472cfe90839663",
    "entity 1.0": "3a24f68991279b375fd02401",
    "entity without fields": "93b439e692fea59d072c6e9b",
    "schema": "ea0dc7a2308efcdb2e87c739",
    "schema file": "74ddeb7ee60ea83c53fddef0",
    "python": "efefdc1fa10c0e8e00573481",
    "function": "546e7b15544fbff6d38be092",
    "paths": "4c8ffff61154e7f728675e27",
    "limits object": "b1338de67d9979e427d0337c",
    "loose context": "0558c6f659b80b0daee7a373",
    "mappings": "2dc58e9c2c0d5f9a1ccaabc5",
    "bound": "85fcadfa93c878ea5416d922",
}


@pytest.mark.parametrize("case", [*FILES, *MADE])
def test_a_contract_keeps_its_released_hash(case, tmp_path):
    assert contract_of(case, tmp_path).hash[:24] == RELEASED[case]
