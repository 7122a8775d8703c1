"""The links that an entity's fields imply: a value `{"$ref": "type/id"}`, alone or in a list."""

from contextlib import suppress

from substrate.errors import Invalid
from substrate.model import names
from substrate.model.merge import State


def may_refer(state: State) -> bool:
    return b"$" in state.encoded_fields and b'"$ref"' in state.encoded_fields  # one byte is far quicker to look for


def references(state: State) -> set[tuple[str, str]]:
    """Pairs of relation and target. The relation is the field's name. What is not a valid name is only data."""
    found: set[tuple[str, str]] = set()
    if may_refer(state):
        for field, value in state.fields.items():
            for item in value if isinstance(value, list) else [value]:
                if isinstance(item, dict) and item.keys() == {"$ref"}:
                    with suppress(Invalid):
                        found.add((names.label(field, "A relation"), names.entity_name(item["$ref"])))
    return found
