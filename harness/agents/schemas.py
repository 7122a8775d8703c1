"""A tool's schema as the model is offered it. One schema that the Messages API refuses would fail every request.

An adapted schema may allow more than the original, against which each call is still checked. A run's requests must
never change, so neither may what `mended` makes of a schema.
"""

import functools
import json
import re
from typing import Any, NamedTuple

from harness.agents.schema_document import (
    COMBINATIONS,
    PROPERTY_NAME,
    REFERENCES,
    Document,
    members,
    reference_of,
    required,
)
from harness.providers.model import Json
from harness.text import clip

_ONE_SCHEMA = ("items", "contains", "additionalProperties", "propertyNames", "not", "if", "then", "else")
_SCHEMAS = (*_ONE_SCHEMA, "unevaluatedItems", "unevaluatedProperties", "contentSchema", "prefixItems", *COMBINATIONS)
# Every reference is pointed anew into one `$defs`, so these have nothing left to do.
_PLACES = ("$schema", "$id", "id", "$anchor", "$dynamicAnchor", "$recursiveAnchor", "$defs", "definitions")
_DEFINED = "#/$defs/"
_RULE_CHARACTERS = 4000


def offered(schema: Json) -> Json:
    """For a new run. A schema that needs no change is returned as it is."""
    document = Document(schema)
    dangling = any(reference_of(part) and document.target(part) is None for part in document.parts)
    doubtful = document.aliases or dangling or reference_of(schema)
    return _Adaptation(document).result() if doubtful else mended(schema)


def mended(schema: Json) -> Json:
    """For a schema that a run has recorded. It is changed only if the API is known to refuse it."""
    return _Adaptation(Document(schema)).result() if _is_refused(json.dumps(schema)) else schema


@functools.lru_cache(maxsize=1024)
def _is_refused(encoded: str) -> bool:
    schema = json.loads(encoded)
    if schema.get("type") != "object" or any(keyword in schema for keyword in COMBINATIONS):
        return True
    return not all(map(PROPERTY_NAME.fullmatch, members(schema, "properties"))) or not _is_valid(schema)


def _is_valid(schema: Json) -> bool:
    """Under draft 2020-12, whichever draft it names."""
    try:
        json.dumps(schema, allow_nan=False)
        return bool(_metaschema().is_valid(schema))
    except ValueError:
        return False


@functools.cache
def _metaschema() -> Any:
    import jsonschema_rs  # a program that declares no tool need not load it

    draft = {"$ref": "https://json-schema.org/draft/2020-12/schema"}
    return jsonschema_rs.Draft202012Validator(draft, offline=True, validate_formats=False)


class _Shape(NamedTuple):
    """What a schema says of an object's properties, with its combinations taken apart."""

    always: dict[str, list[Any]]  # a property fits all of these
    sometimes: dict[str, list[Any]]  # it fits one of these, in those alternatives that name it
    required: list[str]


