import sys

import pytest

from tests.storm.checker import CHECKS, violations
from tests.storm.databases import FAULTS
from tests.storm.evidence import Evidence
from tests.storm.faults import deck_for
from tests.storm.mutants import MUTANTS
from tests.storm.storm import storm

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit and /proc")


async def test_every_promise_holds_through_a_round_of_every_fault(tmp_path):
    await storm(tmp_path, seed=1)

    assert violations(Evidence(tmp_path)) == {}


async def test_every_promise_holds_while_postgresql_fails(tmp_path):
    await storm(tmp_path, seed=1, database="postgres", deck=[(kind, "database-a") for kind in FAULTS])

    assert violations(Evidence(tmp_path)) == {}


async def test_the_checker_catches_each_of_several_bugs(tmp_path):
    names = ["false-receipt", "blind-retry", "torn-array", "open-grave", "loose-pin", "late-fork", "sticky-link"]
    names += ["no-parking"]
    await storm(tmp_path, seed=1, deck=deck_for(names, "sqlite"), mutants=names)

    # An array that gets past one rule may be stopped by the next, with a code that `rejections` does not expect.
    # The false receipt may happen to be for a claim, which then has two winners.
    failed = violations(Evidence(tmp_path)).keys() - {"progress", "rejections", "claims"}
    assert failed == {MUTANTS[name].check for name in names}


def test_each_check_has_a_mutant():
    assert {check.__name__ for check in CHECKS} - {"progress"} == {each.check for each in MUTANTS.values()}


@pytest.mark.parametrize("name", MUTANTS)
def test_each_mutant_still_has_something_to_break(name):
    assert callable(MUTANTS[name].original())
