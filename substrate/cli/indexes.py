"""The commands that manage field indexes."""

import click

from substrate import hints
from substrate.cli import kit
from substrate.cli.read import print_hint
from substrate.store import Store

indexes = kit.listing_group(
    "indexes",
    "Manage the indexes on fields. Alone, lists them.",
    kit.examples("substrate indexes", "substrate indexes create task status", "substrate indexes drop task status"),
)


@indexes.command("list", epilog=kit.examples("substrate indexes list --json"))
@kit.json_option
@kit.with_store()
async def list_(store: Store, as_json: bool) -> None:
    """List the indexes. One that is unfinished is not used: create it again to finish it."""
    await kit.print_all(
        kit.paged(store.indexes),
        ["type", "field", "state"],
        lambda index: [index.type, index.field, "ready" if index.ready else "unfinished"],
        as_json=as_json,
        empty="No indexes. Make one with `substrate indexes create TYPE FIELD`.",
    )


@indexes.command(epilog=kit.examples("substrate indexes create task status", "substrate indexes create task meta.area"))
@click.argument("type")
@click.argument("field")
@kit.json_option
@kit.with_store(create=True)
async def create(store: Store, type: str, field: str, as_json: bool) -> None:
    """Index a field or a path of TYPE, and wait until that is done. The store stays in use meanwhile."""
    index = await store.create_index(type, field)
    if as_json:
        kit.print_json(index)
    else:
        kit.say(f"The index on {index.field} of {index.type} is ready.")
        print_hint(await hints.about_nothing(store, index.type, {index.field: {"$exists": True}}))


@indexes.command(epilog=kit.examples("substrate indexes drop task status"))
@click.argument("type")
@click.argument("field")
@kit.json_option
@kit.with_store()
async def drop(store: Store, type: str, field: str, as_json: bool) -> None:
    """Remove an index. No answer changes."""
    await store.drop_index(type, field)
    if as_json:
        kit.print_json({"type": type, "field": field, "dropped": True})
    else:
        kit.say(f"Dropped the index on {field} of {type}.")
