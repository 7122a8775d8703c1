"""What a row of any format means: the fields that an entity should have, or one observation to record once."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, NamedTuple, get_args

from substrate.errors import Invalid
from substrate.model import admission, names
from substrate.model.limits import StoreLimits
from substrate.model.records import Observation, Snapshot
from substrate.model.writes import Op, Write, check_writes
from substrate.transfer import cells

LIMITS = StoreLimits()
_WRITE_KEYS = {field.alias or name for name, field in Write.model_fields.items()}
_OWN_KEYS = _WRITE_KEYS | Snapshot.model_fields.keys() | Observation.model_fields.keys()


@dataclass(frozen=True)
class Options:
    """How to read a file. Whatever is None is worked out from the file."""

    format: str | None = None
    type: str | None = None
    id_column: str | None = None
    encoding: str | None = None
    decimal: str | None = None
    text_columns: Collection[str] = ()
    unset_blank: bool = False
    dry_run: bool = False

    def naming_columns(self) -> list[str]:
        """The columns that may name a row's entity, best first."""
        if self.id_column:
            return [cells.fold(self.id_column).lower()]
        return ["entity", "id"] if self.type else ["entity"]

    def how_to_name(self) -> str:
        if self.type:
            return f"Name the column that holds the ids with --id; {self.id_column or 'id'!r:.80} was not found."
        return "Add an entity column with values such as task/42, or give --type, with --id if the column is not id."

    def entity(self, column: str, value: Any) -> str:
        """The entity that `value` names, in one of the `naming_columns`."""
        if value is None or value == "":
            raise Invalid(f"The row has no {column}. Fill it in, or remove the row.")
        if type(value) not in (str, int):
            raise Invalid(f"The {column} {value!r:.80} is not text or a whole number. Put it in quotes.")
        if column != "entity" or self.id_column:
            return names.entity_name(f"{self.type}/{value}")
        entity = names.entity_name(str(value))
        if self.type and names.type_of(entity) != self.type:
            raise Invalid(f"{entity} is not of the type {self.type}. Leave --type out, or name the ids with --id.")
        return entity


class Row(NamedTuple):
    """`write` is recorded as it is if it has an idempotency key. Otherwise only what differs from the store is."""

    line: int
    write: dict[str, Any]
    blank: Collection[str] = ()  # the columns whose cells are empty
    pinned: bool = False  # whether this is an exported snapshot that had pins


def checked(row: Row) -> Row:
    """Refuse now whatever every store would refuse."""
    [write] = check_writes([row.write], LIMITS)
    [draft] = admission.draft([write], LIMITS)
    if not write.unset and len(draft.change) > LIMITS.snapshot_bytes + len('{"fields":}'):
        raise Invalid(f"The fields take more than the {LIMITS.snapshot_bytes:,} bytes of a snapshot. Shorten them.")
    return row


def from_object(line: int, given: Any, options: Options) -> Row:
    """A flat object, a snapshot, an exported observation, or a write as `POST /v1/observations` takes it."""
    if not isinstance(given, dict):
        raise Invalid(f'{given!r:.40} is not a JSON object. Each row is one, such as {{"entity": "task/42"}}.')
    nested = isinstance(given.get("fields"), dict) or given.get("op") in get_args(Op)
    if nested and "entity" in given and given.keys() <= _OWN_KEYS and not options.id_column:
        return _from_record(line, {**given, "entity": options.entity("entity", given["entity"])})
    for column in options.naming_columns():
        keys = [key for key in given if cells.fold(key).lower() == column]
        if len(keys) > 1:
            raise Invalid(f"Both {keys[0]!r:.80} and {keys[1]!r:.80} could name the entity. Rename one.")
        if keys:
            fields = {key: value for key, value in given.items() if key != keys[0]}
            return Row(line, {"entity": options.entity(column, given[keys[0]]), "fields": fields})
    if given.get("type") in ("entity", "relation") and f"{given['type']}Type" in given:
        raise Invalid("This is a row of the MCP memory server's file. Import it with --format mcp-memory.")
    for key, value in given.items():
        if isinstance(value, list) and value and isinstance(value[0], dict):
            raise Invalid(
                f"The object names no entity. If the rows are in {key!r:.80}, pass just those: "
                f"jq .{key:.80} FILE | substrate import -. Otherwise: {options.how_to_name()}"
            )
    raise Invalid(f"The row names no entity. {options.how_to_name()}")


def _from_record(line: int, given: dict[str, Any]) -> Row:
    write = {key: value for key, value in given.items() if key in _WRITE_KEYS and value is not None}
    if given.get("erased"):
        raise Invalid("This observation was erased, so it has nothing to import. Remove the row.")
    if "hash" in given and "id" in given:
        names.split_observation_id(given["id"])
        write["idempotency_key"] = f"import:{given['id']}"
        if write.get("op") == "unpin":
            write.pop("fields", None)  # the store copies the values itself
        if isinstance(write.get("fields"), dict) and isinstance(unset := write.get("unset"), list):
            # A fork's observation also shows what it copied and then unset.
            write["fields"] = {name: value for name, value in write["fields"].items() if name not in unset}
        if isinstance(source := write.get("from"), dict):
            write["from"] = {"entity": source.get("entity"), "version": source.get("version")}
    elif given.get("deleted"):
        raise Invalid("This is the snapshot of a deleted entity. Remove the row, or its key deleted.")
    elif "idempotency_key" not in write:
        if write.get("op") == "observe":
            del write["op"]
        if extra := write.keys() - {"entity", "fields", "unset"}:
            raise Invalid(f"A write with {min(extra)} would be recorded at each import. Give it an idempotency_key.")
    return Row(line, write, pinned=bool(given.get("pinned")))
