import pytest

from substrate import Invalid, NotFound
from substrate.cli.kit import paged


async def links(store, entity):
    found, page = [], await store.links(entity, limit=1)
    while True:
        found += [f"{each.source} {each.relation} {each.to}" for each in page.items]
        if page.next is None:
            return found
        page = await store.links(entity, limit=1, after=page.next)


async def test_a_link_is_seen_from_both_ends_until_it_is_taken_back(store):
    await store.write_all([{"entity": name} for name in ("task/1", "bug/7")])
    await store.link("task/1", "fixes", "Bug/7")
    await store.link("task/1", "fixes", "bug/7")
    await store.link("bug/7", "même que", "bug/7")
    await store.link("bug/7", "blocks", "release/later")

    assert await links(store, "task/1") == ["task/1 fixes bug/7"]
    assert await links(store, "bug/7") == ["bug/7 même que bug/7", "bug/7 blocks release/later", "task/1 fixes bug/7"]
    await store.delete("bug/7")
    with pytest.raises(NotFound):
        await store.links("release/later")
    await store.unlink("task/1", "fixes", "bug/7")
    assert await links(store, "task/1") == []
    assert (await store.verify()).ok


async def test_a_link_is_one_event_in_the_scopes_of_both_ends(store):
    await store.observe("task/1")
    await store.link("task/1", "fixes", "bug/7")

    for scope in ({"entity": "bug/7"}, {"entity": "task/1"}, {"types": ["bug"]}, {"types": ["bug", "task"]}):
        for wait in (0, 1):
            (event,) = (await store.events(after=1, wait=wait, **scope)).items
            assert (event.type, event.link) == ("substrate.entity.linked", {"relation": "fixes", "to": "bug/7"})


async def test_a_reference_is_a_link_for_as_long_as_the_field_holds_it(store):
    refs = {"owner": {"$ref": "person/a"}, "cc": [{"$ref": "person/b"}, 1], "schema": {"$ref": "#/not/an/entity"}}
    await store.observe("task/1", refs)
    assert await links(store, "task/1") == ["task/1 owner person/a", "task/1 cc person/b"]

    await store.observe("task/1", {"owner": {"$ref": "person/c"}}, unset=["cc"])
    await store.fork("task/2", "task/1")
    assert await links(store, "person/c") == ["task/1 owner person/c", "task/2 owner person/c"]
    assert await links(store, "task/1") == ["task/1 owner person/c"]
    assert (await store.rebuild()).repaired == 0


async def test_rebuild_derives_links_again(local):
    await local.observe("task/1", {"owner": {"$ref": "person/a"}})
    await local.link("task/1", "fixes", "bug/7")
    await local.engine.write(lambda sql: sql.run("UPDATE links SET target = 'wrong/1'"))

    assert "links" in (await local.verify()).problem
    await local.rebuild()
    assert await links(local, "task/1") == ["task/1 fixes bug/7", "task/1 owner person/a"]


async def test_the_timeline_goes_by_when_things_happened(store):
    days = {"a/1": 3, "b/1": 1, "a/2": 2, "c/1": 2, "b/2": 4}
    await store.write_all([{"entity": name, "observed_at": f"2020-01-0{day}T00:00:00Z"} for name, day in days.items()])

    async def seen(**options):
        found, page = [], await store.timeline(limit=2, **options)
        while page.next:
            found += page.items
            page = await store.timeline(limit=2, after=page.next, **options)
        return [each.entity for each in found + page.items]

    assert await seen() == ["b/1", "a/2", "c/1", "a/1", "b/2"]
    assert await seen(descending=True, types=["a", "b"]) == ["b/2", "a/1", "a/2", "b/1"]
    assert await seen(since="2020-01-02T01:00:00+01:00", until="2020-01-04T00:00:00Z") == ["a/2", "c/1", "a/1"]
    for read in (store.timeline(after="junk"), store.links("a/1", after="W10"), store.search("a", after="Wy0xXQ")):
        with pytest.raises(Invalid):
            await read


async def found(store, query, **options):
    return [each.entity async for each in paged(store.search, query, **options)]


async def test_search_takes_any_query_as_plain_text_and_ignores_accents_and_case(store):
    await store.observe(
        "bug/login-7", {"title": "Café CRASHES in Straße", "tags": ["foo-bar", {"n": 404}], "jp": "東京都"}
    )
    await store.observe("task/1", {"title": "cafe cafe cafe"}, body="crash")

    for query in ("cafe crash", "STRASSE", "foo-bar", '"foo* -bar:(^', "404", "login", "東京", "Cafe\u0301 in"):
        assert await found(store, query) == ["bug/login-7"], query
    for query in ("", "***", "title", "cafe OR nothing", "NEAR(a b)", "\0"):
        assert await found(store, query) == [], query
    assert await found(store, "café") == ["task/1", "bug/login-7"]
    assert await found(store, "café", type="bug") == ["bug/login-7"]


async def test_search_follows_changes_and_pages(store):
    for start in (0, 600):
        await store.write_all([{"entity": f"n/{n}", "fields": {"text": "common"}} for n in range(start, start + 600)])
    assert len(set(await found(store, "common"))) == 1200

    await store.observe("n/1", {"text": "rare"})
    await store.delete("n/2")
    await store.rebuild()
    assert await found(store, "rare") == ["n/1"]
    assert len(await found(store, "common")) == 1198


async def test_a_link_says_what_has_become_of_its_target(store):
    await store.write_all([{"entity": name} for name in ("task/1", "plan/deleted", "plan/erased", "plan/live")])
    for state in ("deleted", "erased", "live", "missing"):
        await store.link("task/1", "follows", f"plan/{state}")
    await store.delete("plan/deleted")
    await store.erase("plan/erased")

    outward = (await store.links("task/1")).items
    assert [link.target_state for link in outward] == ["deleted", "erased", "live", "missing"]
    for link in outward:
        assert (await store.links(link.to)).items == [link]
    await store.restore("plan/deleted")
    await store.observe("plan/missing")
    assert [link.target_state for link in (await store.links("task/1")).items] == ["live", "erased", "live", "live"]
