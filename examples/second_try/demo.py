"""A run goes round in circles and fails; a consumer forks it with a hint. The model is a script: no key is needed."""

import asyncio
import json
import secrets
import tempfile

import click

from consumers import AnotherWay, SecondTry, Worker
from harness import Agent, Limits, Run, Runs, ToolError, tool
from harness.testing import ScriptedModel, call
from substrate import connect


@tool(effect="read")
def live_rate() -> str:
    """Today's exchange rate."""
    raise ToolError("The rates service is down.")


@tool(effect="read")
def archived_rate() -> str:
    """Yesterday's exchange rate."""
    return "1.08"


quoter = Agent(
    name="quoter",
    model="claude-sonnet-5-6",
    prompt="Quote the exchange rate.",
    tools=[live_rate, archived_rate],
    limits=Limits(turns=4),
)


def plan(run: Run, number: int) -> AnotherWay | None:
    if run.fields["agent"] == "quoter" and run.reason == "turn_limit":
        return AnotherWay(turn=1, message="The live service will stay down. Use the archive.")
    return None


def answer(request):
    last = json.dumps(request["messages"][-1])
    if "1.08" in last:
        return "Yesterday's rate was 1.08."
    return call("archived_rate" if "Use the archive" in last else "live_rate")


async def demonstrate(address):
    async with connect(address) as store, asyncio.TaskGroup() as group:
        runs = Runs(store, [quoter], model=ScriptedModel(answer))
        id, start, done = f"quote-{secrets.token_hex(3)}", (await store.info()).position, asyncio.Event()
        group.create_task(Worker(runs).run(done))
        consumer = group.create_task(SecondTry(runs, "second-try", plan, forks=2, after=start).run())
        await runs.start("quoter", "What is a euro in dollars?", id=id, queue=True)
        async for event in store.follow(after=start, types=["run"]):
            if event.entity_id.startswith(id) and event.fields.get("status") in ("failed", "succeeded"):
                run = await runs.get(event.entity_id)
                click.echo(f"{run.id}: {run.status}: {run.output or run.reason}")
                if run.status == "succeeded":
                    break
        consumer.cancel()
        done.set()


@click.command(help=__doc__)
@click.option("--store", help="Keep the runs in this store. By default they go into a temporary file.")
def main(store):
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(demonstrate(store or f"{folder}/demo.db"))


if __name__ == "__main__":
    main()
