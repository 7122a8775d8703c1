"""`substrate demo`. However it ends, its processes end too, and a temporary folder is removed."""

import asyncio
import shlex
import signal
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import click

from substrate.cli import kit


@click.command(epilog=kit.examples("substrate demo", "substrate demo --folder tour"))
@click.option(
    "--folder",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Keep the stores and logs in this new or empty folder. Default: a temporary one.",
)
def demo(folder: Path | None) -> None:
    """Take a one-minute tour, with a scripted model and no key.

    It starts a run, kills it, lets a worker finish it, approves a step, forks, syncs and verifies. On a terminal it
    then serves the inspector until Ctrl-C. It uses none of your stores, tokens or keys.
    """
    with ExitStack() as stack:
        place = _prepared(folder) if folder else Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="demo-")))
        finished = asyncio.Event()
        asyncio.run(kit.until_stopped(_demo(place, finished, kept=folder is not None)))
    if not finished.is_set():
        click.get_current_context().exit(130)
    if folder:
        database = shlex.quote(str(place / "substrate.db"))
        kit.say(f"\nTo inspect the result, open the link printed by: substrate serve --store {database}")


async def _demo(folder: Path, finished: asyncio.Event, *, kept: bool) -> None:
    from consumers.demo.stage import DemoFailed  # here, so that `substrate --help` does not load the tour
    from consumers.demo.tour import FORK, toured

    asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, signal.raise_signal, signal.SIGTERM)
    try:
        async with toured(folder, kit.say) as link:
            finished.set()
            if link and sys.stdin.isatty() and sys.stdout.isatty():
                kit.say(f"\nOpen the inspector, where the run {FORK} waits for your approval:\n")
                kit.say(f"   {link}\n")
                kit.say(f"The link works once. Later, sign in with the token in {folder / 'substrate.db.token'}.")
                kit.say("Press Ctrl-C to stop." if kept else "Press Ctrl-C to stop, and remove the demo's files.")
                await asyncio.Event().wait()
            elif not kept:
                kit.say("\nTo open the inspector on the result, run this on a terminal, or keep it with --folder DIR.")
    except DemoFailed as failure:
        hint = f"The logs are in {folder / 'logs'}." if kept else "To keep the logs, run it again with --folder DIR."
        raise click.ClickException(f"{failure}\n{hint}") from None


def _prepared(folder: Path) -> Path:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if any(folder.iterdir()):
            raise click.ClickException(f"{folder} is not empty. Give --folder a new or empty one.")
        (folder / "logs").mkdir(mode=0o700)
    except OSError as error:
        raise click.ClickException(f"Cannot use {folder}: {error.strerror}. Choose another --folder.") from None
    return folder.resolve()
