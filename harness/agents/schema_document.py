"""Finding one's way in a tool's JSON Schema: where its references lead, and what its properties are called."""

import hashlib
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import unquote, urldefrag, urljoin

from harness.providers.model import Json
from substrate.json_schema.references import BASE, parts

PROPERTY_NAME = re.compile(r"[a-zA-Z0-9_.-]{1,64}")  # what the Messages API allows
REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
COMBINATIONS = ("allOf", "anyOf", "oneOf")

Change = Callable[[Any, list[Json]], Any]  # given a value and the schemas that may apply to it


class Document:
    def __init__(self, schema: Json) -> None:
        self.schema = schema
        self.parts: list[Json] = []
        self._bases: dict[int, str] = {}
        self._places: dict[str, Any] = {BASE: schema}
        for part, base, _ in parts(schema):
            self.parts.append(part)
            self._bases[id(part)] = address = urldefrag(base).url
            self._places.setdefault(base.removesuffix("#"), part)
            for anchor in filter(None, (part.get("$anchor"), part.get("$dynamicAnchor"))):
                self._places[f"{address}#{anchor}"] = part
        self.aliases = _aliases({name for part in self.parts for name in members(part, "properties")})

    def target(self, part: Json) -> Any:
        """The schema that this part refers to. None if it has no reference, or one that leads outside."""
        if (reference := reference_of(part)) is None:
            return None
        base = self._bases.get(id(part), BASE)
        address, fragment = urldefrag(base + reference if reference.startswith("#") else urljoin(base, reference))
        if not (fragment := unquote(fragment)).startswith("/"):
            return self._places.get(f"{address}#{fragment}" if fragment else address)
        found: Any = self._places.get(address)
        try:
            for step in fragment.split("/")[1:]:
                found = found[int(step) if isinstance(found, list) else step.replace("~1", "/").replace("~0", "~")]
        except (LookupError, TypeError, ValueError):
            return None
        return found

    def with_real_names(self, value: Any) -> Any:
        """The model's input with each alias changed back. The keys of a free-form map are data, and stay."""
        return self.rewritten(value, self._renamed) if self.aliases else value

    def rewritten(self, value: Any, change: Change, schemas: list[Any] | None = None) -> Any:
        """The value after `change` has been applied to it, and then to each value within it that has a schema."""
        if not (applying := self._applying([self.schema] if schemas is None else schemas)):
            return value
        value = change(value, applying)
        if isinstance(value, list):
            return [self.rewritten(item, change, [*_for_item(applying, index)]) for index, item in enumerate(value)]
        if isinstance(value, dict):
            return {name: self.rewritten(item, change, [*_for_member(applying, name)]) for name, item in value.items()}
        return value

    def _renamed(self, value: Any, applying: list[Json]) -> Any:
        if not isinstance(value, dict):
            return value
        declared = {name for part in applying for name in (*members(part, "properties"), *required(part))}
        real = {alias: name for name, alias in self.aliases.items() if name in declared and alias in value}
        for alias, name in real.items():
            if name in value:
                raise ValueError(f"{name} is given twice. Give it only as {alias}.")
        return {real.get(key, key): item for key, item in value.items()}

    def _applying(self, schemas: list[Any]) -> list[Json]:
        """These schemas, and all others that they may apply to the same value."""
        found: dict[int, Json] = {}
        while schemas:
            part = schemas.pop()
            if isinstance(part, list):
                schemas += part
            elif isinstance(part, dict) and id(part) not in found:
                found[id(part)] = part
                schemas += [self.target(part), *(part.get(key) for key in (*COMBINATIONS, "if", "then", "else"))]
                schemas += [*members(part, "dependentSchemas").values(), *members(part, "dependencies").values()]
        return list(found.values())


def reference_of(part: Json) -> str | None:
    return next((part[key] for key in REFERENCES if isinstance(part.get(key), str)), None)


def members(part: Json, keyword: str) -> Json:
    return found if isinstance(found := part.get(keyword), dict) else {}


def required(part: Json) -> list[str]:
    return found if isinstance(found := part.get("required"), list) else []


def _for_item(applying: list[Json], index: int) -> Iterator[Any]:
    for part in applying:
        first, rest = part.get("prefixItems"), part.get("items", part.get("unevaluatedItems"))
        if isinstance(rest, list):
            first, rest = rest, part.get("additionalItems")
        yield first[index] if isinstance(first, list) and index < len(first) else rest
        yield part.get("contains")


def _for_member(applying: list[Json], name: str) -> Iterator[Any]:
    for part in applying:
        if name in members(part, "properties"):
            yield part["properties"][name]
        else:
            yield part.get("additionalProperties", part.get("unevaluatedProperties"))
            yield from members(part, "patternProperties").values()


def _aliases(names: set[str]) -> dict[str, str]:
    """For each name that the API would refuse, one that it allows and that no other property has."""
    plain = {name: _plain(name) for name in names}
    uses = Counter(plain.values())
    aliases = {}
    for name, alias in plain.items():
        if alias != name or not name:
            digest = hashlib.sha256(name.encode(errors="backslashreplace")).hexdigest()[:8]
            aliases[name] = alias if alias and uses[alias] == 1 else f"{alias[:55]}_{digest}"
    return aliases


def _plain(name: str) -> str:
    if PROPERTY_NAME.fullmatch(name):
        return name
    letters = "".join(each for each in unicodedata.normalize("NFKD", name) if not unicodedata.combining(each))
    return re.sub(r"[^a-zA-Z0-9_.-]+", "_", letters).strip("_")[:64]
