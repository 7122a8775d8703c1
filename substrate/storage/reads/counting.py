"""Counting the entities that a listing would give, in groups and with sums."""

from substrate.model import jsontext, states, tally
from substrate.model.arguments import CountQuery
from substrate.model.limits import PAGE_BYTES
from substrate.model.name_ranges import readable
from substrate.model.paging import Sees
from substrate.model.principals import THREAD
from substrate.model.query import Query
from substrate.model.records import Count, Page
from substrate.model.tally import Group, GroupKey, Tally
from substrate.model.where import UPDATED, Where
from substrate.storage.database import Sql
from substrate.storage.racing import Plan, race
from substrate.storage.reads import listing
from substrate.storage.reads.matching import Finder, Matches, refuse_unknown_names


def page(sql: Sql, asked: CountQuery, sees: Sees) -> Page[Count]:
    query = asked.query
    after = None if asked.after is None else tally.read_cursor(asked.group_by, asked.after)
    if query.where == Where() and not asked.group_by and not asked.sum:
        return Page[Count](items=[Count(group={}, count=total(sql, query, sees), sum={})], next=None)
    used = [*asked.group_by, *asked.sum]
    refuse_unknown_names(sql, query, used, sees)
    finder = Finder(sql, query, sees, uses_fields=bool(used), uses_time=UPDATED in used)
    by_value = [finder.by_value(id, spans, finder.names, start=None) for id, spans in finder.indexes().values()]
    ways = [finder.by_name(finder.names, paced=bool(by_value)), *by_value]
    groups = race(*(_tallied(way, Tally(asked.group_by, asked.sum, after, asked.limit + 1)) for way in ways))
    if not groups and not asked.group_by:
        return Page[Count](items=[Count(group={}, count=0, sum=dict.fromkeys(asked.sum, 0))], next=None)
    items = _fitting(sql, asked, [group for _, group in groups[: asked.limit]])
    next = tally.cursor(asked.group_by, groups[len(items) - 1][0]) if len(groups) > len(items) else None
    return Page[Count](items=items, next=next)


def total(sql: Sql, query: Query, sees: Sees) -> int:
    """How many entities the caller may read, for a query with no `where`."""
    if sees and query.type == THREAD:
        finder = Finder(sql, query, sees, uses_fields=False)
        return sum(1 for match in finder.by_name(finder.names, paced=False) if match)
    statement = "SELECT count(*) FROM snapshots WHERE entity >= ? AND entity < ? AND deleted = 0"
    return sum(sql.all(statement, *each)[0][0] for each in readable(query.type, sees, query.prefix).ranges)


def _tallied(matches: Matches, counts: Tally) -> Plan[list[tuple[GroupKey, Group]]]:
    for match in matches:
        if match is None:
            yield
        else:
            counts.add(match.entity, match.fields, match.updated_ms)
    return counts.first()


def _fitting(sql: Sql, asked: CountQuery, groups: list[Group]) -> list[Count]:
    items, room = [], PAGE_BYTES
    for group, (_, encoded, state) in zip(groups, listing.rows_of(sql, [it.member for it in groups]), strict=True):
        fields, updated_ms = jsontext.decode(encoded), states.updated_at(state)
        values = {name: tally.group_value(name, fields, updated_ms) for name in asked.group_by}
        sums = {name: each.total for name, each in zip(asked.sum, group.sums, strict=True)}
        items.append(Count(group=values, count=group.count, sum=sums))
        if (room := room - len(jsontext.encode([values, sums]))) <= 0:
            break
    return items
