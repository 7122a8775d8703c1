import asyncio
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from cryptography.hazmat.primitives import serialization as encodings
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from substrate import Conflict, ExpectationFailed, Forbidden, Invalid, NotFound, Unauthorized
from substrate.access import callers
from substrate.model.grants import Grant, pattern
from tests.support.waiting import until


@pytest.mark.parametrize(
    ("given", "covered", "other"),
    [
        ("Task", "task/a/b", "tasks/1"),
        ("task/*", "task/1", "task_x/1"),
        ("ticket/acme/*", "ticket/acme/1", "ticket/acme2/1"),
        ("ticket/acme-*", "ticket/acme-1", "ticket/acme"),
        ("task/1", "task/1", "task/1/2"),
        ("*", "any/1", "_principal/ana"),
    ],
)
def test_a_pattern_covers_what_it_says_and_no_more(given, covered, other):
    grant = Grant([pattern(given)])
    assert (grant.covers(covered), grant.covers(other)) == (True, False)


async def test_bad_principals_are_refused_by_name(store):
    for id in ("operator", "Guest", "local", "a b", "a/b", ""):
        with pytest.raises(Invalid, match="id"):
            await store.create_principal(id)
    for read in (["_principal"], ["ta*"], ["*/1"], ["a/*/b"], "task"):
        with pytest.raises(Invalid):
            await store.create_principal("ana", read=read)
    with pytest.raises(Invalid, match="passed"):
        await store.create_principal("ana", expires_at="2001-01-01T00:00:00Z")
    with pytest.raises(NotFound):
        await store.revoke_principal("ana")


async def test_a_principal_is_logged_without_its_token_and_its_id_is_used_once(store, database):
    made = await store.create_principal("ana", write=["task"], admin=True)
    await store.revoke_principal("ana")
    await store.revoke_principal("ana")
    with pytest.raises(Conflict, match="never used twice"):
        await store.create_principal("ana")
    [listed] = (await store.principals()).items
    assert (listed.admin, listed.revoked, listed.token) == (["task"], True, None)
    assert [each.kind for each in (await store.history("_principal/ana")).items] == ["created", "revoked"]
    assert not any(made.token.encode() in file.read_bytes() for file in Path(database).parent.glob("substrate.db*"))
    assert (await store.verify()).ok


async def test_a_revocation_through_another_connection_ends_writes_waits_and_streams(cast, local):
    ana = await cast.principal("ana", read=["task"], write=["task"])
    await ana.observe("task/1")
    after = (await ana.info()).position
    waiting = [asyncio.ensure_future(each) for each in (ana.events(after=after, wait=60), anext(ana.follow()))]
    await until(lambda: len(cast.server.api.waits) == 2)
    await local.revoke_principal("ana")
    for attempt in (ana.observe("task/1"), ana.get("task/1"), *waiting):
        with pytest.raises(Unauthorized):
            await asyncio.wait_for(attempt, 30)


async def test_an_expired_principal_writes_nothing(cast, monkeypatch):
    ana = await cast.principal("ana", write=["task"], expires_at=datetime.now(UTC) + timedelta(hours=1))
    await ana.observe("task/1")
    monkeypatch.setattr(callers, "now_ms", lambda: 2**50)
    with pytest.raises(Unauthorized, match="expired"):
        await ana.observe("task/1")


async def test_an_array_with_one_forbidden_write_commits_nothing(cast):
    ana = await cast.principal("ana", read=["*"], write=["task"])
    with pytest.raises(Forbidden, match="Write 2 of 2"):
        await ana.write_all([{"entity": "task/1"}, {"entity": "bug/1"}])
    assert (await ana.list()).items == []


async def test_correcting_unpinning_and_erasing_need_admin_on_every_entity(cast):
    ana = await cast.principal("ana", read=["task"], write=["task"])
    boss = await cast.principal("boss", read=["task/1"], admin=["task/1"])
    await ana.observe("task/1", {"a": 1})
    await boss.correct("task/1", {"a": 2})
    for attempt in (ana.correct("task/1", {"a": 3}), ana.unpin("task/1", ["a"]), ana.erase("task/1")):
        with pytest.raises(Forbidden, match="admin"):
            await attempt
    await ana.fork("task/hidden", "task/1")
    await boss.erase("task/1", cascade=True)
    assert (await ana.get("task/hidden")).fields == {"a": 2}


async def test_a_writer_that_cannot_read_learns_no_field_and_no_version(cast):
    for value in range(7):
        await cast.operator.observe("task/1", {"pin": value})
    ana = await cast.principal("ana", write=["task"])
    receipt = await ana.observe("task/1", {"pin": 0})
    assert (receipt.version, receipt.changed) == (0, [])
    for attempt in (
        ana.observe("task/1", expect={"fields": {"pin": 0}}),
        ana.observe("task/1", expect={"version": 8}),
        ana.fork("task/2", "task/1"),
        ana.link("task/2", "is", "task/1"),
    ):
        with pytest.raises(Forbidden, match="read"):
            await attempt
    with pytest.raises(ExpectationFailed) as refused:
        await ana.observe("task/1", expect={"version": 0})
    assert refused.value.details == {"entity": "task/1"}
    assert "8" not in str(refused.value)


