from substrate import searching
from substrate.storage.reads import search
from substrate.storage.tables import text_progress


async def test_the_command_says_when_it_is_behind_and_can_wait(local, command, ask, monkeypatch):
    monkeypatch.setattr(text_progress, "STEP_ENTITIES", 1)
    monkeypatch.setattr(search, "MAX_RECENT_CHANGES", 1)
    monkeypatch.setattr(searching, "STEPS_A_SEARCH", 2)
    await local.write_all([{"entity": f"t/{n}", "fields": {"text": f"word{n}"}} for n in range(30)])

    assert "--wait" in (await command("search", "word29")).stderr
    assert [each["entity"] for each in await ask("search", "word29", "--wait")] == ["t/29"]
    assert (await command("search", "word29")).stderr == ""
