"""schemathesis sends what the OpenAPI document allows, and what it forbids, to every operation of a real server."""

import asyncio
import os
import socket
from collections import defaultdict

import pytest
import requests
import schemathesis
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st
from schemathesis.specs.openapi.checks import content_type_conformance, response_schema_conformance

from tests.support.receivers import Receiver

EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", 12))
SEED = int(os.environ.get("FUZZ_SEED", 1))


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


def fuzz(server, harmless, known):
    """The statuses that each operation gave."""
    statuses = defaultdict(set)
    with requests.Session() as session:
        schema = schemathesis.openapi.from_dict(session.get(f"{server.url}/openapi.json").json())
        operations = [each.ok() for each in schema.get_all_operations()]
        for operation in sorted(operations, key=lambda each: each.method.upper() == "DELETE"):
            valid, invalid = (operation.as_strategy(generation_mode=mode) for mode in schemathesis.GenerationMode)
            takes_input = operation.body or operation.query

            @seed(SEED)
            @settings(
                max_examples=EXAMPLES,
                database=None,
                deadline=None,
                phases=[Phase.generate],
                suppress_health_check=list(HealthCheck),
            )
            @given(valid | invalid if takes_input else valid, st.booleans())
            def probe(case, as_generated):
                if not as_generated:
                    ground(case, known)
                pin(case, harmless)
                request = case.as_transport_kwargs(base_url=server.url)
                request["headers"].update(server.headers)
                assert request["url"].startswith(f"{server.url}/")
                with session.request(**request, stream=True, allow_redirects=False, timeout=60) as response:
                    statuses[case.operation.label].add(response.status_code)
                    assert response.status_code < 500, response.text
                    if "event-stream" not in response.headers.get("content-type", ""):  # which never ends
                        case.validate_response(response, checks=[content_type_conformance, response_schema_conformance])

            probe()
    assert len(statuses) == len(operations)
    return statuses


async def test_no_generated_request_gets_a_500_or_an_undocumented_reply(other_hosts, server, tmp_path):
    async with Receiver() as receiver:
        await server.store.observe("task/1", {"title": "a"})
        subscription = await receiver.subscribe(server.store)
        harmless = {"url": receiver.url, "model": str(tmp_path / "no-model")}
        known = {"entity": "task/1", "type": "task", "id": subscription.id}

        statuses = await asyncio.to_thread(fuzz, server, harmless, known)

    assert other_hosts == []
    assert not any(401 in each for each in statuses.values())
    assert {201, 422} <= set.union(*statuses.values())
    assert sum(min(each) < 300 for each in statuses.values()) > len(statuses) * 2 / 3, statuses
    assert (await server.store.verify()).ok
