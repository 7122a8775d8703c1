"""The commands that read entities and events."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing
from typing import Any

import click

from substrate import hints
from substrate.cli import kit, values
from substrate.model.events import Scope
from substrate.model.limits import MAX_PAGE
from substrate.model.records import Observation, Page, Snapshot
from substrate.store import Store

where_option = click.option(
    "--where", multiple=True, metavar="CONDITION", help="KEY=VALUE; also != < <= > >=, or a JSON object."
)


@click.command(
    epilog=kit.examples(
        "substrate get task/42",
        "substrate get task/42 --version 1",
        "substrate get task/42 --at 2026-12-25T10:00:00Z --provenance",
        "substrate get task/42 --json",
    )
)
@click.argument("entity")
@click.option("--version", type=int, metavar="N", help="As it was at this version.")
@click.option("--observation", metavar="ID", help="As it was just after this observation.")
@click.option("--at", metavar="TIME", help="As it was at this time, given with its zone.")
@click.option("--provenance", is_flag=True, help="Show who set each field, when, and by which observation.")
@kit.json_option
@kit.with_store()
async def get(store: Store, entity: str, provenance: bool, as_json: bool, **past: Any) -> None:
    """Show an entity, now or in the past."""
    snapshot = await store.get(entity, **past)
    if as_json:
        kit.print_json(snapshot)
        return
    deleted = ", deleted" if snapshot.deleted else ""
    kit.say(f"{snapshot.entity} at version {snapshot.version}{deleted}, updated {kit.show(snapshot.updated_at)}")
    if provenance:
        await _print_provenance(store, snapshot)
    else:
        kit.print_pairs({key: spell(value) for key, value in snapshot.fields.items()})
    if snapshot.pinned:
        kit.say(f"Pinned: {kit.plain(', '.join(snapshot.pinned))}")
    if snapshot.conflicts:
        kit.say(f"In conflict: {kit.plain(', '.join(snapshot.conflicts))}. --json shows the writes that lost.")


@click.command(
    "list",
    epilog=kit.examples(
        "substrate list",
        "substrate list task --where status=open --where 'priority>=2' --order -priority",
        'substrate list task --where \'{"status": {"$in": ["open", "new"]}}\' --json',
        "substrate list --order '-$updated' --limit 10",
    ),
)
@click.argument("type", required=False)
@where_option
@click.option("--order", metavar="KEY", help="A field, path or $updated; - descends. Default: by name.")
@click.option("--prefix", help="Only ids of TYPE that begin with this.")
@click.option("--conflicts", is_flag=True, help="Only those in which a write lost to a concurrent one.")
@kit.limit_option
@kit.json_option
@kit.with_store()
async def list_(store: Store, type: str | None, where: Sequence[str], as_json: bool, **options: Any) -> None:
    """List entities, of one type or of all."""
    conditions, hint = values.conditions(where) or None, None

    async def fetch(**asked: Any) -> Page[Snapshot]:
        nonlocal hint
        page = await store.list(type, where=conditions, **asked)
        if not (page.items or as_json or asked.get("after") or asked["conflicts"]):
            hint = await hints.about_nothing(store, type, conditions, asked["prefix"])
        return page

    await print_snapshots(kit.paged(fetch, **options), as_json=as_json)
    print_hint(hint)


def print_hint(hint: str | None) -> None:
    if hint:
        kit.note(f"Note: {kit.plain(hint)}")


async def print_snapshots(snapshots: AsyncIterator[Snapshot], *, as_json: bool) -> None:
    await kit.print_all(
        snapshots,
        ["entity", "version", "updated", "fields"],
        lambda snapshot: [snapshot.entity, snapshot.version, snapshot.updated_at, " ".join(_words(snapshot.fields))],
        as_json=as_json,
        empty="No entities match.",
    )


@click.command(epilog=kit.examples("substrate history task/42", "substrate history task/42 --after 1 --json"))
@click.argument("entity")
@click.option("--after", type=int, default=0, metavar="VERSION", help="Start after this version.")
@kit.limit_option
@kit.json_option
@kit.with_store()
async def history(store: Store, entity: str, as_json: bool, **options: Any) -> None:
    """List an entity's observations, oldest first."""
    await kit.print_all(
        kit.paged(store.history, entity, **options),
        ["version", "recorded", "writer", "op", "kind", "content"],
        lambda fact: [fact.version, fact.recorded_at, fact.writer.id, fact.op, fact.kind, content(fact)],
        as_json=as_json,
        empty="No observations after that version.",
    )


