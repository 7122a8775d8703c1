"""`substrate triage`."""

import shlex
from typing import Any

import click

from consumers.triage import Triage
from harness.contracts import Contract
from substrate import Store
from substrate.cli import kit


def _words(context: click.Context, option: click.Parameter, value: str | None) -> list[str] | None:
    try:
        return None if value is None else shlex.split(value)
    except ValueError as error:
        raise click.BadParameter(f"{error}.") from None


@click.command(
    short_help="Turn each new bug into a branch and a pull request.",
    epilog=kit.examples(
        "substrate triage --contract fix.toml --agents agents.py --repo ~/shop",
        "substrate triage --contract fix.toml --listen 127.0.0.1:8801 --pr-command 'gh pr create --draft'",
    ),
)
@click.option("--contract", required=True, metavar="FILE", help="What a fix must pass. Its gates run in the worktree.")
@click.option("--agents", metavar="FILE|MODULE", help="Where the agents are defined. [env: SUBSTRATE_AGENTS]")
@click.option("--repo", default=".", metavar="DIR", help="The git repository. Default: the current folder.")
@click.option("--base", metavar="BRANCH", help="The branch that fixes start from. Default: the one checked out.")
@click.option("--remote", metavar="NAME", help="Where to push. Default: the only remote, else origin.")
@click.option("--worktrees", metavar="DIR", help="Where agents work. Default: $XDG_STATE_HOME/substrate/worktrees.")
@click.option("--pr-command", callback=_words, metavar="COMMAND", help="Opens a pull request. Default: gh pr create.")
@click.option("--pr-lookup", callback=_words, metavar="COMMAND", help="Prints a branch's pull request, if it has one.")
@click.option("--listen", metavar="HOST:PORT", help="Receive bugs by webhook here. Default: follow the stream.")
@click.option("--url", metavar="URL", help="How the server reaches --listen, if that differs.")
@click.option("--concurrency", type=click.IntRange(1, 100), default=2, show_default=True, help="Bugs at a time.")
@kit.with_store(create=True)
async def triage(store: Store, contract: str, listen: str | None, url: str | None, **options: Any) -> None:
    """Have an agent fix each new bug in a git worktree, and open a pull request once the contract's gates pass.

    Gates run code that the agent wrote. Unless you trust every reporter, put a sandbox in the contract's wrapper.
    """
    kit.setup_logging()
    await Triage(store, Contract.load(contract), **options).run(kit.stop_event(), listen=listen, url=url)
