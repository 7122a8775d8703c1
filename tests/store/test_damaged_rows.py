import pytest

from substrate import Unavailable, connect
from tests.support.tampering import tamper


async def test_a_row_that_does_not_decode_points_to_verify_and_spares_the_rest(store, database):
    await store.write_all([{"entity": "task/1"}, {"entity": "task/2"}])
    tamper(database, "UPDATE snapshots SET fields = CAST('?' AS BLOB) WHERE entity = 'task/1'")
    tamper(database, "UPDATE log SET changed = CAST('?' AS BLOB) WHERE position = 1")

    for call in lambda: store.get("task/1"), lambda: store.observe("task/1"), store.events:
        with pytest.raises(Unavailable, match="substrate verify"):
            await call()
    assert (await store.observe("task/2")).position == 3

    await store.rebuild()
    assert (await store.observe("task/1")).version == 2


async def test_verify_names_a_damaged_signing_key(local, database):
    tamper(database, "UPDATE origins SET private_key = CAST('?' AS BLOB)")
    async with connect(database) as store:
        result = await store.verify()
    assert not result.ok
    assert "signing key" in result.problem
