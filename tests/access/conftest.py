import pytest

from tests.access.cast import cast_for


@pytest.fixture
async def cast(database):
    async with cast_for(database) as made:
        yield made
