import sys

import pytest

from tests.storm.checker import Evidence, violations
from tests.storm.mutants import MUTANTS
from tests.storm.storm import storm

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit and /proc")


async def test_every_promise_holds_through_a_round_of_every_fault(tmp_path):
    await storm(tmp_path, seed=1)

    assert violations(Evidence(tmp_path)) == {}


async def test_the_checker_catches_a_lost_write_and_a_repeated_effect(tmp_path):
    names = ["false-receipt", "blind-retry"]
    await storm(tmp_path, seed=1, deck=[fault for name in names for fault in MUTANTS[name].deck], mutants=names)

    assert violations(Evidence(tmp_path)).keys() - {"progress"} == {"writes", "effects"}


@pytest.mark.parametrize("name", MUTANTS)
def test_each_mutant_still_has_something_to_break(name):
    assert callable(MUTANTS[name].original())
