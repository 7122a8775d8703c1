"""Finding the rows of the log that a caller may read, at a cost that follows its own rows and not other tenants'.

No index of the log has both a name and an order, and one more would slow every write. So two plans take turns, a window
of rows at a time, and the first to finish gives the answer:

- The *walk* reads the log in order, with the grant as a filter. It wins if the caller's rows are dense or recent.
- The *gather* reads the caller's own entities through the index of versions, and sorts. It wins if they are few.

A page thus never costs much more than the walk, and reading a whole log in pages stays linear.
"""

import heapq
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice

from substrate.model import jsontext
from substrate.model.grants import Range, Reach, only
from substrate.model.limits import MAX_POSITION
from substrate.model.paging import Sees
from substrate.model.principals import THREAD
from substrate.storage.database import Row, Sql, chunks, marks
from substrate.storage.racing import Plan, race
from substrate.storage.tables import log, snapshots
from substrate.storage.tables.stretches import ANY, Clause, Stretch

WINDOW_ROWS = 512
_BATCH_RANGES = 32  # looking up this many ranges costs about as much as a full window
_FILTER_RANGES = 16  # each costs a comparison for each row of the walk
_BY_ENTITY = "entity, version"
_COLUMNS = "position, observed_at, version, entity, type, target, target_type"


def first(sql: Sql, stretches: Iterable[Stretch], limit: int, sees: Sees) -> list[int]:
    """The positions of the first readable rows, in the order that the stretches share. They must not overlap.

    Only the stretch that is furthest behind is read on, so one that holds nothing is not searched to its end.
    """
    merged = heapq.merge(*(_in_order(sql, stretch, limit, sees) for stretch in stretches))
    return list(islice((abs(place[-1]) for place, readable in merged if readable), limit))


def count(sql: Sql, stretch: Stretch, reach: Reach) -> int:
    """How many of the rows are readable. Rows that SQL alone can decide on are counted without being fetched."""

    def readable_in(window: Clause, doubtful: str) -> int:
        statement = f"SELECT CASE WHEN {doubtful} THEN entity END, target, count(*) {window.text} GROUP BY 1, 2"
        return sum(
            rows
            for entity, target, rows in sql.all(statement, *window.parameters)
            if (entity is None or reach(entity)) and _shows_target(stretch, reach, target)
        )

    def walk() -> Plan[int]:
        is_exact = len(_ranges(stretch, reach)) <= _FILTER_RANGES
        total = 0
        for window, end in _walk(sql, stretch, reach, WINDOW_ROWS):
            total += readable_in(window, f"type = '{THREAD}'" if is_exact else ANY.text)
            if end:
                yield
        return total

    def gather() -> Plan[int]:
        total = 0
        for window in _gather(sql, stretch, reach, lambda position: False):
            if window:
                total += readable_in(window, f"type = '{THREAD}'")
            else:
                yield
        return total

    return race(walk(), gather()) if _is_narrowed(stretch, reach) else race(walk())


def sizes(sql: Sql, positions: list[int], *, bodies: bool = False) -> list[tuple[int, int]]:
    """What `log.fitting` takes, for these positions and in their order."""
    if not positions:
        return []
    found = dict(log.sizes(sql, f"position IN ({marks(len(positions))})", *positions, bodies=bodies))
    return [(position, found[position]) for position in positions]


def _in_order(sql: Sql, stretch: Stretch, limit: int, sees: Sees) -> Iterator[tuple[Row, bool]]:
    """The places of at least the first `limit` readable rows, each with True.

    A place with False only says how far the walk has come, so that the merge can turn to another stretch.
    """
    rival = _first_gathered(sql, stretch, limit, sees) if sees and _is_narrowed(stretch, sees) else None
    for window, end in _walk(sql, stretch, sees, WINDOW_ROWS if sees else limit):
        for row in sorted(sql.all(f"SELECT {stretch.place}, entity, target {window.text}", *window.parameters)):
            if not sees or _is_readable(stretch, sees, *row[-2:]):
                yield row[:-2], True
        if end:
            yield end, False
            try:
                if rival:
                    next(rival)
            except StopIteration as finished:
                yield from ((place, True) for place in finished.value if place > end)
                return


