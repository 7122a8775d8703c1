"""`substrate run`: a thin layer over `Runs`."""

import click

from harness.cli.execute import resume, start
from harness.cli.read import list_, show
from substrate.cli import kit


@click.group(
    commands=[start, resume, show, list_],
    epilog=kit.examples(
        'substrate run start billing "Invoice December." --agents agents.py --id dec',
        "substrate run resume dec --agents agents.py",
        "substrate run show dec",
    ),
)
@kit.store_options
def run() -> None:
    """Start, resume and inspect agents' runs."""
