"""`substrate worker`."""

from contextlib import AsyncExitStack

import click

from consumers.workers.worker import Worker
from harness import Runs
from substrate import Store
from substrate.cli import kit


@click.command(epilog=kit.examples("substrate worker --agents agents.py", "substrate worker --concurrency 16"))
@click.option("--agents", metavar="FILE|MODULE", help="Where the agents are defined. [env: SUBSTRATE_AGENTS]")
@click.option("--contracts", metavar="DIR", help="The contracts whose runs it may execute. [env: SUBSTRATE_CONTRACTS]")
@click.option("--concurrency", type=click.IntRange(1, 1000), default=4, show_default=True, help="Runs at a time.")
@click.option(
    "--drain-seconds",
    type=click.FloatRange(0, 86_400),
    default=25,
    show_default=True,
    help="How long the steps under way may take after SIGTERM.",
)
@click.option("--metrics", metavar="HOST:PORT", help="Serve figures for Prometheus at /metrics there.")
@kit.with_store(create=True)
async def worker(
    store: Store, agents: str | None, contracts: str | None, concurrency: int, drain_seconds: float, metrics: str | None
) -> None:
    """Execute queued runs, wake parked ones, and take over those whose process has died."""
    kit.setup_logging()
    runs = Runs(store, agents, contracts=contracts)
    stop = kit.stop_event()
    async with AsyncExitStack() as stack:
        if metrics:
            from consumers.kit.metrics import serving
            from consumers.workers.run_metrics import RunMetrics

            figures = RunMetrics(store)
            await stack.enter_async_context(serving(metrics, figures.registry, figures.refresh))
        await Worker(runs, concurrency=concurrency, drain_seconds=drain_seconds).run(stop)
