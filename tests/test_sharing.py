"""A guest, two agents and an outsider share one server. Each is a real process or a real client."""

import asyncio
import json
import re
import shutil

import httpx
import pytest

from substrate import connect
from substrate.http.routes import ROUTES
from substrate.mcp.tools import TOOLS
from tests.mcp_server.kit import over_http, over_stdio, use
from tests.support.receivers import Receiver
from tests.support.waiting import until

pytestmark = pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")

THREAD = "thread/walrus"
SECRETS = re.compile("walrus|helper|fixer|Gwendolyn", re.IGNORECASE)  # in every name and text of the discussion
OWN = ("bug/acme/1", "thread/acme/1")


async def test_a_guests_bug_is_discussed_by_two_agents_and_an_outsider_learns_nothing(processes, database):
    server = await processes.serve(database, "--allow-webhooks-to", "127.0.0.1")

    async def operator(*words):
        done = await processes.run(*words, "--store", server.url, "--token", server.token, "--json")
        assert done.code == 0, done.stderr
        return done.json()

    def grants(*patterns):
        return [word for pattern in patterns for word in ("--read", pattern, "--write", pattern)]

    _, helper, _, acme = await asyncio.gather(
        operator("policies", "set", "bug", "--guests", "own", "--guest-field", "title"),
        operator("principals", "add", "helper", *grants("bug", "thread")),
        operator("principals", "add", "fixer", *grants("bug", "thread"), "--new-key", "fixer.key"),
        operator("principals", "add", "acme", *grants("bug/acme/*", "thread/acme/*")),
    )
    async with connect(server.url, token=acme["token"]) as outsider, Receiver() as hook:
        await hook.subscribe(outsider, after=0)
        await outsider.observe(OWN[0], {"title": "Slow page"})
        tail = processes.start("tail", "--after", 0, "--store", server.url, "--token", acme["token"])

        bug = await discuss(processes, server, helper["token"])

        await outsider.observe(OWN[1], {"participants": ["acme"]})  # last, so whatever would leak has come before it
        await until(lambda: OWN[1] in tail.stdout and len(hook.events) >= 2)
        for events in (hook.events, map(json.loads, tail.stdout.splitlines())):
            assert tuple(event["subject"] for event in events) == OWN
        subscription = (await outsider.subscriptions()).items[0].id

    history = await operator("history", THREAD)
    assert [(one["writer"]["id"], one["writer"]["tier"]) for one in history] == [
        ("helper", "token"),
        ("fixer", "signed"),
    ]
    assert (await operator("verify"))["ok"]

    for hidden, absent in ((bug, "bug/" + "0" * 24), (THREAD, "thread/nobody")):
        told, control = [await ask_about(server, acme["token"], name, subscription) for name in (hidden, absent)]
        assert told == control  # not even that it exists
        assert [reply for reply in told if SECRETS.search(reply) or bug in reply] == []
    # The same questions do find the discussion for someone who may read it.
    assert sum(bool(SECRETS.search(reply)) for reply in await ask_about(server, helper["token"], bug, "none")) > 10


async def discuss(processes, server, helper_token):
    async def curl(path, *words):
        done = await processes.spawn("curl", "-sS", "--noproxy", "*", "--fail", server.url + path, *words).wait()
        assert done.code == 0, done.stderr
        return done.json()

    signing = ("--store", server.url, "--key", "fixer.key")
    fixers_tail = processes.start("tail", "--after", 0, "--type", "thread", *signing)
    async with over_stdio("--store", server.url, env={"SUBSTRATE_TOKEN": helper_token}) as helper:
        start = (await use(helper, "wait_for_changes", after=0, seconds=0))["next"]
        woken = asyncio.create_task(use(helper, "wait_for_changes", after=start, types=["bug"]))
        report = {"entity": "bug", "fields": {"title": "The walrus page is blank"}, "stated_name": "Gwendolyn"}
        filed = await curl("/v1/observations", "-d", json.dumps(report))
        bug = filed["entity"]
        assert [(e["entity"], e["writer"]["tier"]) for e in (await woken)["items"]] == [(bug, "guest")]

        question = f"Can you fix the walrus in {bug}?"
        asked = await use(helper, "post_message", thread=THREAD, text=question, participants=["helper", "fixer"])
        woken = asyncio.create_task(use(helper, "wait_for_changes", after=asked["position"], entity=THREAD))

        await until(lambda: asked["id"] in fixers_tail.stdout)
        (message,) = (await processes.run("history", THREAD, "--json", *signing)).json()
        assert message["body"] == {"text": question}
        assert not woken.done()
        await processes.run("observe", THREAD, "--body", "The walrus is back.", "--caused-by", message["id"], *signing)

        assert [event["writer"]["id"] for event in (await woken)["items"]] == ["fixer"]
        (answer,) = (await use(helper, "get_history", entity=THREAD, after=1))["items"]
        assert (answer["body"], answer["caused_by"]) == ("The walrus is back.", asked["id"])
        await use(helper, "observe", entity=bug, fields={"status": "fixed"})
        await use(helper, "link", entity=bug, relation="like_walrus", to=OWN[0])

    followed = await curl(f"/v1/entities/{bug}", "-H", f"Authorization: Bearer {filed['guest_token']}")
    assert followed["fields"]["status"] == "fixed"
    return bug


async def ask_about(server, token, entity, subscription):
    """Every route's and every tool's answers, with the name that was asked for taken out of them."""
    type, _, id = entity.partition("/")
    queries = [{}, {"entity": entity}, {"type": type}, {"type": type, "prefix": id}, {"version": 1}, {"q": "walrus"}]
    queries += [{"where": '{"status": "fixed"}'}, {"type": "_principal"}, {"after": 0}]
    writes = [
        *({"entity": entity, "op": op} for op in ("observe", "delete", "restore", "erase")),
        {"entity": entity, "expect": {"version": 0}},
        {"entity": entity, "expect": {"fields": {"status": "fixed"}}},
        {"entity": f"{type}/acme/copy", "op": "fork", "from": {"entity": entity}},
        {"entity": OWN[0], "op": "link", "link": {"relation": "sees", "to": entity}},
    ]
    replies = []
    async with httpx.AsyncClient(
        base_url=server.url, headers={"Authorization": f"Bearer {token}"}, verify=False
    ) as http:
        for route in ROUTES:
            if route.media_type == "text/event-stream" or route.method == "DELETE" or route.path == "/openapi.json":
                continue  # `tail` has read the stream
            names = [subscription] if "/subscriptions/" in route.path else [entity, OWN[0]]
            for path in dict.fromkeys(re.sub(r"\{.*?\}", name, route.path) for name in names):
                if route.method == "GET":
                    replies += [(await http.get(path, params=query)).text for query in queries]
                elif "token" not in path:  # a new token differs each time
                    for body in writes if path == "/v1/observations" else [{}]:
                        replies.append((await http.request(route.method, path, json=body)).text)
    async with over_http(server, token) as client:
        given = {"entity": entity, "thread": entity, "to": entity, "relation": "r", "query": "walrus", "text": "Hello"}
        for name, tool in TOOLS.items():
            arguments = {key: value for key, value in given.items() if key in tool.model_fields}
            arguments |= {"wait_for_changes": {"after": 0, "seconds": 0}, "observe": {"note": "Hello"}}.get(name, {})
            replies.append((await client.call_tool(name, arguments)).content[0].text)
    return [reply.replace(id, "ASKED") if entity in reply else reply for reply in replies]
