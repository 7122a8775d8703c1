"""`run start` and `run resume`."""

import functools
import json
import os

import click

from harness.cli.contracts import start_from
from harness.cli.shared import agents_option, contracts_option, execute, quiet_option, report, show_progress
from harness.runs import Runs, new_id
from substrate import Invalid, Store
from substrate.cli import kit


@click.command(
    epilog=kit.examples(
        'substrate run start billing "Invoice December." --agents agents.py',
        """substrate run start billing "Invoice December." --id dec --context '{"customer": "acme"}' --queue""",
        "substrate run start --contract report.toml --agents agents.py",
    )
)
@click.argument("agent", required=False)
@click.argument("request", required=False)
@click.option("--contract", metavar="FILE|DIR", help="Run a contract instead, or a folder of them as a batch.")
@click.option("--id", help="The run's name. The same id and request twice is one run.")
@click.option("--context", metavar="JSON", help="An object for the tools. The model cannot change it.")
@click.option("--budget", metavar="ENTITY", help="A budget that this run shares with others, such as budget/acme.")
@click.option("--queue", is_flag=True, help="Only queue the run, for a worker.")
@agents_option
@quiet_option
@kit.json_option
@kit.with_store(create=True)
async def start(
    store: Store,
    agent: str | None,
    request: str | None,
    contract: str | None,
    id: str | None,
    context: str | None,
    budget: str | None,
    queue: bool,
    agents: str | None,
    quiet: bool,
    as_json: bool,
) -> int:
    """Run AGENT on REQUEST, or a contract.

    Exits 0 if the run succeeded, 3 if it waits or needs review, and 1 otherwise.
    """
    progress = functools.partial(show_progress, named=contract is not None and os.path.isdir(contract))
    runs = Runs(store, agents, on_record=None if quiet else progress)
    if contract is not None:
        if any(each is not None for each in (agent, context, budget)):
            raise click.UsageError("A contract holds its own agent, request, context and budget. Leave those out.")
        return await start_from(runs, contract, id, queue=queue, quiet=quiet, as_json=as_json)
    if agent is None or request is None:
        raise click.UsageError("Give AGENT and REQUEST, or --contract FILE.")
    try:
        given = {} if context is None else json.loads(context)
    except (ValueError, RecursionError) as error:
        raise Invalid(f'--context is not JSON ({error}). Give an object, such as {{"customer": "acme"}}.') from None
    if queue:
        run = await runs.start(agent, request, id=id, context=given, budget=budget, queue=True)
        report(run, as_json=as_json, print_id=True)
        return 0
    if id is None:
        id = new_id(agent)
        if agent in runs.agents and not quiet:
            await runs.connect_model()
            kit.note(f"Run {id}")  # shown first, since resuming after a crash needs it
    return await execute(runs, runs.start(agent, request, id=id, context=given, budget=budget), as_json=as_json)


@click.command(epilog=kit.examples("substrate run resume dec --agents agents.py"))
@click.argument("id")
@agents_option
@contracts_option
@quiet_option
@kit.json_option
@kit.with_store()
async def resume(store: Store, id: str, agents: str | None, contracts: str | None, quiet: bool, as_json: bool) -> int:
    """Continue a run here, taking it over from any other process.

    Exits 0 if the run succeeded, 3 if it waits or needs review, and 1 otherwise.
    """
    runs = Runs(store, agents, contracts=contracts, on_record=None if quiet else show_progress)
    return await execute(runs, runs.resume(id), as_json=as_json)
