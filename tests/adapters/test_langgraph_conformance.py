from langgraph.checkpoint.conformance import checkpointer_test, validate

from consumers.langgraph import SubstrateSaver
from substrate import connect_sync


async def outcome(store):
    @checkpointer_test(name="SubstrateSaver")
    async def saver():
        yield SubstrateSaver(store)

    results = (await validate(saver)).results.values()
    failures = [failure for result in results for failure in result.failures]
    return failures, sum(result.tests_passed for result in results), sum(result.tests_skipped for result in results)


async def test_all_81_conformance_tests_pass_on_each_kind_of_store(store):
    assert await outcome(store) == ([], 81, 0)


async def test_all_81_conformance_tests_pass_on_a_blocking_store(database):
    with connect_sync(database) as store:
        assert await outcome(store) == ([], 81, 0)
