"""The grants that the manual lists for the harness's roles are enough, and keep the roles apart."""

import pytest

from harness import Runs
from harness.testing import call
from substrate import Forbidden
from tests.consumers.test_worker import working
from tests.harness.kit import payer
from tests.harness.support import bodies, scripted
from tests.support.waiting import until

WORKER_WRITES = ["run", "checkpoint", "message", "budget", "unique", "failure"]


async def test_a_worker_an_approver_and_a_sender_each_do_their_part(cast):
    worker = await cast.principal("worker", read=[*WORKER_WRITES, "approval"], write=WORKER_WRITES)
    approver = await cast.principal("approver", read=["checkpoint", "approval"], write=["approval"])
    sender = await cast.principal("sender", write=["message"])
    paid = []
    runs = scripted(worker, [payer(paid, approval=True)], call("pay", cents=5), "Done.", "You are welcome.")
    await runs.start("clerk", "Go.", id="r", queue=True)

    async def asked():
        return (await Runs(approver).checkpoints()).items

    async def reached(count):
        return len(await bodies(worker, "model_turn")) == count

    async with working(runs):
        await until(asked)
        for attempt in (runs.approve("r"), approver.observe("run/r"), sender.get("run/r")):
            with pytest.raises(Forbidden):
                await attempt
        await Runs(approver).approve("r")
        await until(lambda: reached(2))
        await Runs(sender).send("r", "Thanks.")
        await until(lambda: reached(3))
    assert paid == [5]
