"""The commands that say what a store holds without listing it."""

from collections.abc import Sequence
from typing import Any

import click

from substrate import hints
from substrate.cli import kit, values
from substrate.cli.read import print_hint, spell, where_option
from substrate.model.records import Count, Page, TypeSummary
from substrate.store import Store


@click.command(
    epilog=kit.examples(
        "substrate count task",
        "substrate count task --where status=open --group-by owner",
        "substrate count task --group-by status --group-by meta.area --sum hours --json",
    )
)
@click.argument("type")
@where_option
@click.option("--prefix", help="Only ids of TYPE that begin with this.")
@click.option("--group-by", multiple=True, metavar="KEY", help="Count each value of this apart. May be repeated.")
@click.option("--sum", multiple=True, metavar="KEY", help="Add up this field's numbers. May be repeated.")
@kit.limit_option
@kit.json_option
@kit.with_store()
async def count(
    store: Store,
    type: str,
    where: Sequence[str],
    group_by: Sequence[str],
    sum: Sequence[str],
    as_json: bool,
    **options: Any,
) -> None:
    """Count entities, in groups and with sums."""
    conditions, hint = values.conditions(where) or None, None

    async def fetch(**asked: Any) -> Page[Count]:
        nonlocal hint
        page = await store.count(type, where=conditions, group_by=group_by, sum=sum, **asked)
        if not (as_json or asked.get("after")):
            hint = await hints.about_counts(store, type, conditions, asked["prefix"], page.items)
        return page

    def row(item: Count) -> list[Any]:
        return [*(spell(item.group[name]) for name in group_by), item.count, *(item.sum[name] for name in sum)]

    await kit.print_all(
        kit.paged(fetch, **options),
        [*group_by, "count", *(f"sum of {name}" for name in sum)],
        row,
        as_json=as_json,
        empty="No entities match.",
    )
    print_hint(hint)


@click.command(epilog=kit.examples("substrate describe", "substrate describe task", "substrate describe task --json"))
@click.argument("type", required=False)
@kit.json_option
@kit.with_store()
async def describe(store: Store, type: str | None, as_json: bool) -> None:
    """List the types, or show one's fields and schema."""
    if type is None or as_json:
        types = kit.paged(store.describe, type)
        await kit.print_all(
            types, ["type", "count"], lambda it: [it.type, it.count], as_json=as_json, empty="No entities."
        )
    else:
        _print_type((await store.describe(type)).items[0])


def _print_type(summary: TypeSummary) -> None:
    sample = "" if summary.sampled is None else f". The fields are those of {summary.sampled:,} of them."
    kit.say(f"{summary.type}: {summary.count:,} {'entity' if summary.count == 1 else 'entities'}{sample}")
    rows = [[name, field.count, ", ".join(field.kinds)] for name, field in (summary.fields or {}).items()]
    kit.print_table(
        ["field", "count", "kinds"],
        rows,
        empty="No fields." if summary.count else "List the types with `substrate describe`.",
    )
    if summary.json_schema is not None:
        kit.say(f"Schema: {kit.to_json(summary.json_schema)}")
