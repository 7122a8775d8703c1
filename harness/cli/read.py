"""`run show` and `run list`. They need neither the agents nor a key."""

import os
import typing
from datetime import UTC, datetime
from typing import Any

import click

from harness import Checkpoint
from harness.cli.advice import abandoned, next_step
from harness.cli.shared import agents_option, dollars
from harness.journal import read_setup
from harness.runs import Runs
from harness.status import Run, Status
from substrate import NotFound, Store, SubstrateError
from substrate.cli import kit


@click.command(epilog=kit.examples("substrate run show dec", "substrate history run/dec    # every turn and result"))
@click.argument("id")
@agents_option
@kit.json_option
@kit.with_store()
async def show(store: Store, id: str, agents: str | None, as_json: bool) -> None:
    """Show where a run stands, and what to do next."""
    runs = Runs(store, agents)
    run = await runs.get(id)
    if as_json:
        kit.print_json(run)
        return
    kit.print_pairs(await _overview(store, run))
    if run.output:
        kit.say(f"\n{run.output}")
    checkpoints = [each async for each in kit.paged(runs.checkpoints, id)]
    answers = [await _answer(store, each) for each in checkpoints]
    for checkpoint, answer in zip(checkpoints, answers, strict=True):
        await _print_checkpoint(store, checkpoint, answer)
    if run.reason == "effect_unknown":
        await _print_in_doubt(store, run)
    answered = run.status == "waiting" and any(answers)
    if run.status == "queued" or abandoned(run) or answered:
        agent = kit.show(run.fields["agent"])
        kit.say(f"\nThis run is waiting for a worker that has the agent {agent} and matching tools.")
        if agents or os.environ.get("SUBSTRATE_AGENTS"):
            kit.say(kit.plain(await _fit(runs, id)))
    if advice := next_step(run, [each.step for each in await undecided(runs, id)]):
        kit.say(f"\n{kit.plain(advice)}")


@click.command("list", epilog=kit.examples("substrate run list", "substrate run list --status needs_review --json"))
@click.option("--status", type=click.Choice(typing.get_args(Status)), help="Only runs with this status.")
@click.option("--agent", help="Only this agent's runs.")
@click.option("--parent", metavar="ID", help="Only this run's children.")
@kit.limit_option
@kit.json_option
@kit.with_store()
async def list_(store: Store, as_json: bool, **options: Any) -> None:
    """List runs, the most recently changed first."""
    await kit.print_all(
        kit.paged(Runs(store).list, **options),
        ["run", "agent", "status", "turns", "tokens", "cost", "updated", "reason"],
        _row,
        as_json=as_json,
        empty="No runs match. Start one with `substrate run start`.",
    )


async def undecided(runs: Runs, id: str) -> list[Checkpoint]:
    """The run's steps that a person can still approve or reject."""
    asking = [each async for each in kit.paged(runs.checkpoints, id) if each.condition.get("approval")]
    return [each for each in asking if await _answer(runs.store, each) is None]


async def _answer(store: Store, checkpoint: Checkpoint) -> str | None:
    """What has settled an open checkpoint, though no process has acted on it yet."""
    if decision := await _fields(store, f"approval/{checkpoint.run}/{checkpoint.step}"):
        return "approved" if decision.get("approved") else "rejected"
    return "expired" if datetime.fromisoformat(str(checkpoint.expires_at)) <= datetime.now(UTC) else None


async def _overview(store: Store, run: Run) -> dict[str, Any]:
    setup, fields = await read_setup(store, run.entity), run.fields
    limits, source = fields["limits"], fields.get("forked_from")
    most = "no limit" if limits.get("dollars") is None else dollars(limits["dollars"] * 1e6)
    return {
        "run": run.id,
        "agent": setup.agent,
        "model": setup.parameters["model"],
        "prompt sha256": setup.prompt.get("sha256"),
        "prompt commit": setup.prompt.get("commit"),
        "request": setup.request,
        "parent": fields.get("parent"),
        "forked from": source and f"{source['run']}, after turn {source['turn']}",
        "status": _status(run),
        "reason": run.reason,
        "detail": fields.get("detail"),
        "turns": f"{fields['turns']:,} of {limits['turns']:,}",
        "tokens": f"{fields['tokens']:,} of {limits['tokens']:,} ({limits['output_tokens']:,} output tokens a reply)",
        "active": f"{fields['active_seconds']:,.1f} of {limits['active_seconds']:,g} seconds",
        "cost": f"{dollars(fields['microdollars'])} of {most}",
        "budget": await _budget(store, fields["budget"]) if fields.get("budget") else None,
        "in flight": ", ".join(fields["in_flight"]) or None,
        "lease until": fields.get("lease_expires_at"),
        "updated": run.updated_at,
    }


async def _budget(store: Store, entity: str) -> str:
    fields = await _fields(store, entity)
    return f"{entity}: {dollars(fields.get('spent_microdollars', 0))} of {dollars(fields.get('limit_microdollars'))}"


async def _print_checkpoint(store: Store, checkpoint: Checkpoint, answer: str | None) -> None:
    opened = (await store.history(f"checkpoint/{checkpoint.run}/{checkpoint.step}", limit=1)).items[0]
    terms = {name: term for name, term in checkpoint.condition.items() if term not in (None, [], {})}
    kit.say()
    kit.print_pairs(
        {
            "step": checkpoint.step,
            "goal": checkpoint.goal,
            "waits for": "an approval" if terms.get("approval") else terms or "its deadline",
            "answer": answer,
            "expires": checkpoint.expires_at,
            "inputs hash": checkpoint.inputs_hash,
            **opened.body,
        }
    )


async def _print_in_doubt(store: Store, run: Run) -> None:
    calls = {
        block["id"]: block
        async for fact in kit.paged(store.history, run.entity)
        if fact.kind == "model_turn"
        for block in fact.body["content"]
        if block["type"] == "tool_use" and block["id"] in run.fields["in_flight"]
    }
    for id, call in calls.items():
        kit.say()
        kit.print_pairs({"call in doubt": id, "tool": call["name"], "input": call["input"]})


async def _fit(runs: Runs, id: str) -> str:
    try:
        misfit = await runs.misfit(id)
    except SubstrateError as error:  # a broken agents file must not hide the run
        return f"The agents named here cannot be checked. {error}"
    return f"The agents named here do not fit: {misfit}." if misfit else "The agents named here fit."


async def _fields(store: Store, entity: str) -> dict[str, Any]:
    try:
        return (await store.get(entity)).fields
    except NotFound:
        return {}


def _row(run: Run) -> list[object]:
    get = run.fields.get
    cost = dollars(get("microdollars"))
    return [run.id, get("agent"), _status(run), get("turns"), get("tokens"), cost, run.updated_at, run.reason]


def _status(run: Run) -> str:
    return "running (lease expired)" if abandoned(run) else run.status
