"""`run show` and `run list`. They need neither the agents nor a key."""

import typing
from datetime import UTC, datetime

import click

from harness.journal import read_setup
from harness.runs import Runs
from harness.status import Run, Status
from substrate import Store
from substrate.cli import kit


@click.command(epilog=kit.examples("substrate run show dec", "substrate history run/dec    # every turn and result"))
@click.argument("id")
@kit.json_option
@kit.with_store()
async def show(store: Store, id: str, as_json: bool) -> None:
    """Show where a run stands."""
    run = await Runs(store).get(id)
    if as_json:
        kit.print_json(run)
        return
    setup, fields = await read_setup(store, run.entity), run.fields
    kit.print_pairs(
        {
            "run": run.id,
            "agent": setup.agent,
            "model": setup.parameters["model"],
            "request": setup.request,
            "status": _status(run),
            "reason": run.reason,
            "detail": fields["detail"],
            "turns": f"{fields['turns']:,} of {setup.limits['turns']:,}",
            "tokens": f"{fields['tokens']:,} of {setup.limits['tokens']:,}",
            "active": f"{fields['active_seconds']:,.1f} of {setup.limits['active_seconds']:,g} seconds",
            "in flight": ", ".join(fields["in_flight"]) or None,
            "lease until": fields["lease_expires_at"],
            "updated": run.updated_at,
        }
    )
    if run.output:
        kit.say(f"\n{run.output}")


@click.command("list", epilog=kit.examples("substrate run list", "substrate run list --status needs_review --json"))
@click.option("--status", type=click.Choice(typing.get_args(Status)), help="Only runs with this status.")
@click.option("--agent", help="Only this agent's runs.")
@kit.limit_option
@kit.json_option
@kit.with_store()
async def list_(store: Store, status: str | None, agent: str | None, limit: int | None, as_json: bool) -> None:
    """List runs, the most recently changed first."""
    await kit.print_all(
        kit.paged(Runs(store).list, status=status, agent=agent, limit=limit),
        ["run", "agent", "status", "turns", "tokens", "updated", "reason"],
        _row,
        as_json=as_json,
        empty="No runs match. Start one with `substrate run start`.",
    )


def _row(run: Run) -> list[object]:
    get = run.fields.get
    return [run.id, get("agent"), _status(run), get("turns"), get("tokens"), run.updated_at, run.reason]


def _status(run: Run) -> str:
    abandoned = run.status == "running" and run.available_at is not None and run.available_at < datetime.now(UTC)
    return "running (lease expired)" if abandoned else run.status
