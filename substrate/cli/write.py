"""The commands that write. Each sends one observation, and prints its receipt once it is on disk."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any

import click

from substrate import hints
from substrate.cli import kit, values
from substrate.cli.read import print_hint
from substrate.errors import Gone, NotFound, SubstrateError
from substrate.model import jsontext
from substrate.model.limits import StoreLimits
from substrate.model.records import Receipt
from substrate.model.writes import Write, check_writes
from substrate.store import Store
from substrate.textfiles import read_text

_LIMITS = StoreLimits()
_SHOWN_CHARACTERS = 80  # a longer result of an update is in the receipt that --json prints


def _stack(*options: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def decorate(command: Any) -> Any:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


_field_options = _stack(
    click.argument("pairs", nargs=-1, metavar="[KEY=VALUE]..."),
    click.option("--text", multiple=True, metavar="KEY=VALUE", help="Set a field to text, even if it looks like JSON."),
    click.option("--unset", multiple=True, metavar="KEY", help="Remove a field."),
)
_write_options = _stack(
    click.option("--kind", help="Your own label for this observation."),
    click.option("--body", metavar="VALUE", help="JSON or text that is kept in the history only."),
    click.option("--body-file", metavar="FILE", help="Read the body from a file, or from standard input with -."),
    click.option("--expect", multiple=True, metavar="KEY=VALUE", help="Write only if the field has this value."),
    click.option("--expect-where", multiple=True, metavar="CONDITION", help="Write only if it holds, as 'tries<3'."),
    click.option("--expect-version", type=int, metavar="N", help="Write only at this version. 0: must not exist."),
    click.option("--idempotency-key", metavar="KEY", help="Sent again with this key, the write happens once."),
    click.option("--observed-at", metavar="TIME", help="When it happened, such as 2026-12-25T10:00:00Z."),
    click.option("--caused-by", metavar="ID", help="The observation that led to this one."),
    kit.json_option,
    kit.store_options,
)


@click.command(
    epilog=kit.examples(
        "substrate observe task/42 status=open priority=2 'tags=[\"ui\"]' 'title=Fix the login'",
        "substrate observe task/42 --text release=1.10 --unset owner",
        "substrate observe task/42 owner=ana --expect owner=null",
        'substrate observe task/42 --merge \'checks={"qa": "passed"}\' --increment tries=1 --append notes=seen',
        "substrate observe task/42 --kind comment --body 'Seen again.' --idempotency-key mail-7",
    )
)
@click.argument("entity")
@_field_options
@click.option("--merge", multiple=True, metavar="KEY=PATCH", help="Change some keys of an object; null removes one.")
@click.option("--increment", multiple=True, metavar="KEY=NUMBER", help="Add to a number.")
@click.option("--append", multiple=True, metavar="KEY=VALUE", help="Add an item, or a list's items, to a list.")
@_write_options
def observe(merge: Sequence[str], increment: Sequence[str], append: Sequence[str], **given: Any) -> None:
    """Set fields of an entity, creating it if need be.

    ENTITY is type/id. A VALUE that is JSON is stored as JSON (2, true, null, [1]); anything else is text (open, 007).
    """
    given |= {"merge": values.operands(merge), "increment": values.amounts(increment), "append": values.items(append)}
    _send("observe", **given)


@click.command(epilog=kit.examples("substrate correct task/42 priority=1 --writer ana"))
@click.argument("entity")
@_field_options
@_write_options
def correct(**given: Any) -> None:
    """Set fields and pin them against later observations."""
    _send("correct", **given)


@click.command(epilog=kit.examples("substrate unpin task/42 priority"))
@click.argument("entity")
@click.argument("unset", nargs=-1, required=True, metavar="KEY...")
@_write_options
def unpin(**given: Any) -> None:
    """Let observations change pinned fields again."""
    _send("unpin", **given)


@click.command(epilog=kit.examples("substrate delete task/42", "substrate delete task/42 --expect status=done"))
@click.argument("entity")
@_write_options
def delete(**given: Any) -> None:
    """Hide an entity. Its history stays."""
    _send("delete", **given)


@click.command(epilog=kit.examples("substrate undelete task/42"))
@click.argument("entity")
@_write_options
def undelete(**given: Any) -> None:
    """Show a deleted entity again."""
    _send("restore", **given)


@click.command(
    epilog=kit.examples("substrate fork task/42 task/43", "substrate fork task/42 task/44 --version 1 owner=ben")
)
@click.argument("source")
@click.argument("entity", metavar="NEW")
@click.option("--version", type=int, metavar="N", help="Start from this version of SOURCE. Default: the latest.")
@click.option("--observation", metavar="ID", help="Start from just after this observation.")
@_field_options
@_write_options
def fork(source: str, version: int | None, observation: str | None, **given: Any) -> None:
    """Make a new entity from a snapshot of another.

    NEW has the same type as SOURCE, and inherits its fields and history.
    """
    given["from"] = {"entity": source, "version": version, "observation": observation}
    _send("fork", **given)


@click.command(epilog=kit.examples("substrate link task/42 fixes bug/7"))
@click.argument("entity")
@click.argument("relation")
@click.argument("to")
@_write_options
def link(relation: str, to: str, **given: Any) -> None:
    """Relate one entity to another."""
    _send("link", link={"relation": relation, "to": to}, **given)


@click.command(epilog=kit.examples("substrate unlink task/42 fixes bug/7"))
@click.argument("entity")
@click.argument("relation")
@click.argument("to")
@_write_options
def unlink(relation: str, to: str, **given: Any) -> None:
    """Take back a link."""
    _send("unlink", link={"relation": relation, "to": to}, **given)


@click.command(epilog=kit.examples("substrate erase person/7", "substrate erase run/dec --cascade --yes"))
@click.argument("entity")
@click.option("--cascade", is_flag=True, help="Erase its forks too.")
@click.option("--no-scrub", is_flag=True, help="Leave its bytes for `substrate scrub`.")
@click.option("--yes", is_flag=True, help="Do not ask first.")
@_write_options
def erase(yes: bool, no_scrub: bool, **given: Any) -> None:
    """Destroy all of an entity's content, for good.

    Its name can never be used again. To hide it and keep its history, use delete.
    """
    if not yes:
        click.confirm(f"Erase {kit.plain(given['entity'])}? This cannot be undone.", abort=True, err=True)
    _send("erase", scrub=not no_scrub, **given)
    if no_scrub and not given["as_json"]:
        kit.note("Its bytes stay on disk until `substrate scrub`.")


def _send(
    op: str,
    *,
    as_json: bool,
    body: str | None,
    body_file: str | None,
    expect: Sequence[str],
    expect_where: Sequence[str],
    expect_version: int | None,
    pairs: Sequence[str] = (),
    text: Sequence[str] = (),
    **members: Any,
) -> None:
    if body_file is not None:
        if body is not None:
            raise click.UsageError("Give --body or --body-file, not both.")
        body = read_text(body_file, _LIMITS.request_bytes, keep_line_ends=True)
    if body is not None:
        members["body"] = values.value(body)
    if expect or expect_where or expect_version is not None:
        where = values.conditions(expect_where)
        members["expect"] = {"version": expect_version, "fields": values.pairs(expect), "where": where}
    # Checked before the store is opened, so that a mistake leaves no empty store behind.
    [write] = check_writes([{"op": op, "fields": values.pairs(pairs, text), **members}], _LIMITS)
    receipt = asyncio.run(_commit(write))

    for key, stored in values.pairs(pairs).items():
        if isinstance(stored, str) and stored.startswith("{"):
            kit.note(f"Note: {kit.plain(key)} is not valid JSON, so it was stored as text. Check its quotes.")
        elif key.endswith(("+", "-")):
            kit.note(f"Note: this set a field named {kit.plain(key)}. To add to a number, use --increment KEY=NUMBER.")
    print_hint(hints.about_fields(values.pairs(pairs)))
    if as_json:
        kit.print_json(receipt)
    else:
        kit.say(kit.plain(_describe(receipt, op)))


async def _commit(write: Write) -> Receipt:
    async with kit.open_store(create=write.op == "observe") as store:
        await hints.refuse_paths(store, write.entity, [name for names in write.updates.values() for name in names])
        receipt = await store.write(write)
        if write.op == "link" and write.link:
            await _note_if_not_live(store, write.link.to)
        return receipt


async def _note_if_not_live(store: Store, target: str) -> None:
    """Whoever may link to an entity may read it, so this tells nothing that `get` would not."""
    try:
        await store.get(target)
    except Gone as gone:
        state = "erased" if gone.details.get("erased") else "deleted"
        kit.note(f"Note: the link leads to {kit.plain(target)}, which is {state}.")
    except NotFound:
        kit.note(f"Note: the link leads to {kit.plain(target)}, which is missing. Check the name, or create it.")
    except SubstrateError as error:  # The link is saved, so the command must not fail now.
        kit.note(f"Note: whether {kit.plain(target)} exists could not be checked ({error.code}).")


def _describe(receipt: Receipt, op: str) -> str:
    state = {"delete": "deleted ", "restore": "shown again ", "erase": "erased "}.get(op, "")
    sentences = [f"{receipt.entity} is {state}at version {receipt.version} (position {receipt.position})."]
    if receipt.replayed:
        sentences = [f"Already recorded as version {receipt.version} of {receipt.entity}. Nothing new was written."]
    elif receipt.changed:
        sentences.append(f"Changed: {', '.join(receipt.changed)}.")
    for name, value in (receipt.fields or {}).items():
        if len(shown := jsontext.encode(value).decode()) <= _SHOWN_CHARACTERS:
            sentences.append(f"{name} {'became' if receipt.replayed else 'is'} {shown}.")
    if receipt.shadowed:
        sentences.append(f"Pinned, so not changed: {', '.join(receipt.shadowed)}. See `substrate unpin`.")
    return " ".join(sentences)
