"""What a gate is, what it may look at, and what it answers. A gate's settings are checked when it is made."""

import inspect
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, TypeAlias

from pydantic import AfterValidator, Field, PlainValidator

from harness.agents.tools import check_seconds
from harness.contracts import values
from harness.contracts.values import InnerPath, List, Table, Text, Words, as_json, give, refuse, wrong
from substrate import Store, json_schema

Kind = Literal["command", "function", "schema", "file", "entity", "health"]
GateLike: TypeAlias = "Gate | Sequence[str] | Mapping[str, Any] | Callable[..., Any]"

_KINDS: tuple[Kind, ...] = ("command", "function", "schema", "file", "entity")
_OPTIONS = {
    "command": {"retry_on"},
    "function": set(),
    "schema": {"file"},
    "file": {"contains", "sha256"},
    "entity": {"fields"},
}
_Entity = Annotated[Text, Field(pattern="^[^/]+/.+$"), give("an entity's name, as type/id")]
_Digest = Annotated[Text, Field(pattern="^[0-9a-fA-F]{64}$"), give("64 hexadecimal digits"), AfterValidator(str.lower)]
_ExitCode = Annotated[int, Field(strict=True, ge=1, le=255), give("a whole number from 1 to 255")]


@dataclass(frozen=True)
class Scene:
    """What a gate may look at. `output` is the model's last answer."""

    folder: Path
    store: Store
    run_id: str = ""
    context: Mapping[str, Any] = field(default_factory=dict)
    output: str = ""
    wrapper: Sequence[str] = ()


@dataclass(frozen=True)
class Verdict:
    """`broken` means that the gate could not start. `retry` says whether a failure allows another attempt."""

    result: Literal["passed", "failed", "broken"]
    output: str = ""
    retry: bool = True
    kind: Kind = "function"

    @property
    def passed(self) -> bool:
        return self.result == "passed"


def _qualified(function: Any) -> str:
    # The module's name is left out, since it depends on whether the file was run, imported or named by --agents.
    return str(getattr(function, "__qualname__", ""))


def _function(value: Any) -> Any:
    if not callable(value) or not _qualified(value):
        raise wrong(value, "a named Python function (a contract file cannot name one)")
    try:
        if (signature := inspect.signature(value)).parameters:
            signature.bind(None)
    except (TypeError, ValueError):
        raise wrong(_qualified(value), "a function that takes a Scene, or nothing") from None
    return value


def _schema(schema: Mapping[str, Any]) -> Mapping[str, Any]:
    if not schema:
        raise refuse("is empty, so it checks nothing. Say what the JSON must hold.")
    try:
        json_schema.check_schema(schema)
    except json_schema.BrokenSchema as error:
        raise refuse(str(error)) from None
    return schema


def _seconds(value: Any) -> float:
    check_seconds("It", value)
    return int(value) if value == int(value) else float(value)


@dataclass(frozen=True, kw_only=True)
class Gate:
    """One deterministic check: a `command`, a `function`, a `schema`, a `file` or an `entity`."""

    command: Words | None = None
    function: Annotated[Callable[..., Any], PlainValidator(_function)] | None = None  # takes a Scene, or nothing
    schema: Annotated[Table, AfterValidator(_schema)] | None = None  # checks `file`, or else the model's answer
    file: InnerPath | None = None
    entity: _Entity | None = None  # {run_id} and {context.KEY} are filled in
    contains: Text | None = None
    sha256: _Digest | None = None
    fields: Table | None = None
    retry_on: List[_ExitCode] | None = None  # the only exit codes that allow another attempt
    timeout_seconds: Annotated[float, PlainValidator(_seconds)] = 600

    def __post_init__(self) -> None:
        values.parse_fields(self, Gate)
        given = _given(self).keys() - {"timeout_seconds"}
        if self.command == () or given.isdisjoint(_KINDS):
            raise refuse('checks nothing. Give a command such as ["pytest", "-q"], or a file, schema or entity.')
        if extra := given - {self.kind} - _OPTIONS[self.kind]:
            raise refuse(f"does not go with a {self.kind} gate. Remove it, or give it a step of its own.", min(extra))

    @property
    def kind(self) -> Kind:
        return next(kind for kind in _KINDS if getattr(self, kind) is not None)


def as_gate(value: Any) -> Gate:
    if isinstance(value, Gate):
        return value
    if isinstance(value, Mapping):
        return values.build(Gate, value)
    if callable(value):
        return Gate(function=value)
    return Gate(command=values.parse(Words, value))


AnyGate = Annotated[Gate, PlainValidator(as_gate)]


def gate_record(gate: Gate) -> dict[str, Any]:
    given = _given(gate)
    if gate.function:
        given["function"] = _qualified(gate.function)
    return values.table({"kind": gate.kind, **given})


def describe_gate(gate: Gate) -> str:
    """For people and for the model to read. Never run."""
    if gate.command:
        return shlex.join(gate.command)
    if gate.function:
        return f"the function {_qualified(gate.function)}"
    if gate.schema is not None:
        return f"{gate.file or 'the answer'} is JSON that fits the schema {as_json(gate.schema)}"
    if gate.file:
        holds = f" and contains {as_json(gate.contains)}" if gate.contains else ""
        return f"the file {gate.file} exists{holds}" + (f" and has the SHA-256 {gate.sha256}" if gate.sha256 else "")
    return f"the entity {gate.entity} " + (f"has {as_json(gate.fields)}" if gate.fields else "exists")


def _given(gate: Gate) -> dict[str, Any]:
    return {name: value for name, value in values.fields_of(gate).items() if value is not None}