class _Adaptation:
    def __init__(self, document: Document) -> None:
        self._document = document
        self._older = "/draft-0" in str(document.schema.get("$schema"))
        self._names: dict[int, str] = {}
        self._waiting: list[Any] = []
        self._defined: Json = {}
        self._shapes: dict[str, _Shape] = {}

    def result(self) -> Json:
        top = self._convert(self._document.schema)
        while self._waiting:
            target = self._waiting.pop(0)
            self._defined[self._names[id(target)]] = self._convert(target)
        if any(keyword in top for keyword in ("$ref", *COMBINATIONS)):
            top = self._flatten(top)
        return {**top, "type": "object", **({"$defs": self._defined} if self._defined else {})}

    # Respelling in draft 2020-12

    def _convert(self, part: Any) -> Any:
        if isinstance(part, list):
            return [self._convert(each) for each in part]
        if not isinstance(part, dict):
            return part
        converted: Json = {}
        if (target := self._document.target(part)) is not None:
            converted["$ref"] = _DEFINED + self._define(target, str(reference_of(part)))
        if self._older and "$ref" in part:  # Up to draft 7, what stands beside a reference has no effect.
            part = {key: part[key] for key in ("description", "title") if key in part}
        for keyword, value in _modern(part).items():
            if keyword in _SCHEMAS:
                value = self._convert(value)
            elif keyword in ("properties", "patternProperties", "dependentSchemas", "dependentRequired", "required"):
                value = self._rename(keyword, value)
            if keyword not in (*_PLACES, *REFERENCES) and _is_valid({keyword: value}):
                converted[keyword] = value
        if self._document.aliases.keys() & members(part, "properties"):
            converted.pop("propertyNames", None)
        return converted

    def _rename(self, keyword: str, value: Any) -> Any:
        aliases = self._document.aliases
        if isinstance(value, list):
            return [aliases.get(name, name) if isinstance(name, str) else name for name in value]
        if not isinstance(value, dict):
            return value
        if keyword == "patternProperties":
            return {pattern: self._convert(each) for pattern, each in value.items()}
        renamed = {}
        for name, each in value.items():
            each = self._rename("required", each) if keyword == "dependentRequired" else self._convert(each)
            if keyword == "properties" and name in aliases and isinstance(each, dict):
                each = _noting(each, f"Stands for {json.dumps(name, ensure_ascii=False)}.")
            renamed[aliases.get(name, name)] = each
        return renamed

    def _define(self, target: Any, reference: str) -> str:
        if id(target) not in self._names:
            name = re.sub(r"[^A-Za-z0-9_.-]", "", reference.rpartition("/")[2])[:50] or "arguments"
            while name in self._names.values():
                name += f"_{len(self._names)}"
            self._names[id(target)] = name
            self._waiting.append(target)
        return self._names[id(target)]

    # Making one object of the top

    def _flatten(self, top: Json) -> Json:
        shape = self._shape(top)
        seen = set()
        while (reference := top.pop("$ref", None)) and reference not in seen:
            seen.add(reference)
            if isinstance(target := self._defined[reference.removeprefix(_DEFINED)], dict):
                top = {**target, **top}
        rule = {keyword: top.pop(keyword) for keyword in COMBINATIONS if keyword in top}
        properties = {name: _combined("anyOf", each) for name, each in shape.sometimes.items()}
        properties |= {name: _combined("allOf", each) for name, each in shape.always.items()}
        top |= {"properties": properties, "required": shape.required}
        if not rule:
            return top
        top.pop("unevaluatedProperties", None)
        text = json.dumps(rule, ensure_ascii=False, separators=(",", ":"))
        return _noting(top, f"The arguments must also fit: {clip(text, _RULE_CHARACTERS)}")

    def _shape(self, part: Any) -> _Shape:
        if not isinstance(part, dict):
            return _Shape({}, {}, [])
        shapes = [_Shape({name: [each] for name, each in members(part, "properties").items()}, {}, required(part))]
        if reference := part.get("$ref"):
            if reference not in self._shapes:
                self._shapes[reference] = _Shape({}, {}, [])  # which ends a loop of references
                self._shapes[reference] = self._shape(self._defined[reference.removeprefix(_DEFINED)])
            shapes.append(self._shapes[reference])
        shapes += map(self._shape, part.get("allOf", ()))
        shapes += [_either([*map(self._shape, part[key])]) for key in ("anyOf", "oneOf") if key in part]
        names = list(dict.fromkeys(name for each in shapes for name in each.required))
        return _Shape(_gather([each.always for each in shapes]), _gather([each.sometimes for each in shapes]), names)


def _either(shapes: list[_Shape]) -> _Shape:
    choices = [
        each.sometimes | {name: [_combined("allOf", schemas)] for name, schemas in each.always.items()}
        for each in shapes
    ]
    named = _gather(choices)
    always = {name: [_combined("anyOf", named[name])] for name in named if all(name in s.always for s in shapes)}
    return _Shape(always, named, [name for name in shapes[0].required if all(name in s.required for s in shapes)])


def _gather(maps: list[dict[str, list[Any]]]) -> dict[str, list[Any]]:
    # Compared as text, since Python takes 1 for true.
    gathered: dict[str, Json] = {}
    for each in maps:
        for name, schemas in each.items():
            gathered.setdefault(name, {}).update({json.dumps(schema): schema for schema in schemas})
    return {name: list(schemas.values()) for name, schemas in gathered.items()}


def _combined(keyword: str, schemas: list[Any]) -> Any:
    return schemas[0] if len(schemas) == 1 else {keyword: schemas}


def _noting(part: Json, note: str) -> Json:
    return {**part, "description": f"{part.get('description', '')} {note}".strip()}


def _modern(part: Json) -> Json:
    """A copy in which the keywords of older drafts have their present names."""
    part = dict(part)
    rest = part.pop("additionalItems", True)
    if isinstance(part.get("items"), list):
        part |= {"prefixItems": part["items"], "items": rest}
    for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if part.get(exclusive) is True and bound in part:
            part[exclusive] = part.pop(bound)
    for name, needs in members(part, "dependencies").items():
        keyword = "dependentRequired" if isinstance(needs, list) else "dependentSchemas"
        part[keyword] = {**members(part, keyword), name: needs}
    part.pop("dependencies", None)
    return part
