"""The commands that manage webhook subscriptions. The sending is done by `substrate serve`."""

from collections.abc import Sequence
from typing import Any

import click

from substrate.cli import kit
from substrate.model.subscriptions import Delivery, Subscription
from substrate.store import Store

subscriptions = kit.listing_group(
    "subscriptions",
    "Manage webhooks. Alone, lists them.",
    kit.examples(
        "substrate subscriptions",
        "substrate subscriptions add http://127.0.0.1:8801/ --type task",
        "substrate subscriptions deliveries ID",
    ),
)


@subscriptions.command(
    epilog=kit.examples(
        "substrate subscriptions add http://127.0.0.1:8801/ --type task",
        "substrate subscriptions add http://127.0.0.1:8801/ --after 0 --max-batch 100 --json",
    )
)
@click.argument("url")
@click.option("--type", "types", multiple=True, metavar="TYPE", help="Only this type of entity. May be repeated.")
@click.option("--entity", metavar="ENTITY", help="Only this entity.")
@click.option("--after", type=int, metavar="POSITION", help="Start after this position; 0 is the start. Default: now.")
@click.option("--max-batch", type=int, default=1, metavar="N", help="Above 1, send batches of up to N events.")
@kit.json_option
@kit.with_store(create=True)
async def add(store: Store, url: str, types: Sequence[str], as_json: bool, **options: Any) -> None:
    """Send events to URL, and print the signing secret.

    `substrate serve` does the sending, and gives each event one attempt. For retries, use `substrate forward`.
    """
    _print(await store.subscribe(url, types=types or None, **options), as_json)
    if not as_json:
        kit.note("Keep the secret: it is not shown again. Events are sent while `substrate serve` runs.")


@subscriptions.command("list", epilog=kit.examples("substrate subscriptions list --json"))
@kit.json_option
@kit.with_store()
async def list_(store: Store, as_json: bool) -> None:
    """List the subscriptions, with their lag and failures."""
    await kit.print_all(
        kit.paged(store.subscriptions),
        ["id", "scope", "cursor", "lag", "failed", "url"],
        lambda one: [one.id, _scope(one), one.cursor, one.lag, one.failed, one.url],
        as_json=as_json,
        empty="No subscriptions. Make one with `substrate subscriptions add URL`.",
    )


@subscriptions.command(epilog=kit.examples("substrate subscriptions show ID"))
@click.argument("id")
@kit.json_option
@kit.with_store()
async def show(store: Store, id: str, as_json: bool) -> None:
    """Show one subscription."""
    _print(await store.subscription(id), as_json)


@subscriptions.command(epilog=kit.examples("substrate subscriptions deliveries ID --limit 20"))
@click.argument("id")
@kit.limit_option
@kit.json_option
@kit.with_store()
async def deliveries(store: Store, id: str, limit: int | None, as_json: bool) -> None:
    """List recent attempts, newest first."""
    await kit.print_all(
        kit.paged(store.deliveries, id, limit=limit),
        ["attempted", "positions", "events", "result", "status", "ms", "error"],
        _delivery_row,
        as_json=as_json,
        empty="No attempts yet. Events are sent while `substrate serve` runs.",
    )


@subscriptions.command(epilog=kit.examples("substrate subscriptions seek ID --after 0"))
@click.argument("id")
@click.option("--after", type=int, required=True, metavar="POSITION", help="Go on after this position.")
@kit.json_option
@kit.with_store()
async def seek(store: Store, id: str, after: int, as_json: bool) -> None:
    """Move the cursor, to send events again or to skip them."""
    _print(await store.seek(id, after), as_json)


@subscriptions.command(epilog=kit.examples("substrate subscriptions remove ID"))
@click.argument("id")
@kit.json_option
@kit.with_store()
async def remove(store: Store, id: str, as_json: bool) -> None:
    """End a subscription."""
    await store.unsubscribe(id)
    if as_json:
        kit.print_json({"id": id, "removed": True})
    else:
        kit.say(f"Removed {id}.")


def _print(subscription: Subscription, as_json: bool) -> None:
    if as_json:
        kit.print_json(subscription)
    else:
        rest = subscription.model_dump(exclude={"id", "url", "types", "entity"})
        kit.print_pairs({"id": subscription.id, "url": subscription.url, "scope": _scope(subscription), **rest})


def _scope(subscription: Subscription) -> str:
    return subscription.entity or ",".join(subscription.types) or "everything"


def _delivery_row(attempt: Delivery) -> list[Any]:
    first, last = attempt.first_position, attempt.last_position
    positions = first if first == last else f"{first}-{last}"
    result = "ok" if attempt.ok else "failed"
    return [attempt.attempted_at, positions, attempt.events, result, attempt.status, attempt.duration_ms, attempt.error]
