async def test_links_marks_each_target_that_is_not_live(either_store, command, ask):
    for entity in ("task/1", "plan/q3", "plan/old"):
        await command("observe", entity, "n=1")
    for target in ("plan/q3", "plan/old", "plan/typo"):
        await command("link", "task/1", "follows", target)
    await command("delete", "plan/old")

    shown = (await command("links", "task/1")).stdout
    assert "plan/old (deleted)" in shown
    assert "plan/typo (missing)" in shown
    assert shown.count("(") == 2
    assert [link["target_state"] for link in await ask("links", "task/1")] == ["deleted", "live", "missing"]
