"""`count`, `describe` and `indexes`, for people and for pipes."""


def lines(result):
    return [line.split() for line in result.stdout.splitlines()]


async def test_a_board_is_counted_and_described(either_store, command, ask):
    for n, words in enumerate([["owner=ana", "hours=2"], ["owner=ana", "hours=0.5"], ['owner="7"'], []]):
        await command("observe", f"task/{n}", 'meta={"open": true}', *words)

    assert lines(await command("count", "task")) == [["COUNT"], ["4"]]
    assert lines(
        await command("count", "task", "--where", "meta.open=true", "--group-by", "owner", "--sum", "hours")
    ) == [
        ["OWNER", "COUNT", "SUM", "OF", "HOURS"],
        ["null", "1", "0"],
        ['"7"', "1", "0"],
        ["ana", "2", "2.5"],
    ]
    either = '{"$or": [{"hours": 2}, {"owner": "7"}]}'
    assert await ask("count", "task", "--where", either) == [{"group": {}, "count": 2, "sum": {}}]
    assert "one object" in (await command("count", "task", "--where", '{"$and": []}', status=1)).stderr
    assert lines(await command("describe")) == [["TYPE", "COUNT"], ["task", "4"]]
    assert ["hours", "2", "number"] in lines(await command("describe", "task"))
    [task] = await ask("describe", "task")
    assert (task["fields"]["owner"], task["schema"]) == ({"kinds": ["string"], "count": 3}, None)


async def test_an_index_is_created_listed_and_dropped(either_store, command, ask):
    await command("indexes", "create", "task", "meta.area")
    assert ["task", "meta.area", "ready"] in lines(await command("indexes"))
    await command("indexes", "drop", "task", "meta.area")
    assert "task" not in [index["type"] for index in await ask("indexes")]
    assert "no index" in (await command("indexes", "drop", "task", "meta.area", status=1)).stderr


async def test_a_restored_store_has_its_indexes_and_keeps_them_right(database, command, ask):
    await command("observe", "task/1", "n=2")
    await command("indexes", "create", "task", "n")
    await command("backup", "saved.backup")
    restored = "--store", "restored.db"
    await command("restore", "saved.backup", *restored)
    await command("observe", "task/2", "n=1", *restored)

    assert {"type": "task", "field": "n", "ready": True} in await ask("indexes", *restored)
    assert (await ask("verify", *restored))["ok"]