def _first_gathered(sql: Sql, stretch: Stretch, limit: int, reach: Reach) -> Plan[list[Row]]:
    best: list[Row] = []

    def is_too_late(place: Row) -> bool:
        return len(best) == limit and place > best[-1]

    for window in _gather(sql, stretch, reach, lambda position: is_too_late((position,))):
        if window:
            rows = sql.all(f"SELECT {stretch.place}, entity, target {window.text}", *window.parameters)
            found = [row[:-2] for row in rows if not is_too_late(row[:-2]) and _is_readable(stretch, reach, *row[-2:])]
            best[:] = sorted(best + found)[:limit]
        else:
            yield
    return best


def _walk(sql: Sql, stretch: Stretch, sees: Sees, size: int) -> Iterator[tuple[Clause, Row | None]]:
    """Each window in turn, and the place of its last row if it is full."""
    wanted = stretch.wanted
    if sees and _is_narrowed(stretch, sees):
        wanted &= _roughly_readable(sql, stretch, sees)
    left = stretch.past(sql, stretch.after)
    while left:
        rows = left.pop(0)
        last = _last_row(sql, f"{', '.join(stretch.key)}, {stretch.place}", rows, stretch.order, size)
        place = last and last[len(stretch.key) :]
        is_past_end = place and stretch.ends_at and place >= stretch.ends_at
        yield _window(rows, stretch.order, size, wanted), None if is_past_end else place
        if is_past_end:
            return
        if last:
            left = stretch.past(sql, last[: len(stretch.key)])


def _gather(sql: Sql, stretch: Stretch, reach: Reach, is_too_late: Callable[[int], bool]) -> Iterator[Clause | None]:
    """Windows that together hold the caller's rows, with a None after each piece of work as large as a full one."""
    sign = "<" if stretch.descending else ">"
    ahead = Clause(f"({', '.join(stretch.key)}) {sign} ({marks(len(stretch.key))})", stretch.after)
    wanted = stretch.within & stretch.wanted & ahead
    after = stretch.after[0] if stretch.key == ("position",) else None
    for batch in _own_names(sql, stretch, reach):
        if batch is None:
            yield None
        elif len(batch) > 1 and (together := _in_one_window(sql, batch, wanted)):
            yield together
        else:
            for names in batch:
                yield from _histories(sql, names, wanted, after, is_too_late)


def _in_one_window(sql: Sql, ranges: Sequence[Range], wanted: Clause) -> Clause | None:
    """All the rows of these entities, if they fit. This saves a long grant two statements for each of its patterns."""
    one = f"SELECT {_COLUMNS} FROM log WHERE entity >= ? AND entity < ? ORDER BY {_BY_ENTITY} LIMIT {WINDOW_ROWS}"
    rows = f"FROM ({' UNION ALL '.join([f'SELECT * FROM ({one}) AS each'] * len(ranges))} LIMIT {WINDOW_ROWS}) AS part"
    bounds = tuple(chain.from_iterable(ranges))
    if sql.all(f"SELECT count(*) {rows}", *bounds)[0][0] == WINDOW_ROWS:
        return None
    return Clause(f"{rows} WHERE {wanted.text}", bounds + wanted.parameters)


def _histories(
    sql: Sql, names: Range, wanted: Clause, after: int | None, is_too_late: Callable[[int], bool]
) -> Iterator[Clause | None]:
    """The windows of one range. If the rows are wanted by position, from `after` on, most of a history is skipped."""
    entity, version = names[0], 0
    while True:
        rows = Clause(f"({_BY_ENTITY}) > (?, ?) AND entity < ?", (entity, version, names[1]))
        yield _window(rows, _BY_ENTITY, WINDOW_ROWS, wanted)
        if not (last := _last_row(sql, "entity, version, position", rows, _BY_ENTITY, WINDOW_ROWS)):
            return
        is_long = last[0] == entity
        entity, version, position = last
        if after is not None and is_too_late(position):  # Versions rise with positions.
            version = MAX_POSITION
        elif after is not None and is_long and position < after:
            version = log.version_through(sql, entity, after)
        yield None


