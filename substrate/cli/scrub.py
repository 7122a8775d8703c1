"""The command that removes what deferred erasures left in the database's files."""

import click

from substrate.cli import kit
from substrate.store import Store


@click.command(epilog=kit.examples("substrate scrub"))
@kit.json_option
@kit.with_store()
async def scrub(store: Store, as_json: bool) -> None:
    """Remove the bytes that deferred erasures left on disk.

    One rewrite of the database serves them all, and writers wait meanwhile. With none pending, nothing is rewritten.
    """
    result = await store.scrub()
    if as_json:
        kit.print_json(result)
    elif result.entities:
        kit.say(f"Scrubbed {result.entities:,} erased {'entity' if result.entities == 1 else 'entities'}.")
    else:
        kit.say("No erasure is waiting for a scrub.")
