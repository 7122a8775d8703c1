from contextlib import aclosing

import pytest

from substrate import Invalid, RateLimited, Unauthorized, connect
from substrate.access import rates
from substrate.access.options import Access
from tests.access.cast import bearer, cast_for


@pytest.mark.parametrize(
    ("mode", "reads", "creates", "changes", "token"),
    [
        ("closed", 401, 401, 401, False),
        ("read", 200, 401, 401, False),
        ("submit", 401, 201, 401, False),
        ("own", 401, 201, 401, True),
        ("open", 200, 201, 201, False),
    ],
)
async def test_each_mode_opens_just_what_it_says(cast, mode, reads, creates, changes, token):
    await cast.operator.write_all([{"entity": "bug/1"}, {"entity": "task/1"}])
    await cast.operator.set_policy("bug", guests=mode)
    created = await cast.post({"entity": "Bug", "fields": {"a": 1}})
    assert (created.status_code, "guest_token" in created.json()) == (creates, token)
    assert (await cast.http.get("/v1/entities/bug/1")).status_code == reads
    assert (await cast.post({"entity": "bug/1"})).status_code == changes
    assert (await cast.post({"entity": "bug/1", "op": "delete"})).status_code in (401, 403)
    assert (await cast.post({"entity": "task"})).status_code == 401
    assert "task" not in (await cast.http.get("/v1/events")).text


async def test_a_guest_follows_up_on_its_own_entity_alone_until_the_type_closes(cast):
    await cast.operator.set_policy("bug", guests="own", guest_fields=["title"])
    anyone = await cast.holding()
    mine, other = [await anyone.observe("bug", {"title": "x"}, stated_name="operator") for _ in range(2)]
    guest = await cast.holding(mine.guest_token)
    await guest.observe(mine.entity, body="more")
    first, second = (await guest.history(mine.entity)).items
    assert (first.stated_name, first.writer.id, first.writer.tier, second.body) == (
        "operator",
        "guest",
        "guest",
        "more",
    )
    for write in ({"entity": other.entity}, {"entity": mine.entity, "unset": ["status"]}, {"entity": "bug"}):
        assert (await cast.post(write, mine.guest_token)).status_code == 403
    assert (await cast.http.get(f"/v1/entities/{other.entity}", headers=bearer(mine.guest_token))).status_code == 403
    await cast.operator.set_policy("bug")
    with pytest.raises(Unauthorized):
        await guest.get(mine.entity)


async def test_a_guests_key_replays_for_its_own_retry_alone(database):
    async with cast_for(database, Access(trusted_proxies=("127.0.0.1",))) as cast:
        await cast.operator.set_policy("bug", guests="own")

        async def submit(key, title="x", address="192.0.2.1"):
            write = {"entity": "bug", "fields": {"title": title}, "idempotency_key": key}
            return (await cast.post(write, headers={"X-Forwarded-For": address})).json()

        first, again = await submit("k" * 32), await submit("k" * 32)
        assert (again["entity"], again["replayed"]) == (first["entity"], True)
        assert (await (await cast.holding(again["guest_token"])).get(first["entity"])).version == 1
        others = [await submit("k" * 32, "y"), await submit("k" * 32, address="192.0.2.2")]
        others += [await submit("1"), await submit("1")]
        assert len({each["entity"] for each in (first, *others)}) == 5


@pytest.mark.parametrize(("proxies", "elsewhere"), [((), 429), (("127.0.0.1",), 201)])
async def test_guests_are_limited_by_an_address_that_only_a_trusted_proxy_can_state(database, proxies, elsewhere):
    async with cast_for(database, Access(guest_writes=1, trusted_proxies=proxies)) as cast:
        await cast.operator.set_policy("bug", guests="submit")
        replies = [
            await cast.post({"entity": "bug"}, headers={"X-Forwarded-For": address})
            for address in ("192.0.2.1", "192.0.2.9, 192.0.2.1", "192.0.2.2")
        ]
        assert [reply.status_code for reply in replies] == [201, 429, elsewhere]
        assert 0 < int(replies[1].headers["Retry-After"]) <= 60


def test_an_allowance_comes_back_and_memory_stays_bounded(monkeypatch):
    monkeypatch.setattr(rates, "KEPT_ADDRESSES", 10)
    now = 0
    limit = rates.RateLimit(2, "writes", lambda: now)
    limit.spend("2001:db8::1", 2)
    with pytest.raises(RateLimited) as refused:
        limit.spend("2001:db8::2")
    now = refused.value.details["retry_after"]
    limit.spend("2001:db8::2")
    for number in range(100):
        limit.spend(f"192.0.2.{number}")
    assert (now, len(limit)) == (30, 10)


async def test_a_schema_holds_for_the_resulting_snapshot_whoever_writes(store):
    text = {"$ref": "#/$defs/text"}
    schema = {"required": ["title"], "additionalProperties": text, "$defs": {"text": {"type": "string"}}}
    assert (await store.set_policy("bug", schema=schema)).json_schema == schema
    assert (await store.policies()).items[0].json_schema == schema
    await store.observe("bug/1", {"title": "x"})
    await store.observe("bug/1", {"note": "y"})
    with pytest.raises(Invalid, match="required"):
        await store.observe("bug/1", unset=["title"])
    with pytest.raises(Invalid, match=r"fields\.note"):
        await store.observe("bug/1", {"note": 1})


async def test_a_policy_that_cannot_work_is_refused(store):
    for schema in ({"$ref": "other.json"}, {"properties": {"enum": {"$ref": "#/gone"}}}, {"type": "text"}):
        with pytest.raises(Invalid, match="schema"):
            await store.set_policy("bug", schema=schema)
    for type in ("thread", "_principal"):
        with pytest.raises(Invalid):
            await store.set_policy(type, guests="read")
    await store.set_policy("bug", schema={"$ref": "#"})
    with pytest.raises(Invalid, match="loop"):
        await store.observe("bug/1")


async def test_only_a_named_origin_may_call_from_a_page(database):
    async with cast_for(database, Access(cors_origins=("https://app.example",))) as cast:
        for origin, allowed in (("https://app.example", "https://app.example"), ("https://other.example", None)):
            asking = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization"}
            reply = await cast.http.options("/v1/observations", headers={"Origin": origin, **asking})
            assert reply.headers.get("Access-Control-Allow-Origin") == allowed


async def test_a_guests_request_is_small(cast):
    await cast.operator.set_policy("bug", guests="submit")
    assert (await cast.post({"entity": "bug", "body": "x" * 2**20})).status_code == 413


async def test_a_guests_stream_follows_the_policies_as_they_change(cast):
    await cast.operator.set_policy("bug", guests="read")
    start = (await cast.operator.observe("bug/1")).position - 1
    async with connect(cast.server.url) as guest, aclosing(guest.follow(after=start)) as events:
        assert (await anext(events)).entity == "bug/1"
        await cast.operator.set_policy("note", guests="read")
        await cast.operator.set_policy("bug", guests="closed")
        await cast.operator.write_all([{"entity": "note/1"}, {"entity": "bug/2"}, {"entity": "note/2"}])
        assert [(await anext(events)).entity for _ in range(2)] == ["note/1", "note/2"]
