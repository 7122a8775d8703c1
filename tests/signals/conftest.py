import pytest

from tests.access.cast import cast_for
from tests.access.test_principals_webhooks import allowing_loopback
from tests.support.receivers import Receiver


@pytest.fixture
async def receiver():
    async with Receiver() as started:
        yield started


@pytest.fixture
async def cast(database):
    async with cast_for(database, allowing_loopback()) as made:
        yield made
