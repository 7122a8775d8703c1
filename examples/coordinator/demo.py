"""Fans out to five child runs on one worker slot and one budget. The model is a script, so no key is needed."""

import asyncio
import json
import secrets
import tempfile
from pathlib import Path

import click

from consumers import Worker
from harness import Runs
from harness.testing import ScriptedModel, call, reply
from substrate import connect

CITIES = ["Lisbon", "Oslo", "Quito", "Seoul", "Tunis"]


def text(content):
    return content if isinstance(content, str) else "".join(block.get("text", "") for block in content)


def scripted(scout_seconds):
    def answer(request):
        last = request["messages"][-1]["content"]
        if not request.get("tools"):
            city = text(last).removeprefix("Report on ").rstrip(".")
            return reply(f"{city} has {len(city)} letters.", delay_seconds=scout_seconds)
        if len(request["messages"]) == 1:
            return call("survey", cities=CITIES)
        scouts = json.loads(text(last[0]["content"]))["runs"].values()
        return " ".join(sorted(scout["output"] or f"[{scout['reason']}]" for scout in scouts))

    return ScriptedModel(answer)


async def demonstrate(address, stop_early):
    async with connect(address) as store:
        runs = Runs(store, Path(__file__).with_name("agents.py"), model=scripted(3600 if stop_early else 0))
        id = f"survey-{secrets.token_hex(3)}"
        budget = f"budget/{id}"
        start = (await store.observe(budget, {"limit_microdollars": 500_000, "spent_microdollars": 0})).position
        await runs.start("coordinator", f"Compare {', '.join(CITIES)}.", id=id, budget=budget, queue=True)

        done = asyncio.Event()
        async with asyncio.TaskGroup() as group:
            group.create_task(Worker(runs, concurrency=1).run(done))
            statuses = {}
            async for event in store.follow(after=start, types=["run"]):
                member = event.entity_id in statuses or id in (event.entity_id, event.fields.get("parent"))
                if not member or "status" not in event.changed:
                    continue
                statuses[event.entity_id] = status = event.fields["status"]
                click.echo(f"{status:<10}{event.entity_id}")
                if stop_early and event.entity_id != id and status == "running":
                    await runs.stop(id, reason="The conference is off.")
                if set(statuses.values()) <= {"succeeded", "failed", "stopped"}:
                    break
            done.set()

        run = await runs.get(id)
        click.echo(f"\n{run.status}: {run.output or run.reason}")
        click.echo(f"{len(statuses)} runs spent {(await store.get(budget)).fields['spent_microdollars']} microdollars.")


@click.command(help=__doc__)
@click.option("--store", help="Keep the runs in this store. By default they go into a temporary file.")
@click.option("--stop", is_flag=True, help="Stop the coordinator while its first child is at work.")
def main(store, stop):
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(demonstrate(store or f"{folder}/demo.db", stop))


if __name__ == "__main__":
    main()
