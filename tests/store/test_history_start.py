"""A history is paged as any other list is."""


async def test_a_history_starts_at_the_beginning_when_after_is_none(store):
    await store.write_all([{"entity": "task/1", "fields": {"n": n}} for n in range(2)])
    assert [each.version for each in (await store.history("task/1", after=None)).items] == [1, 2]
    assert [each.version for each in (await store.contents("task/1", after=None)).items] == [1, 2]
