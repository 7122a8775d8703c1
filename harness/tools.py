"""Tools. A function's signature gives its schema, and no argument reaches it without passing that signature."""

import inspect
import json
import math
import re
import typing
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal, overload

from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, ValidationError, create_model
from pydantic.json_schema import GenerateJsonSchema

from substrate import Invalid, Store

Effect = Literal["read", "idempotent", "at_most_once"]
Function = Callable[..., Any]

DEFAULT_TIMEOUT_SECONDS = 300
_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_PROBLEMS_SHOWN = 10


@dataclass(frozen=True)
class ToolContext:
    """What a tool may know beside its arguments. None of it comes from the model."""

    run_id: str
    context: Mapping[str, Any]
    idempotency_key: str
    store: Store


@dataclass(frozen=True)
class Tool:
    """Made by `@tool`. Calling it calls the function, so it can be tested as one."""

    name: str
    description: str
    input_schema: dict[str, Any]
    effect: Effect
    timeout_seconds: float
    function: Function
    validate: Callable[[Any], dict[str, Any]]  # the model's input to keyword arguments, or ValueError
    context_parameter: str | None

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self.function(*arguments, **keywords)


@overload
def tool(function: Function, /) -> Tool: ...
@overload
def tool(
    *, effect: Effect = ..., name: str | None = ..., timeout_seconds: float = ...
) -> Callable[[Function], Tool]: ...
def tool(
    function: Function | None = None,
    /,
    *,
    effect: Effect = "at_most_once",
    name: str | None = None,
    timeout_seconds: float = DEFAULT_TIMEOUT_SECONDS,
) -> Tool | Callable[[Function], Tool]:
    """Make a plain or async function a tool. `effect` says whether a call that was cut short may run again."""
    if effect not in typing.get_args(Effect):
        raise Invalid(f"A tool's effect is {effect!r}. Use read, idempotent or at_most_once.")
    check_seconds("A tool's timeout_seconds", timeout_seconds)

    def make(function: Function) -> Tool:
        chosen = name or getattr(function, "__name__", "")
        if not callable(function) or not _NAME.fullmatch(chosen):
            raise Invalid(f"{function!r} cannot be a tool. Give a function named with 1 to 64 letters, digits, _ or -.")
        try:
            arguments, context_parameter = _read_signature(function, chosen)
            schema = arguments.model_json_schema(schema_generator=_Untitled)
        except (NameError, PydanticUserError) as error:
            cause = str(error).splitlines()[0].partition(". ")[0]
            raise Invalid(f"The tool {chosen} has a parameter that JSON cannot carry: {cause}.") from None
        del schema["title"]
        return Tool(
            name=chosen,
            description=inspect.getdoc(function) or "",
            input_schema=schema,
            effect=effect,
            timeout_seconds=timeout_seconds,
            function=function,
            validate=lambda given: _validate(arguments, given),
            context_parameter=context_parameter,
        )

    return make if function is None else make(function)


def check_seconds(what: str, value: Any) -> None:
    if type(value) not in (int, float) or not 0 < value < math.inf:
        raise Invalid(f"{what} is {value!r}. Give a number of seconds above 0.")


class _Untitled(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def _read_signature(function: Function, name: str) -> tuple[type[BaseModel], str | None]:
    hints = typing.get_type_hints(function, include_extras=True)
    fields: dict[str, Any] = {}
    context_parameter = None
    for parameter in inspect.signature(function).parameters.values():
        hint = hints.get(parameter.name, ToolContext if parameter.name == "ctx" else Any)
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise Invalid(f"The tool {name} takes {parameter}. Use only parameters that can be passed by name.")
        if hint in (ToolContext, ToolContext | None):
            context_parameter = parameter.name
            continue
        default = ... if parameter.default is parameter.empty else parameter.default
        # Under an alias, a parameter may have a name that pydantic keeps for itself, such as `schema`.
        fields[f"argument_{len(fields)}"] = (Annotated[hint, Field(alias=parameter.name)], default)
    return create_model(name, __config__=ConfigDict(extra="forbid"), **fields), context_parameter


def _validate(arguments: type[BaseModel], given: Any) -> dict[str, Any]:
    try:
        # Going through JSON also copies, so a tool cannot alter the transcript through its arguments.
        checked = arguments.model_validate_json(json.dumps(given), strict=True)
    except ValidationError as error:
        problems = (f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors()[:_PROBLEMS_SHOWN])
        raise ValueError("; ".join(problems)) from None
    return {str(field.alias): getattr(checked, name) for name, field in arguments.model_fields.items()}
