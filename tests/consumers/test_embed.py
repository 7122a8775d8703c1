import shutil

import pytest

from consumers.embed import Embedder
from substrate import Invalid, semantic
from tests.support.waiting import until

CAR, CAKE = "The automobile's engine is dead", "Bake the lemon sponge for an hour"


async def embed(store, *arguments, rebuild=False, **options):
    embedder = Embedder(store, *arguments, **options)
    await embedder.run(once=True, rebuild=rebuild)
    return embedder.embedded


async def found(store, query):
    return [snapshot.entity for snapshot in (await store.search(query, semantic=True)).items]


async def test_search_ranks_by_meaning_and_follows_changes(store):
    await store.observe("note/1", {"text": CAR})
    await store.observe("note/2", {"steps": [{"text": CAKE}]})
    assert await embed(store) == 2
    assert await found(store, "my car will not start") == ["note/1", "note/2"]
    assert await found(store, "dessert recipe") == ["note/2", "note/1"]
    await store.observe("note/1", {"text": "A dessert recipe"})
    assert await embed(store) == 1
    assert await found(store, "dessert recipe") == ["note/1", "note/2"]


async def test_many_changes_cost_one_embedding_and_a_restart_none(local):
    for _ in range(3):
        await local.write_all([{"entity": f"note/{n % 40}", "fields": {"text": f"draft {n}"}} for n in range(500)])
    assert [await embed(local), await embed(local), await embed(local, rebuild=True)] == [40, 0, 40]


async def test_deleted_and_erased_entities_are_not_found_and_restored_ones_are(local):
    for id in "abc":
        await local.observe(f"note/{id}", {"text": CAR})
    await embed(local)
    await local.delete("note/a")
    await local.erase("note/b")
    assert await embed(local) == 0 and await found(local, "car") == ["note/c"]
    await local.restore("note/a")
    await embed(local)
    assert sorted(await found(local, "car")) == ["note/a", "note/c"]


async def test_the_harness_types_are_left_out_unless_chosen(local):
    for entity in ("note/1", "run/1", "message/1"):
        await local.observe(entity, {"text": CAR})
    await embed(local)
    assert await found(local, "car") == ["note/1"]
    assert await embed(local, types=["Run"]) == 1
    assert sorted(await found(local, "car")) == ["note/1", "run/1"]


async def test_each_change_of_model_starts_afresh_and_a_broken_one_changes_nothing(local, tmp_path):
    for path in semantic._files(semantic.DEFAULT_MODEL):
        shutil.copy(path, tmp_path)
    await local.observe("note/1", {"text": CAR})
    assert [await embed(local), await embed(local, str(tmp_path)), await embed(local)] == [1, 1, 1]
    with pytest.raises(Invalid):
        await embed(local, str(tmp_path / "missing"))
    assert await embed(local) == 0 and await found(local, "car") == ["note/1"]


async def test_the_command_embeds_as_entities_change_and_resumes_after_sigkill(processes, local, database):
    running = processes.start("embed", "--store", database)
    await local.observe("note/1", {"text": CAR})

    async def saved():
        assert running.code is None, running.stderr
        return any(cursor.position for cursor in (await local.cursors()).items)

    await until(saved)
    running.kill()
    await local.observe("note/2", {"text": CAKE})
    assert (await processes.run("embed", "--store", database, "--once")).stdout == "1 embedded.\n"
    assert await found(local, "dessert") == ["note/2", "note/1"]
