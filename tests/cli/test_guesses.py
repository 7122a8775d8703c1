"""What people type before they have read the manual."""

from substrate.cli import main


async def test_an_increment_may_be_written_as_people_write_numbers(ask):
    receipt = await ask("observe", "task/1", "--increment", "a=+1", "--increment", "b=.5", "--increment", "c=-.5")
    assert receipt["fields"] == {"a": 1, "b": 0.5, "c": -0.5}


async def test_a_mistaken_change_is_refused_or_remarked_on(command, ask):
    await command("observe", "task/1", "--append", "notes=[WIP] soon", "--append", 'notes="[x]"')
    assert "take no paths" in (await command("observe", "task/1", "--merge", "checks.qa=ok", status=1)).stderr
    assert "not valid JSON" in (await command("observe", "task/1", "--append", "notes=[a,b]", status=1)).stderr
    assert (await ask("get", "task/1"))["fields"] == {"notes": ["[WIP] soon", "[x]"]}
    assert "--increment" in (await command("observe", "task/1", "tries+=1")).stderr
    assert "plain data" in (await command("observe", "task/1", 'tries={"$inc": 1}')).stderr
    assert "substrate scrub" in (await command("erase", "task/1", "--yes", "--no-scrub")).stderr


async def test_a_mistaken_question_gets_a_hint(either_store, command):
    await command("observe", "task/1", "status=open", "hours=2")
    for verb in ("list", "count"):
        assert "no entity of the type tasks" in (await command(verb, "tasks")).stderr
        assert "compared with text" in (await command(verb, "task", "--where", "hours=>2")).stderr
        assert "Note" not in (await command(verb, "task", "--where", "status=done")).stderr
    assert "by itself" in (await command("count", "task", "--group-by", "status,hours")).stderr
    assert "'state'" in (await command("indexes", "create", "task", "state")).stderr


async def test_a_packages_command_keeps_a_name_that_was_free_in_the_first_release(command, monkeypatch):
    theirs = "substrate.cli.scrub:scrub"
    monkeypatch.setattr(main, "_added_commands", lambda: {"count": theirs, "list": theirs})
    await command("observe", "task/1")
    assert "scrub" in (await command("count")).stdout
    assert "task/1" in (await command("list")).stdout
