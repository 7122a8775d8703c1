"""A released worker beside a run that ours has parked for its model's outage."""

from harness import Runs
from harness.queries import request_stop
from harness.testing import ScriptedModel
from substrate import connect
from tests.consumers.test_worker import working
from tests.consumers.test_worker_outages import Weather
from tests.harness.kit import reaches
from tests.harness.support import agent


async def test_a_released_worker_leaves_a_parked_run_alone_and_can_stop_it(server, released):
    (released.folder / "agents.py").write_text(
        "from harness import Agent\nclerk = Agent(name='clerk', model='claude-sonnet-5-6')"
    )
    async with connect(server.url, token=server.token) as store:
        runs = Runs(store, [agent()], model=Weather(retry_after_seconds=60))
        async with working(runs):
            for id in ("parked", "stopped"):
                await runs.start("clerk", "Go.", id=id, queue=True)
                await reaches(runs, "waiting", id)
        parked = await runs.get("parked")
        await runs.send("parked", "Hello.")
        await request_stop(store, "stopped", None)
        await runs.start("clerk", "Go.", id="later", queue=True)

        with ScriptedModel("Done.").serve() as model:
            env = {**model.env, "SUBSTRATE_STORE": server.url, "SUBSTRATE_TOKEN": server.token}
            released.start("worker", "--agents", "agents.py", "--concurrency", 1, env=env)
            await reaches(runs, "succeeded", "later")
            await reaches(runs, "stopped", "stopped")

        assert (await runs.get("parked")).version == parked.version
