"""The commands that open a type to guests, and give it a schema."""

from collections.abc import Sequence
from typing import Any, get_args

import click

from substrate.cli import kit
from substrate.errors import Invalid, SubstrateError
from substrate.model import jsontext
from substrate.model.principals import Guests, Policy
from substrate.store import Store
from substrate.textfiles import read_text

_MAX_SCHEMA_BYTES = 2**20
_HEADINGS = ["type", "guests", "guest_fields", "schema"]


policies = kit.listing_group(
    "policies",
    "Manage guests' access and schemas, by type. Alone, lists them.",
    kit.examples("substrate policies", "substrate policies set bug --guests own"),
)


@policies.command("list", epilog=kit.examples("substrate policies list --json"))
@kit.json_option
@kit.with_store()
async def list_(store: Store, as_json: bool) -> None:
    """List the policies. A type without one is closed to guests."""
    empty = "No policies, so every type is closed to guests. Open one with `substrate policies set TYPE --guests MODE`."
    await kit.print_all(kit.paged(store.policies), _HEADINGS, _row, as_json=as_json, empty=empty)


@policies.command(
    "set",
    epilog=kit.examples(
        "substrate policies set bug --guests own --guest-field title --guest-field steps",
        "substrate policies set task --schema task.schema.json",
        "substrate policies set bug --guests closed",
    ),
)
@click.argument("type")
@click.option("--guests", type=click.Choice(get_args(Guests)), default="closed", show_default=True, help="See above.")
@click.option("--guest-field", "fields", multiple=True, metavar="KEY", help="Guests write only these. May be repeated.")
@click.option("--schema", metavar="FILE|JSON", help="A JSON Schema for the snapshot's fields. - is standard input.")
@kit.json_option
@kit.with_store(create=True)
async def set_(
    store: Store, type: str, guests: Guests, fields: Sequence[str], schema: str | None, as_json: bool
) -> None:
    """Replace the whole policy of TYPE: what is left out goes back to its default.

    \b
    closed  Guests may do nothing.
    read    They may read.
    submit  They may create, and no more.
    own     They may create, then read and follow up on what they created.
    open    They may read, create and observe.
    """
    stated = None if schema is None else _read_schema(schema)
    policy = await store.set_policy(type, guests=guests, guest_fields=list(fields) or None, schema=stated)
    if as_json:
        kit.print_json(policy)
    else:
        kit.print_pairs(dict(zip(_HEADINGS, _row(policy), strict=True)))


def _read_schema(given: str) -> dict[str, Any]:
    inline = given.lstrip().startswith("{")
    text, name = (given, "The schema") if inline else (read_text(given, _MAX_SCHEMA_BYTES), given)
    try:
        schema = jsontext.parse(text.encode(errors="surrogateescape"))
    except SubstrateError as error:
        raise type(error)(f"{name}: {error}") from None
    if not isinstance(schema, dict):
        raise Invalid(f'{name} is not a JSON object. Write a schema like {{"required": ["title"]}}.')
    return schema


def _row(policy: Policy) -> list[Any]:
    return [policy.type, policy.guests, policy.guest_fields, policy.json_schema]
