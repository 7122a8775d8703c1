"""Reservations and estimates are told from the usage that the model reported."""

import pytest

from harness import Runs, reports
from harness.cli import shared
from tests.harness.support import Crash, Doomed
from tests.harness.test_shared_budgets import COST, RESERVED, Gated, priced


def spend(run):
    return run.fields["microdollars"], run.fields["unconfirmed_microdollars"]


class Released(Doomed):
    """Writes as the first release did, which does not know the field."""

    async def commit(self, writes):
        known = [{**each, "fields": dict(each["fields"])} for each in writes]
        for write in known:
            write["fields"].pop("unconfirmed_microdollars", None)
        return await super().commit(known)


async def lose_a_call(store, kind=Doomed):
    with pytest.raises(Crash):
        await priced(kind(store, 1, True), Gated()).start("clerk", "Go.", id="r")


async def test_a_reservation_is_unconfirmed_until_its_reply_is_recorded(local):
    during = []

    async def look():
        during.append(spend(await Runs(local).get("r")))

    run = await priced(local, Gated(meanwhile=look)).start("clerk", "Go.", id="r")

    assert (during, spend(run)) == ([(RESERVED, RESERVED)], (2 * COST, 0))


@pytest.mark.parametrize("first", [Doomed, Released])
@pytest.mark.parametrize("second", [Doomed, Released])
async def test_a_lost_call_stays_unconfirmed_through_forks_and_rewinds_whoever_ran_it(local, first, second):
    await lose_a_call(local, first)
    run = await priced(second(local, 100, False), Gated()).resume("r")
    runs = priced(local, Gated())

    assert spend(run) == spend((await runs.list()).items[0]) == (RESERVED + 2 * COST, RESERVED)
    assert spend(await runs.fork("r", turn=0, new_id="early", queue=True)) == (0, 0)
    await runs.fork("r", turn=1, new_id="f", queue=True)
    assert spend(await local.get("run/f")) == (RESERVED + COST, RESERVED)
    assert spend(await runs.resume("f")) == (RESERVED + 2 * COST, RESERVED)
    await runs.rewind("r", turn=1)
    assert spend(await local.get("run/r")) == (RESERVED + 3 * COST, RESERVED)


async def test_reports_show_the_unconfirmed_part(local, capsys):
    await lose_a_call(local)
    shared.report(await priced(local, Gated()).resume("r"), as_json=False)
    audit = await reports.audit(local, "r")

    assert "$0.00102 ($0.001 unconfirmed)" in capsys.readouterr().err
    assert "$0.00102 ($0.001 unconfirmed)" in reports.audit_markdown(audit)
    assert audit["cost"]["unconfirmed_microdollars"] == RESERVED
    assert (await reports.review_item(local, "r"))["unconfirmed_microdollars"] == RESERVED
