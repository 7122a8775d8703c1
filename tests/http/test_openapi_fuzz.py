"""schemathesis sends what the OpenAPI document allows, and what it forbids, to every operation of a real server.

Generating a request costs more than answering it, so each one is sent as a guest, a narrow principal and the operator.
"""

import asyncio
import os
import socket
from collections import defaultdict
from copy import deepcopy
from typing import NamedTuple

import pytest
import requests
import schemathesis
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st
from schemathesis.specs.openapi.checks import content_type_conformance, response_schema_conformance

from substrate import connect
from substrate.access.options import Access
from tests.support.receivers import Receiver
from tests.support.serving import serving

EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", 10))
SEED = int(os.environ.get("FUZZ_SEED", 1))
SECRET = "for-the-operator-alone"


class Caller(NamedTuple):
    headers: dict
    known: dict  # names of things that it may use


@pytest.fixture
def other_hosts(monkeypatch):
    """The server runs in this process, where any host but loopback is refused before it is looked up or called."""
    asked, look_up, connect = [], socket.getaddrinfo, socket.socket.connect

    def only_loopback(host):
        if host not in ("127.0.0.1", b"127.0.0.1"):
            asked.append(host)
            raise OSError("Only loopback is allowed in this test.")

    monkeypatch.setattr(socket, "getaddrinfo", lambda host, *a, **k: only_loopback(host) or look_up(host, *a, **k))
    monkeypatch.setattr(socket.socket, "connect", lambda self, to: only_loopback(to[0]) or connect(self, to))
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    return asked


def pin(case, harmless):
    """Generated text never becomes an address or a model's name, and no request waits."""
    for name, value in harmless.items():
        if isinstance(case.body, dict) and isinstance(case.body.get(name), str):
            case.body[name] = value
    if "wait" in (case.query or {}):
        case.query["wait"] = 0


def ground(case, known):
    """Random names rarely exist, so name things that do."""
    for part in (case.path_parameters, case.query, *(case.body if isinstance(case.body, list) else [case.body])):
        if isinstance(part, dict):
            part.update({name: value for name, value in known.items() if isinstance(part.get(name), str)})


def aimed(case, known, harmless):
    """A copy of the case, for one caller."""
    body = deepcopy(case.body) if isinstance(case.body, dict | list) else case.body  # "no body" is a sentinel
    parts = {name: deepcopy(getattr(case, name)) for name in ("path_parameters", "query", "headers")}
    case = case.operation.Case(**parts, body=body, media_type=case.media_type)
    ground(case, known)
    pin(case, harmless)
    return case


def fuzz(server, harmless, callers):
    """For each caller, the statuses that each operation gave."""
    statuses = {name: defaultdict(set) for name in callers}
    with requests.Session() as session:

        def send(case, name):
            request = case.as_transport_kwargs(base_url=server.url)
            request["headers"] = {key: value for key, value in request["headers"].items() if key != "Authorization"}
            request["headers"].update(callers[name].headers)
            assert request["url"].startswith(f"{server.url}/")
            with session.request(**request, stream=True, allow_redirects=False, timeout=60) as response:
                statuses[name][case.operation.label].add(response.status_code)
                assert response.status_code < 500, (name, response.text)
                if "event-stream" not in response.headers.get("content-type", ""):  # which never ends
                    case.validate_response(response, checks=[content_type_conformance, response_schema_conformance])
                    assert name == "operator" or SECRET not in response.text, name

        schema = schemathesis.openapi.from_dict(session.get(f"{server.url}/openapi.json").json())
        operations = [each.ok() for each in schema.get_all_operations()]
        # Last come those that take away what others use, or that may open the operator's type to guests.
        for operation in sorted(operations, key=lambda each: each.label.startswith(("DELETE", "PUT /v1/policies"))):
            valid, invalid = (operation.as_strategy(generation_mode=mode) for mode in schemathesis.GenerationMode)
            takes_input = operation.body or operation.query

            @seed(SEED)
            @settings(
                max_examples=EXAMPLES * (5 if operation.label == "POST /v1/observations" else 1),  # few are valid
                database=None,
                deadline=None,
                phases=[Phase.generate],
                suppress_health_check=list(HealthCheck),
            )
            @given(valid | invalid if takes_input else valid, st.sampled_from(["own", "generated", "operator's"]))
            def probe(case, names):
                for name, caller in callers.items():
                    known = {"own": caller.known, "generated": {}, "operator's": callers["operator"].known}[names]
                    send(aimed(case, known, harmless), name)

            probe()
    assert all(len(each) == len(operations) for each in statuses.values())
    return statuses


@pytest.fixture
async def server(database):
    """No guest is told to wait, and a principal may subscribe the test's own receiver."""
    async with serving(database, access=Access.of(10**6, 10**6, ["127.0.0.1"], [], [], None)) as running:
        yield running


async def cast(server, receiver):
    store = server.store
    await store.set_policy("remark", guests="open")
    for entity, title in {"task/1": SECRET, "ticket/other/1": SECRET, "ticket/acme/1": "a", "remark/1": "a"}.items():
        await store.observe(entity, {"title": title})
    token = (await store.create_principal("acme", read=["ticket/acme/*"], write=["ticket/acme/*"])).token
    async with connect(server.url, token=token) as narrow:
        theirs, operators = await receiver.subscribe(narrow), await receiver.subscribe(store)
    bearer = {"Authorization": f"Bearer {token}"}
    return {
        "guest": Caller({}, {"entity": "remark/1", "type": "remark"}),
        "principal": Caller(bearer, {"entity": "ticket/acme/1", "type": "ticket", "id": theirs.id}),
        "operator": Caller(server.headers, {"entity": "task/1", "type": "task", "id": operators.id}),
    }


async def test_no_generated_request_gets_a_500_or_an_undocumented_reply(other_hosts, server, tmp_path):
    async with Receiver() as receiver:
        harmless = {"url": receiver.url, "model": str(tmp_path / "no-model")}

        statuses = await asyncio.to_thread(fuzz, server, harmless, await cast(server, receiver))

    assert other_hosts == []
    # Each caller was let in and turned away as itself, so the requests reached the code behind the door.
    for name, refusals, share in [("guest", {401}, 1 / 4), ("principal", {403}, 1 / 2), ("operator", set(), 2 / 3)]:
        given = statuses[name]
        assert {201, 422, *refusals} <= set.union(*given.values()), name
        assert sum(min(each) < 300 for each in given.values()) > len(given) * share, (name, given)
    assert not any(401 in each for name in ("principal", "operator") for each in statuses[name].values())
    assert (await server.store.verify()).ok
