"""What a gate is, what it may look at, and what it answers. A gate that exists is well formed."""

import dataclasses
import inspect
import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, TypeAlias

from harness.agents import schemas
from harness.agents.tools import check_seconds
from harness.contracts import values
from harness.contracts.values import as_json, refuse, wrong
from substrate import Store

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


@dataclass(frozen=True, kw_only=True)
class Gate:
    """One deterministic check: a `command`, a `function`, a `schema`, a `file` or an `entity`."""

    command: Sequence[str] | None = None
    function: Callable[..., Any] | None = None  # takes a Scene, or nothing
    schema: Mapping[str, Any] | None = None  # checks `file`, or else the model's answer
    file: str | None = None
    entity: str | None = None  # {run_id} and {context.KEY} are filled in
    contains: str | None = None
    sha256: str | None = None
    fields: Mapping[str, Any] | None = None
    retry_on: Sequence[int] | None = None  # the only exit codes that allow another attempt
    timeout_seconds: float = 600

    def __post_init__(self) -> None:
        values.normalise(
            self,
            optional=True,
            command=values.words,
            function=_function,
            schema=_schema,
            file=values.inner_path,
            entity=_entity,
            contains=values.text,
            sha256=_digest,
            fields=values.table,
            retry_on=values.each(values.whole(1, 255)),
        )
        values.normalise(self, timeout_seconds=_seconds)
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
    return Gate(command=values.words(value))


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
    names = (each.name for each in dataclasses.fields(gate))
    return {name: value for name in names if (value := getattr(gate, name)) is not None}


def _qualified(function: Any) -> str:
    # Not its module, whose name depends on whether the file was run, imported or named by --agents.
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


def _schema(value: Any) -> dict[str, Any]:
    if not (schema := values.table(value)):
        raise refuse("is empty, so it checks nothing. Say what the JSON must hold.")
    try:
        schemas.check_schema(schema)
    except schemas.BrokenSchema as error:
        raise refuse(str(error)) from None
    return schema


def _entity(value: Any) -> str:
    if not re.fullmatch(r"[^/]+/.+", name := values.text(value)):
        raise wrong(value, "an entity's name, as type/id")
    return name


def _digest(value: Any) -> str:
    if not re.fullmatch("[0-9a-f]{64}", digest := values.text(value).lower()):
        raise wrong(value, "64 hexadecimal digits")
    return digest


def _seconds(value: Any) -> float:
    check_seconds("It", value)
    return int(value) if value == int(value) else float(value)
