"""Where a schema's references lead. The library follows them on the native stack, so their depth must be known."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter
from typing import Any
from urllib.parse import urljoin

BASE = "https://schema.invalid/"  # names the schema itself, so that relative references have a base
BROKEN = "substrate:broken"  # our keyword, in place of a reference that cannot be followed
_KEYWORDS = ("$ref", "$dynamicRef", "$recursiveRef")
_DATA = ("const", "default", "enum", "examples", "dependentRequired")
_NAMED = ("properties", "patternProperties", "dependentSchemas", "dependencies", "$defs", "definitions")
_ON_THE_SAME_VALUE = ("allOf", "anyOf", "oneOf", "not", "if", "then", "else", "dependentSchemas", "dependencies")

Part = dict[str, Any]
Reference = tuple[str, str]  # a base URI, and the text of the reference


def parts(schema: Any, base: str = BASE, only: Sequence[str] = (), depth: int = 1) -> Iterator[tuple[Part, str, int]]:
    """The schema and those within it, each with its base URI and depth. `only` limits the keywords to enter."""
    if isinstance(schema, list):
        for each in schema:
            yield from parts(each, base, only, depth)
    elif isinstance(schema, dict):
        if isinstance(name := schema.get("$id", schema.get("id")), str):
            base = urljoin(base, name)
        yield schema, base, depth
        for keyword, value in schema.items():
            if keyword in only if only else keyword not in _DATA:
                named = keyword in _NAMED and isinstance(value, dict)
                yield from parts(list(value.values()) if named else value, base, only, depth + 1)


def mark_broken(schema: Part) -> tuple[list[str], int]:
    """Replace each reference that leads outside the schema or into a loop.

    Returns those that lead outside, and the most levels of schema that one level of a value can take.
    """
    leads_to, deepest = _follow(schema)
    order = TopologicalSorter(leads_to)
    with suppress(CycleError):
        order.prepare()
    looping = set(leads_to)
    longest_chain = 0
    while ready := order.get_ready():
        looping.difference_update(ready)
        order.done(*ready)
        longest_chain += 1
    outside = []
    dynamic = set()
    for part, keyword, reference, _ in list(_references(schema, BASE)):
        if reference in looping:
            part[BROKEN] = f"has a $ref loop through {part.pop(keyword)!r:.80}. Remove the loop."
        elif reference not in leads_to:
            outside.append(part.pop(keyword))
            part[BROKEN] = f"refers to {outside[-1]:.200}, which is not part of the schema. Copy that into $defs."
        elif keyword != "$ref":
            dynamic.add(reference[1])  # its target is chosen while checking, and may begin another chain
    return outside, deepest * (longest_chain + len(looping)) * (1 + len(dynamic))


def _follow(schema: Part) -> tuple[dict[Reference, list[Reference]], int]:
    """For each reference that has a target, those applied next to the same value. Also the deepest one's depth."""
    from jsonschema_rs import ReferencingError, Registry

    # Without a retriever of ours the library would fetch. This one answers every URI with a mark.
    registry = Registry([(BASE, schema)], retriever=lambda uri: {BROKEN: uri})
    leads_to: dict[Reference, list[Reference]] = {}
    waiting = list(_references(schema, BASE))
    deepest = 0
    while waiting:
        _, _, reference, depth = waiting.pop()
        deepest = max(deepest, depth)
        if reference not in leads_to:
            with suppress(ValueError, ReferencingError):
                target = registry.resolver(reference[0]).lookup(reference[1])
                if isinstance(contents := target.contents, dict):
                    if BROKEN in contents:
                        continue
                    contents = {key: value for key, value in contents.items() if key not in ("$id", "id")}
                base = target.resolver.base_uri  # which already follows the target's own $id
                leads_to[reference] = [each[2] for each in _references(contents, base, _ON_THE_SAME_VALUE)]
                waiting += _references(contents, base)
    return leads_to, deepest


def _references(schema: Any, base: str, only: Sequence[str] = ()) -> Iterator[tuple[Part, str, Reference, int]]:
    for part, uri, depth in parts(schema, base, only):
        yield from ((part, key, (uri, part[key]), depth) for key in _KEYWORDS if isinstance(part.get(key), str))