@click.command(
    epilog=kit.examples(
        "substrate tail",
        "substrate tail --after 0 --type task --type bug",
        "substrate tail --entity task/42 --no-follow",
    )
)
@click.option("--after", type=int, metavar="POSITION", help="Start after this position; 0 is the start. Default: now.")
@click.option("--type", "types", multiple=True, metavar="TYPE", help="Only this type of entity. May be repeated.")
@click.option("--entity", metavar="ENTITY", help="Only this entity.")
@click.option("--no-follow", is_flag=True, help="Print the events so far (all, without --after), and exit.")
@kit.json_option
@kit.store_options
def tail(after: int | None, types: Sequence[str], entity: str | None, no_follow: bool, as_json: bool) -> None:
    """Print events as they happen.

    Each line is one CloudEvent in JSON, with or without --json.
    """
    scope = Scope.of(types, entity)
    asyncio.run(_print_past(scope, after or 0) if no_follow else kit.until_stopped(_print_live(scope, after)))


async def _print_past(scope: Scope, after: int) -> None:
    async with kit.open_store() as store:
        end = (await store.info()).position  # busy writers must not keep this going for ever
        while True:
            page = await store.events(after=after, types=scope.types, entity=scope.entity, limit=MAX_PAGE)
            for event in page.items:
                kit.print_json(event)
            if not page.items or (after := page.next) >= end:
                return


async def _print_live(scope: Scope, after: int | None) -> None:
    async with kit.open_store(create=True) as store:
        if after is None:
            after = (await store.info()).position
            if not kit.wants_json():
                kit.note(f"Waiting for events after position {after}. Add --after 0 for the earlier ones.")
        async with aclosing(store.follow(after=after, types=scope.types, entity=scope.entity)) as events:
            async for event in events:
                kit.print_json(event)


async def _print_provenance(store: Store, snapshot: Snapshot) -> None:
    wanted, setters = set(snapshot.provenance.values()), {}
    async for fact in kit.paged(store.history, snapshot.entity, limit=snapshot.version):
        if fact.id in wanted:
            setters[fact.id] = fact
    rows = []
    for key, value in snapshot.fields.items():
        setter = setters[snapshot.provenance[key]]
        rows.append([key, setter.version, setter.writer.id, setter.recorded_at, setter.id, spell(value)])
    kit.print_table(["field", "version", "writer", "recorded", "observation", "value"], rows, empty="No fields.")


def spell(value: Any) -> str:
    """A value as `observe` would read it back: text is quoted only where it could be taken for something else."""
    bare = isinstance(value, str) and value == value.strip() != "" and value.isprintable() and not values.is_json(value)
    return value if bare else kit.to_json(value)


def _words(fields: dict[str, Any]) -> list[str]:
    spelled = {key: spell(value) for key, value in fields.items()}
    return [f"{key}={kit.to_json(fields[key]) if ' ' in text else text}" for key, text in spelled.items()]


def content(fact: Observation) -> str:
    parts = _words(fact.fields)
    if fact.erased:
        parts.append("(erased)")
    if fact.link:
        parts.append(f"({fact.link['relation']} {fact.link['to']})")
    if fact.stated_name:
        parts.append(f"(says it is {fact.stated_name})")
    if fact.source:
        parts.insert(0, f"(from {fact.source.get('entity')} at version {fact.source.get('version')})")
    if fact.unset:
        parts.append(f"({'unpinned' if fact.op == 'unpin' else 'unset'}: {', '.join(fact.unset)})")
    if fact.shadowed:
        parts.append(f"(shadowed: {', '.join(fact.shadowed)})")
    if fact.body is not None:
        parts.append(f"(body: {spell(fact.body)})")
    return " ".join(parts)