def _own_names(sql: Sql, stretch: Stretch, reach: Reach) -> Iterator[Sequence[Range] | None]:
    """Where the caller's entities are, in batches, with a None between each two pieces of work."""
    grant = reach.grant
    types = {stretch.type} if stretch.type else set(snapshots.ordinary_types(sql) if grant.everything else grant.types)
    types -= set(stretch.not_types)
    threads = types & {THREAD} if reach.participant else set()  # A grant alone does not say which of these are its own.
    yield from _batches([names for type in sorted(types - threads) for names in grant.ranges(type)])
    for batch in _batches(grant.ranges(THREAD) if threads else []):
        if batch is None:
            yield None
        for names in batch or ():
            yield from _own_threads(sql, names, reach)


def _batches(ranges: Sequence[Range]) -> Iterator[Sequence[Range] | None]:
    for number, batch in enumerate(chunks(ranges, _BATCH_RANGES)):
        if number:
            yield None
        yield batch


def _own_threads(sql: Sql, names: Range, reach: Reach) -> Iterator[Sequence[Range] | None]:
    """Look through the threads' snapshots, so that the messages of other people's threads cost nothing."""
    (low, high), joined = names, _names_participant(sql, reach)
    rows = "FROM snapshots WHERE entity >= ? AND entity < ? ORDER BY entity"
    while True:
        statement = f"SELECT entity FROM (SELECT entity, fields {rows} LIMIT {WINDOW_ROWS}) AS part WHERE {joined.text}"
        found = sql.all(statement, low, high, *joined.parameters)
        yield from _batches([only(entity) for (entity,) in found if reach(entity)])
        if not (following := sql.one(f"SELECT entity {rows} LIMIT 1 OFFSET {WINDOW_ROWS}", low, high)):
            return
        low = following[0]
        yield None


def _window(rows: Clause, order: str, size: int, wanted: Clause) -> Clause:
    """A FROM and a WHERE. The inner LIMIT bounds the work, and keeps the filter out of the choice of index."""
    inner = f"SELECT {_COLUMNS} FROM log WHERE {rows.text} ORDER BY {order} LIMIT {size:d}"
    return Clause(f"FROM ({inner}) AS part WHERE {wanted.text}", rows.parameters + wanted.parameters)


def _last_row(sql: Sql, columns: str, rows: Clause, order: str, size: int) -> Row | None:
    """The last row of a window, if it is full. An index alone can tell."""
    statement = f"SELECT {columns} FROM log WHERE {rows.text} ORDER BY {order} LIMIT 1 OFFSET {size - 1:d}"
    return sql.one(statement, *rows.parameters)


def _is_narrowed(stretch: Stretch, reach: Reach) -> bool:
    """Whether the stretch can hold entities that the caller may not read."""
    if stretch.of_one_entity:
        return False
    return not stretch.type or not reach.grant.covers_all(stretch.type) or stretch.type == THREAD


def _is_readable(stretch: Stretch, reach: Reach, entity: str, target: str | None) -> bool:
    return reach(entity) and _shows_target(stretch, reach, target)


def _shows_target(stretch: Stretch, reach: Reach, target: str | None) -> bool:
    return target is None or not stretch.both_ends or reach(target)


def _ranges(stretch: Stretch, reach: Reach) -> list[Range]:
    return reach.grant.ranges(stretch.type) if stretch.type else reach.grant.all_ranges()


def _roughly_readable(sql: Sql, stretch: Stretch, reach: Reach) -> Clause:
    """True of every readable row. It is exact but for threads, and for a long grant, whose ranges are joined."""
    ranges = _ranges(stretch, reach)
    groups = chunks(ranges, max(len(ranges) - 1, 0) // _FILTER_RANGES + 1)
    within = " OR ".join(["(entity >= ? AND entity < ?)"] * len(groups)) or "1 = 0"
    readable = Clause(f"({within})", tuple(bound for group in groups for bound in (group[0][0], group[-1][1])))
    if reach.participant and stretch.type in (None, THREAD) and reach.grant.touches(THREAD):
        joined = _names_participant(sql, reach)
        lookup = f"SELECT {joined.text} FROM snapshots WHERE snapshots.entity = part.entity"
        readable &= Clause(f"(type != '{THREAD}' OR ({lookup}))", joined.parameters)
    return readable


def _names_participant(sql: Sql, reach: Reach) -> Clause:
    """True of the snapshot of each thread that the caller is in, and of few others."""
    return Clause(sql.contains("fields"), (jsontext.encode(reach.participant),))
