"""Principals' webhooks. Names resolve through a table, and the only connections are to the test's own receiver."""

import asyncio
import ipaddress
from datetime import UTC, datetime, timedelta

import pytest

from substrate import Forbidden
from substrate.access import callers
from substrate.access.addresses import AddressGuard
from substrate.access.options import Access
from tests.access.cast import cast_for
from tests.support.receivers import Receiver
from tests.support.waiting import until


def guard(answers, *allowed):
    async def resolver(host):
        return answers

    return AddressGuard(tuple(map(ipaddress.ip_network, allowed)), resolver)


def allowing_loopback(answers=("127.0.0.1",)):
    return Access(addresses=guard(answers, "127.0.0.1"))


@pytest.mark.parametrize(
    "answers",
    [
        *(
            "",
            "127.0.0.1",
            "0.0.0.0",
            "10.0.0.1",
            "169.254.1.1",
            "100.64.0.1",
            "224.0.0.1",
            "::1",
            "fd00::1",
            "fec0::1",
        ),
        "::ffff:10.0.0.1",
        "64:ff9b::a00:1",
        "2002:a00:1::",
        "::a00:1",
        "11.0.0.1 10.0.0.1",
    ],
)
async def test_an_address_that_is_not_public_is_refused(answers):
    with pytest.raises(Forbidden):
        await guard(answers.split()).pin("hook.test")


async def test_a_public_or_allowed_address_is_pinned():
    assert await guard(["2a00::1", "11.0.0.1"]).pin("hook.test") == "11.0.0.1"
    assert await guard(["10.0.0.1"], "10.0.0.0/8").pin("hook.test") == "10.0.0.1"


async def test_by_default_only_the_operator_subscribes_loopback(cast):
    ana = await cast.principal("ana", read=["*"])
    async with Receiver() as receiver:
        with pytest.raises(Forbidden, match="--allow-webhooks-to"):
            await receiver.subscribe(ana)
        await receiver.subscribe(await cast.holding(cast.server.token))


async def test_each_delivery_goes_to_the_address_that_was_just_checked(database):
    answers = ["127.0.0.1"]
    async with Receiver() as receiver, cast_for(database, allowing_loopback(answers)) as cast:
        ana = await cast.principal("ana", read=["task"])
        subscription = await ana.subscribe(f"http://hook.test:{receiver.port}/")
        await cast.operator.observe("task/1")
        await until(lambda: receiver.requests)
        assert receiver.requests[0].headers["host"] == f"hook.test:{receiver.port}"
        answers.append("127.0.0.2")
        await cast.operator.observe("task/1")

        async def failed():
            return [each.error for each in (await ana.deliveries(subscription.id)).items if not each.ok]

        assert "private address" in (await until(failed))[0]
        assert len(receiver.requests) == 1


async def test_deliveries_and_lag_hold_what_the_owner_may_read_at_that_moment(database):
    go_on = asyncio.Event()

    async def slowly(request):
        await go_on.wait()
        return 204

    async with Receiver(slowly) as receiver, cast_for(database, allowing_loopback()) as cast:
        ana = await cast.principal("ana", read=["thread", "task/a/*"])
        thread = {"entity": "thread/1", "fields": {"participants": ["ana"]}}
        writes = [{"entity": "task/a/1"}, {"entity": "task/b/1"}, thread, {"entity": "task/a/2"}]
        first, _, _, last = await cast.operator.write_all(writes)
        assert (await receiver.subscribe(ana, after=0)).lag == 3
        await receiver.saw(first.position)
        await cast.operator.observe("thread/1", {"participants": []})
        go_on.set()
        assert await receiver.saw(last.position) == [first.position, last.position]
        assert receiver.events[1]["previousposition"] == str(first.position)


@pytest.mark.parametrize("ending", ["revoked", "expired"])
async def test_a_subscription_ends_with_its_owner(database, monkeypatch, ending):
    async with Receiver() as receiver, cast_for(database, allowing_loopback()) as cast:
        ana = await cast.principal("ana", read=["task"], expires_at=datetime.now(UTC) + timedelta(hours=1))
        await receiver.subscribe(ana)
        await receiver.saw((await cast.operator.observe("task/1")).position)
        if ending == "revoked":
            await cast.operator.revoke_principal("ana")
        else:
            monkeypatch.setattr(callers, "now_ms", lambda: 2**50)
        await cast.operator.observe("task/2")
        await until(lambda: cast.operator.engine.read(lambda sql: not sql.all("SELECT id FROM subscriptions")))
        assert len(receiver.requests) == 1
