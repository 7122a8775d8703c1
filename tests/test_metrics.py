import httpx
from prometheus_client.parser import text_string_to_metric_families

from harness import Runs
from harness.testing import ScriptedModel, call
from substrate import connect
from tests.support.processes import free_port
from tests.support.waiting import take, until

AGENTS = """
from harness import Agent, tool

@tool(approval=True)
def pay(): ...

payer = Agent(name="payer", model="claude-sonnet-5-6", tools=[pay])
"""


async def scrape(url, headers=None):
    async with httpx.AsyncClient(verify=False) as client:
        try:
            text = (await client.get(f"{url}/metrics", headers=headers)).raise_for_status().text
        except httpx.ConnectError:
            return {}
    return {
        (sample.name, *sorted(sample.labels.values())): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


async def test_the_server_reports_writes_lags_failures_and_streams(server):
    async with connect(server.url, token=server.token) as store:
        scraper = await store.create_principal("prometheus", read=["*"])
        subscription = await store.subscribe(f"http://127.0.0.1:{free_port()}/", types=["task"])
        writes = [{"entity": "task/1", "idempotency_key": str(n)} for n in range(3)]
        await store.write_all(writes)
        await store.write_all(writes)
        await store.save_cursor('odd "name"', 2)
        stream = store.follow(after=0)
        await take(stream, 1)

        async def settled():
            seen = await scrape(server.url, {"Authorization": f"Bearer {scraper.token}"})
            return seen["substrate_failed_deliveries_total", subscription.id] == 3 and seen

        seen = await until(settled)
        await stream.aclose()
    assert seen["substrate_writes_total",] == seen["substrate_position",] == 4
    assert seen["substrate_subscription_lag", subscription.id] == 0
    assert seen["substrate_consumer_lag", 'odd "name"', "operator"] == 2
    assert seen["substrate_open_streams",] == 1
    assert seen["substrate_commit_seconds_count",] >= 5 and seen["substrate_commit_seconds_sum",] > 0


async def test_a_worker_reports_the_oldest_queued_run_and_pending_reviews(local, database, processes, tmp_path):
    for name in ("payer", "other"):
        (tmp_path / f"{name}.py").write_text(AGENTS.replace("payer", name))
    runs = Runs(local, tmp_path / "payer.py", model=ScriptedModel(call("pay")))
    await runs.start("payer", "Pay.")
    await runs.start("payer", "Pay.", queue=True)

    address = f"127.0.0.1:{free_port()}"
    key = {"ANTHROPIC_API_KEY": "unused", "ANTHROPIC_BASE_URL": f"http://127.0.0.1:{free_port()}"}
    worker = processes.start("worker", "--store", database, "--agents", "other.py", "--metrics", address, env=key)
    seen = await until(lambda: scrape(f"http://{address}"))

    assert (seen["substrate_runs", "queued"], seen["substrate_pending_reviews",]) == (1, 1)
    assert seen["substrate_oldest_queued_run_seconds",] > 0
    assert (await worker.terminate()).code == 0
