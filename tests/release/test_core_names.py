"""The core of the contract, written out by hand, so that regenerating the listing cannot drop any of it."""

import inspect
import pkgutil
import re
from importlib import metadata
from typing import get_args

import pytest

from harness import tool
from harness.record.status import Status
from substrate import Event
from substrate.http import openapi
from substrate.http.routes import ROUTES
from tests.release import surface

NAMES = {
    "substrate": "connect connect_sync SubstrateError ExpectationFailed NotFound",
    "substrate:Store": "observe get follow",
    "substrate:SyncStore": "observe get follow",
    "harness": "Agent Limits Runs ToolContext tool Wait Contract",
    "harness:Runs": "start send approve reject stop fork wait",
    "consumers": "Consumer",
}
PARAMETERS = {
    "substrate:connect": "token",
    "substrate:Store.observe": "entity fields",
    "substrate:Store.follow": "after types",
    "harness:Agent": "name model prompt tools limits",
    "harness:Limits": "turns tokens active_seconds dollars",
    "harness:ToolContext": "context run_id idempotency_key store",
    "harness:Runs.start": "id context budget",
    "harness:Contract": "agent request approved_by attempts health artifacts steps",
    "harness:Step": "goal gate",
    "consumers:Consumer": "types",
    "consumers:Consumer.run": "listen",
}
COMMANDS = {
    "": "--store --token --writer",
    "serve": "--host --port --cors-origin --token",
    **dict.fromkeys(["observe", "get", "list", "history", "tail", "search", "verify"], "--json"),
    **dict.fromkeys(["import", "export", "subscriptions", "principals", "policies", "rebuild", "backup"], ""),
    **dict.fromkeys(["restore", "mcp", "forward", "triage", "mirror", "demo"], ""),
    **dict.fromkeys(["run send", "run list", "run stop", "run audit"], ""),
    "sync": "--peer --peer-token --types --once",
    "worker": "--concurrency --drain-seconds --agents --contracts",
    "run start": "--id --queue --agents --contract --json",
    "run resume": "--json",
    "run fork": "--turn --id --message --queue --json",
    "run rewind": "--turn",
    "run approve": "--step",
    "run reject": "--step",
    "run resolve": "--result --retry",
    "run review": "--continue --redirect --stop",
    "run show": "--json",
}
QUERIES = {
    "POST /v1/observations": "",
    "GET /v1/entities/{entity}": "version observation at",
    "GET /v1/entities": "type where order after limit",
    "GET /v1/history/{entity}": "after limit",
    "GET /v1/links/{entity}": "after limit",
    "GET /v1/timeline": "after limit",
    "GET /v1/search": "q after limit",
    "GET /v1/events": "after type entity limit",
    "GET /v1/events/stream": "after type entity",
    **dict.fromkeys(["GET /v1/cursors/{name}", "PUT /v1/cursors/{name}", "POST /v1/subscriptions"], ""),
    **dict.fromkeys(["GET /v1/subscriptions/{id}", "DELETE /v1/subscriptions/{id}"], ""),
    **dict.fromkeys(["GET /v1/subscriptions/{id}/deliveries", "POST /v1/subscriptions/{id}/seek"], ""),
    **dict.fromkeys(["POST /v1/principals", "DELETE /v1/principals/{id}", "PUT /v1/policies/{type}"], ""),
    **dict.fromkeys(["GET /v1/replication", "POST /v1/replication"], ""),
    **dict.fromkeys(["GET /healthz", "GET /openapi.json", "GET /metrics", "POST /mcp", "GET /"], ""),
}
MEMBERS = {
    "Write": "entity op kind fields unset body expect idempotency_key observed_at caused_by link from cascade",
    "Receipt": "id entity position version changed shadowed replayed guest_token",
    "Snapshot": "entity version fields provenance pinned conflicts deleted updated_at",
    "Observation": "id position version origin writer recorded_at observed_at fields body",
    "Event": "specversion id source type subject time data",
    "EventData": "position entity entity_type entity_id version op kind changed fields writer caused_by truncated",
    "NewSubscription": "url types entity after max_batch",
    "Subscription": "id secret lag failed",
    "NewPrincipal": "id read write admin sync public_key expires_at",
    "Principal": "token",
    "NewPolicy": "guests guest_fields schema",
}
OPS = "observe correct unpin link unlink delete restore fork erase"
CONFLICTS = "expectation_failed idempotency_conflict field_pinned entity_deleted cursor_ahead"
STATUSES = "queued running waiting needs_review succeeded failed stopped unscored"
EXTRAS = "postgres semantic langgraph claude-agent openai-agents"


def missing(wanted, found):
    return [word for word in wanted.split() if word not in found]


@pytest.fixture(scope="module")
def offered():
    """The flags of each command and the query keys of each route, as the code has them now."""
    lines = (line.partition(" : ") for line in surface.current())
    return {subject: re.findall(r"[\w-]+", rest) for subject, _, rest in lines}


def test_the_core_names_are_exported():
    for owner, names in NAMES.items():
        found = pkgutil.resolve_name(owner)
        assert missing(names, dir(found) if ":" in owner else found.__all__) == [], owner


def test_the_core_parameters_are_taken():
    for owner, names in PARAMETERS.items():
        assert missing(names, inspect.signature(pkgutil.resolve_name(owner)).parameters) == [], owner
    for effect in ("read", "idempotent", "at_most_once"):
        assert tool(effect=effect, approval=True, reconcile=lambda: None, name="t")(lambda: "").effect == effect


def test_the_core_commands_take_their_flags(offered):
    for command, flags in COMMANDS.items():
        assert missing(flags, offered[f"command substrate {command}".strip()]) == [], command


def test_the_core_routes_take_their_query_keys(offered):
    for route, keys in QUERIES.items():
        assert missing(keys, offered[f"route {route}"]) == [], route


def test_the_core_json_has_its_members():
    schemas = openapi.document(ROUTES)["components"]["schemas"]
    for shape, members in MEMBERS.items():
        assert missing(members, schemas[shape]["properties"]) == [], shape
    assert missing(OPS, schemas["Write"]["properties"]["op"]["enum"]) == []
    assert missing("closed read submit own open", schemas["NewPolicy"]["properties"]["guests"]["enum"]) == []
    assert missing("local signed token guest", schemas["Writer"]["properties"]["tier"]["enum"]) == []
    assert missing("position entity changed fields", dir(Event)) == []


def test_the_core_codes_statuses_and_extras_exist(offered):
    assert [offered[f"error {code}"] for code in CONFLICTS.split()] == [["409"]] * len(CONFLICTS.split())
    assert missing(STATUSES, get_args(Status)) == []
    assert missing(EXTRAS, metadata.metadata("agent-state-substrate").get_all("Provides-Extra")) == []
