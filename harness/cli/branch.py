"""`run fork` and `run rewind`. Each names the effects that it cannot undo before it executes anything."""

import click

from harness.cli.shared import agents_option, contracts_option, execute, quiet_option, report, show_progress
from harness.runs import Runs, new_id
from substrate import Store
from substrate.cli import kit

_OUTCOMES = {"done": "happened", "error": "ended in an error", "unknown": "may have happened"}

_turn_option = click.option(
    "--turn", type=click.IntRange(min=0), required=True, metavar="N", help="Keep turns up to N, with their results."
)
_message_option = click.option("--message", metavar="TEXT", help="A user message to add at that point.")
_queue_option = click.option("--queue", is_flag=True, help="Only queue the run, for a worker.")


@click.command(epilog=kit.examples('substrate run fork dec --turn 2 --id dec-2 --message "Use the new price list."'))
@click.argument("source", metavar="ID")
@_turn_option
@click.option("--id", metavar="NEW", help="The new run's name. Default: made up.")
@_message_option
@_queue_option
@agents_option
@contracts_option
@quiet_option
@kit.json_option
@kit.with_store()
async def fork(
    store: Store,
    source: str,
    turn: int,
    id: str | None,
    message: str | None,
    queue: bool,
    agents: str | None,
    contracts: str | None,
    quiet: bool,
    as_json: bool,
) -> int:
    """Start a new run from just after turn N of another.

    Exits 0 if the run succeeded, 3 if it waits or needs review, and 1 otherwise.
    """
    runs = Runs(store, agents, contracts=contracts, on_record=None if quiet else show_progress)
    await _name_effects(runs, source, turn)
    if id is None:
        id = new_id(source)
        if not (queue or quiet):
            kit.note(f"Run {id}")  # shown first, since resuming after a crash needs it
    work = runs.fork(source, turn=turn, new_id=id, message=message, queue=queue)
    if not queue:
        return await execute(runs, work, as_json=as_json)
    report(await work, as_json=as_json, print_id=True)
    return 0


@click.command(epilog=kit.examples('substrate run rewind dec --turn 2 --message "Use the new price list."'))
@click.argument("id")
@_turn_option
@_message_option
@_queue_option
@agents_option
@contracts_option
@quiet_option
@kit.json_option
@kit.with_store()
async def rewind(
    store: Store,
    id: str,
    turn: int,
    message: str | None,
    queue: bool,
    agents: str | None,
    contracts: str | None,
    quiet: bool,
    as_json: bool,
) -> int:
    """Continue a run from just after turn N, erasing nothing.

    Exits 0 if the run succeeded, 3 if it waits or needs review, and 1 otherwise.
    """
    runs = Runs(store, agents, contracts=contracts, on_record=None if quiet else show_progress)
    await _name_effects(runs, id, turn)
    work = runs.rewind(id, turn=turn, message=message, queue=queue)
    if not queue:
        return await execute(runs, work, as_json=as_json)
    report(await work, as_json=as_json)
    return 0


async def _name_effects(runs: Runs, id: str, turn: int) -> None:
    """This is a warning, so neither --quiet nor --json hides it."""
    effects = await runs.effects_after(id, turn)
    if not effects:
        kit.note(f"No effects happened after turn {turn}.")
        return
    kit.note(f"These effects after turn {turn} have already happened, or may have. The model may ask for them again:")
    for effect in effects:
        call = f"{effect.tool} {kit.to_json(effect.input)}"
        kit.note(kit.plain(f"  turn {effect.turn}: {call} ({_OUTCOMES[effect.outcome]})"))
