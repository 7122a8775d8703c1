"""The commands that look across entities: by link, by time and by text."""

from collections.abc import Sequence
from typing import Any

import click

from substrate.cli import kit
from substrate.cli.read import content, print_snapshots
from substrate.model.records import Link, SearchPage
from substrate.store import Store


@click.command(epilog=kit.examples("substrate links bug/7"))
@click.argument("entity")
@kit.limit_option
@kit.json_option
@kit.with_store()
async def links(store: Store, entity: str, limit: int | None, as_json: bool) -> None:
    """List the links from an entity and to it. A target that is not live is marked."""
    await kit.print_all(
        kit.paged(store.links, entity, limit=limit),
        ["from", "relation", "to", "made by"],
        lambda link: [link.source, link.relation, _marked_target(link), "$ref" if link.automatic else "link"],
        as_json=as_json,
        empty="No links.",
    )


def _marked_target(link: Link) -> str:
    return link.to if link.target_state in ("live", None) else f"{link.to} ({link.target_state})"


@click.command(epilog=kit.examples("substrate timeline --type bug --since 2026-12-25T00:00:00Z"))
@click.option("--type", "types", multiple=True, metavar="TYPE", help="Only this type of entity. May be repeated.")
@click.option("--since", metavar="TIME", help="From this time on, given with its zone.")
@click.option("--until", metavar="TIME", help="Before this time.")
@click.option("--descending", is_flag=True, help="Newest first.")
@kit.limit_option
@kit.json_option
@kit.with_store()
async def timeline(store: Store, types: Sequence[str], as_json: bool, **options: Any) -> None:
    """List observations by when they happened."""
    await kit.print_all(
        kit.paged(store.timeline, types=types, **options),
        ["observed", "entity", "writer", "op", "kind", "content"],
        lambda fact: [fact.observed_at, fact.entity, fact.writer.id, fact.op, fact.kind, content(fact)],
        as_json=as_json,
        empty="No observations then.",
    )


@click.command(
    epilog=kit.examples("substrate search login crash --type bug", "substrate search --semantic 'no way in'")
)
@click.argument("words", nargs=-1, required=True)
@click.option("--type", metavar="TYPE", help="Only this type of entity.")
@click.option("--semantic", is_flag=True, help="Rank by meaning. Needs `substrate embed`.")
@click.option("--wait", is_flag=True, help="After a large import: wait until all of it is indexed.")
@click.option("--limit", type=click.IntRange(min=1), default=20, show_default=True, metavar="N", help="Show at most N.")
@kit.json_option
@kit.with_store()
async def search(store: Store, words: Sequence[str], wait: bool, as_json: bool, **options: Any) -> None:
    """Find entities by the text of their fields."""
    behind = False

    async def fetch(**asked: Any) -> SearchPage:
        nonlocal behind
        page = await store.search(" ".join(words), **asked)
        while wait and page.behind:  # Each search indexes some more.
            page = await store.search(" ".join(words), **asked)
        behind |= page.behind
        return page

    await print_snapshots(kit.paged(fetch, **options), as_json=as_json)
    if behind:
        kit.note("Recent changes are not all indexed yet, so matches may be missing. Add --wait to index them first.")
