import pytest


async def test_observe_merges_increments_and_appends(either_store, command, ask):
    await command("observe", "task/1", 'checks={"qa": "open", "legal": "open"}', "old=1")
    words = ["--merge", 'checks={"qa": "passed"}', "--merge", '{"old": null}', "--increment", "tries=2"]
    done = await command("observe", "task/1", *words, "--append", "notes=seen", "--append", "notes=[1, [2]]")
    assert "tries is 2." in done.stdout
    assert (await ask("get", "task/1"))["fields"] == {
        "checks": {"qa": "passed", "legal": "open"},
        "tries": 2,
        "notes": ["seen", 1, [2]],
    }
    limited = ["observe", "task/1", "--increment", "tries=1", "--expect-where", "tries<3"]
    assert (await ask(*limited))["fields"] == {"tries": 3}
    assert "does not match" in (await command(*limited, status=1)).stderr
    await command("delete", "task/1", "--expect-where", '{"$or": [{"tries": 0}, {"checks.qa": "passed"}]}')


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--merge", "checks={qa: passed}"], "not valid JSON"),
        (["--increment", "n=one"], "takes a number"),
        (["--increment", "n=1", "--increment", "n=2"], "given twice"),
        (["n=1", "--append", "n=2"], "both fields and append"),
        (["--expect-where", '{"n": {"$near": 1}}'], "unknown operator"),
    ],
)
async def test_a_mistaken_update_is_explained_and_leaves_no_store(command, tmp_path, words, cause):
    assert cause in (await command("observe", "task/1", *words, status=1)).stderr
    assert not (tmp_path / "substrate.db").exists()


async def test_link_says_when_its_target_is_not_live(either_store, command):
    for entity in ("task/1", "plan/live", "plan/deleted", "plan/erased"):
        await command("observe", entity)
    await command("delete", "plan/deleted")
    await command("erase", "plan/erased", "--yes")
    assert (await command("link", "task/1", "part_of", "plan/live")).stderr == ""
    for state in ("missing", "deleted", "erased"):
        assert f"plan/{state}, which is {state}" in (await command("link", "task/1", "part_of", f"plan/{state}")).stderr


async def test_erase_can_leave_its_scrub_for_later(command, local):
    await local.write_all([{"entity": "task/1"}, {"entity": "task/2"}])
    await command("erase", "task/1", "--yes")
    assert (await local.scrub()).entities == 0
    await command("erase", "task/2", "--yes", "--no-scrub")
    assert (await local.scrub()).entities == 1
