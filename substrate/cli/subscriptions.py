"""The commands that manage webhook subscriptions and list cursors. The sending is done by `substrate serve`."""

from collections.abc import Sequence
from typing import Any

import click

from substrate.cli import kit
from substrate.model.subscriptions import Delivery, Subscription
from substrate.store import Store

_OWNER_HELP = "For the operator: this principal's, or with '*' everyone's. Default: your own."
_OWNER = "substrate.owner"


def _remember_owner(context: click.Context, option: click.Parameter, owner: str | None) -> None:
    if owner is not None:
        context.meta[_OWNER] = owner


# The group lists when it is given no command, so it takes the option too.
_owner_option = click.option("--owner", metavar="ID", help=_OWNER_HELP, expose_value=False, callback=_remember_owner)

subscriptions = kit.listing_group(
    "subscriptions",
    "Manage webhooks. Alone, lists them.",
    kit.examples(
        "substrate subscriptions",
        "substrate subscriptions --owner '*'",
        "substrate subscriptions add http://127.0.0.1:8801/ --type task",
        "substrate subscriptions deliveries ID",
    ),
)
_owner_option(subscriptions)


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


@subscriptions.command("list", epilog=kit.examples("substrate subscriptions list --owner '*' --json"))
@_owner_option
@kit.json_option
@kit.with_store()
async def list_(store: Store, as_json: bool) -> None:
    """List the subscriptions, with their owners, lag and failures."""
    owner = click.get_current_context().meta.get(_OWNER)
    hint = "" if owner else " The operator lists everyone's with --owner '*'."
    await kit.print_all(
        kit.paged(store.subscriptions, owner=owner),
        ["id", "owner", "scope", "cursor", "lag", "failed", "first missed", "last", "url"],
        _subscription_row,
        as_json=as_json,
        empty=f"No subscriptions. Make one with `substrate subscriptions add URL`.{hint}",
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


@subscriptions.command(
    epilog=kit.examples("substrate subscriptions seek ID --after 0", "substrate subscriptions seek ID --missed")
)
@click.argument("id")
@click.option("--after", type=int, metavar="POSITION", help="Go on after this position.")
@click.option("--missed", is_flag=True, help="Send everything again, from the first event that was missed.")
@kit.json_option
@kit.with_store()
async def seek(store: Store, id: str, after: int | None, missed: bool, as_json: bool) -> None:
    """Move the cursor, to send events again or to skip them."""
    if missed == (after is not None):
        raise click.UsageError("Give either --after POSITION or --missed.")
    if after is not None:
        return _print(await store.seek(id, after), as_json)
    found = await store.subscription(id)
    if found.owner is None:
        raise click.ClickException("This server does not keep what was missed. Find it in `deliveries`; give --after.")
    if found.first_missed is None:
        kit.note("Nothing was missed, so the cursor stays where it is.")
    elif found.first_missed <= found.cursor:  # Otherwise a replay is on its way there, and moving would skip events.
        found = await store.seek(id, found.first_missed - 1)
    return _print(found, as_json)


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


@click.command(epilog=kit.examples("substrate cursors", "substrate cursors --owner '*' --json"))
@click.option("--owner", metavar="ID", help=_OWNER_HELP)
@kit.limit_option
@kit.json_option
@kit.with_store()
async def cursors(store: Store, owner: str | None, limit: int | None, as_json: bool) -> None:
    """List consumers' saved positions, with their owners and lag."""
    await kit.print_all(
        kit.paged(store.cursors, owner=owner, limit=limit),
        ["owner", "position", "lag", "saved", "name"],
        lambda one: [one.owner, one.position, one.lag, one.updated_at, one.name],
        as_json=as_json,
        empty="No cursors." if owner else "No cursors. The operator lists everyone's with --owner '*'.",
    )


def _print(subscription: Subscription, as_json: bool) -> None:
    if as_json:
        kit.print_json(subscription)
    else:
        rest = subscription.model_dump(exclude={"id", "url", "types", "entity"})
        if last := subscription.last_result:
            rest["last_result"] = f"{_result(last)} at {kit.show(last.attempted_at)}. {last.error or ''}".strip()
        kit.print_pairs({"id": subscription.id, "url": subscription.url, "scope": _scope(subscription), **rest})


def _scope(subscription: Subscription) -> str:
    return subscription.entity or ",".join(subscription.types) or "everything"


def _result(attempt: Delivery) -> str:
    return "ok" if attempt.ok else "failed"


def _subscription_row(one: Subscription) -> list[Any]:
    last = one.last_result and _result(one.last_result)
    return [one.id, one.owner, _scope(one), one.cursor, one.lag, one.failed, one.first_missed, last, one.url]


def _delivery_row(attempt: Delivery) -> list[Any]:
    first, last = attempt.first_position, attempt.last_position
    positions = first if first == last else f"{first}-{last}"
    result = _result(attempt)
    return [attempt.attempted_at, positions, attempt.events, result, attempt.status, attempt.duration_ms, attempt.error]
