"""What a store holds, as far as the caller may read it: the types, and one type's fields and schema."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import chain, islice

from substrate.model import jsontext, paging
from substrate.model.arguments import TypesQuery
from substrate.model.limits import PAGE_BYTES
from substrate.model.paging import Sees
from substrate.model.query import Query
from substrate.model.records import FieldSummary, Page, TypeSummary
from substrate.model.where import UPDATED
from substrate.storage.database import Sql
from substrate.storage.reads import counting, listing
from substrate.storage.tables import snapshots

SAMPLE = 1000
_ENOUGH_FIELDS = 1000
_JSON_KINDS = {
    type(None): "null",
    bool: "boolean",
    int: "number",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
}


def page(sql: Sql, asked: TypesQuery, sees: Sees) -> Page[TypeSummary]:
    [after] = [""] if asked.after is None else paging.from_cursor(asked.after, str)
    if asked.type is not None:
        return Page[TypeSummary](items=[_in_full(sql, asked.type, sees)] if asked.type > after else [], next=None)
    counted = ((type, counting.total(sql, _all_of(type), sees)) for type in _types(sql, after, sees))
    found = list(islice((TypeSummary(type=type, count=count) for type, count in counted if count), asked.limit + 1))
    items = found[: asked.limit]
    return Page[TypeSummary](items=items, next=paging.to_cursor(items[-1].type) if len(found) > len(items) else None)


def _types(sql: Sql, after: str, sees: Sees) -> Iterable[str]:
    if sees and not sees.grant.everything:
        return sorted(type for type in sees.grant.types if type > after)
    return snapshots.ordinary_types(sql, after)


def _all_of(type: str, order: str | None = None) -> Query:
    return Query.of(type, None, order, None, False)


def _in_full(sql: Sql, type: str, sees: Sees) -> TypeSummary:
    count = counting.total(sql, _all_of(type), sees)
    kinds, read, size = defaultdict[str, Counter[str]](Counter), 0, 0
    for _, encoded, _ in listing.rows_of(sql, _sample(sql, type, count, sees)):
        for name, value in jsontext.decode(encoded).items():
            kinds[name][_JSON_KINDS[value.__class__]] += 1
        read, size = read + 1, size + len(encoded)
        if size >= PAGE_BYTES or len(kinds) >= _ENOUGH_FIELDS:
            break
    fields = {
        name: FieldSummary(kinds=[kind for kind, _ in each.most_common()], count=each.total())
        for name, each in sorted(kinds.items(), key=lambda item: (-item[1].total(), item[0]))
    }
    schema = snapshots.fields(sql, f"_policy/{type}").get("schema")
    return TypeSummary(type=type, count=count, fields=fields, sampled=read if read < count else None, schema=schema)


def _sample(sql: Sql, type: str, count: int, sees: Sees) -> list[str]:
    """All of a small type. Of a large one, the latest changed, which show new fields, and the first by name."""
    latest = listing.first_keys(sql, _all_of(type, f"-{UPDATED}"), SAMPLE // 2, sees) if count > SAMPLE else []
    first = listing.first_keys(sql, _all_of(type), SAMPLE, sees)
    return list(dict.fromkeys(key[2] for key in chain(latest, first)))[:SAMPLE]