async def test_pages_are_full_and_their_cursors_name_nothing_hidden(cast):
    await cast.operator.write_all([{"entity": f"task/{'ab'[n % 120 == 0]}/{n}"} for n in range(1, 400)])
    ana = await cast.principal("ana", read=["task/b/*"])
    first = await ana.events(limit=2)
    rest = await ana.events(after=first.next)
    assert ([each.position for each in first.items], first.next) == ([120, 240], 240)
    assert ([each.position for each in rest.items], rest.next) == ([360], 400)
    assert (await ana.list("task", limit=3)).next is None
    with pytest.raises(Forbidden):
        await ana.events(types=["_principal"])


async def test_a_link_is_for_readers_of_both_ends(cast):
    one, both = await cast.principal("one", read=["task"]), await cast.principal("both", read=["task", "bug"])
    await cast.operator.write_all([{"entity": "task/1"}, {"entity": "bug/1"}])
    await cast.operator.link("task/1", "fixes", "bug/1")
    await cast.operator.link("bug/1", "blocks", "task/1")
    for reader, links, shown in ((one, 0, None), (both, 2, {"relation": "fixes", "to": "bug/1"})):
        assert len((await reader.links("task/1")).items) == links
        assert len((await reader.events(entity="task/1")).items) == 1 + links
        assert (await reader.history("task/1")).items[1].link == shown


async def test_a_thread_is_for_its_participants_as_they_are_now(cast):
    ana, bo, cy = [await cast.principal(id, read=["*"], write=["*"], admin=True) for id in ("ana", "bo", "cy")]
    with pytest.raises(NotFound) as before:
        await cy.get("thread/1")
    with pytest.raises(Forbidden, match="your own id"):
        await ana.observe("thread/1", {"participants": ["bo"]})
    with pytest.raises(Invalid, match="participants"):
        await ana.observe("thread/1", {"participants": "ana"})
    await ana.observe("thread/1", {"participants": ["ana", "bo"]}, body="hello")
    with pytest.raises(NotFound) as after:
        await cy.get("thread/1", version=1)
    assert after.value.to_problem() == before.value.to_problem()
    mine = {"participants": ["cy"]}
    for attempt in (cy.observe("thread/1", mine), cy.fork("thread/2", "thread/1", fields=mine), cy.erase("thread/1")):
        with pytest.raises(Forbidden):
            await attempt
    assert [len((await each.events()).items) for each in (bo, cy)] == [1, 0]
    await bo.fork("thread/2", "thread/1")
    await ana.observe("thread/1", {"participants": ["ana"]})
    assert (await bo.events(entity="thread/1")).items == []
    with pytest.raises(Forbidden):
        await bo.observe("thread/1", body="still here?")


async def test_a_signed_write_has_its_tier_and_its_principals_grants(cast, tmp_path):
    key = Ed25519PrivateKey.generate()
    pem = key.private_bytes(encodings.Encoding.PEM, encodings.PrivateFormat.PKCS8, encodings.NoEncryption())
    (tmp_path / "key").write_bytes(b"Principal: ana\n" + pem)
    await cast.principal("ana", read=["task"], write=["task"], public_key=key.public_key().public_bytes_raw().hex())
    ana = await cast.holding(key=tmp_path / "key")
    await ana.observe("task/1", {"a": 1})
    assert (await ana.history("task/1")).items[0].writer.model_dump() == {"id": "ana", "tier": "signed"}
    assert (await cast.operator.verify()).ok
    with pytest.raises(Forbidden):
        await ana.observe("bug/1")
    await cast.operator.revoke_principal("ana")
    with pytest.raises(Unauthorized):
        await ana.get("task/1")


async def test_only_a_stream_token_goes_in_a_query_and_only_for_a_while(cast, monkeypatch):
    ana = await cast.principal("ana", read=["task"], write=["task"])
    await ana.observe("task/1")

    async def status(token, path="/v1/events"):
        return (await cast.http.get(path, params={"token": token})).status_code

    tokens = [(await each.stream_token()).token for each in (ana, cast.operator)]
    assert [await status(token) for token in (*tokens, cast.tokens["ana"], cast.server.token)] == [200, 200, 401, 401]
    assert await status(tokens[0], "/v1/entities") == 401
    assert (await cast.post({"entity": "task/1"}, tokens[1])).status_code == 403
    monkeypatch.setattr(callers, "now_ms", lambda: 2**50)
    assert [await status(token) for token in tokens] == [401, 401]
