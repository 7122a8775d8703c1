"""Going back to an earlier turn, in a new run or in place. No transcript is copied, and nothing is erased."""

import contextlib
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

from harness.errors import held_elsewhere
from harness.providers.model import Json
from harness.record import entries
from harness.record.checkpoints import Answer
from harness.record.progress import POSITION
from harness.record.status import Run
from harness.runlog import evidence, own_history
from harness.runlog.inbox import message_write
from harness.runlog.journal import read_setup
from substrate import Conflict, ExpectationFailed, Invalid, Snapshot, Store

_SETTLING = ("model_turn", "tool_result")  # a fork and a rewind only set `settled` again


class _Point(NamedTuple):
    version: int
    settled: int


@dataclass(frozen=True)
class PastEffect:
    """A call that may have changed the world. Going back does not undo it."""

    turn: int
    call: str
    tool: str
    input: Any
    outcome: Literal["done", "error", "unknown"] = "unknown"
    result: str | None = None


async def fork(store: Store, run: Run, turn: int, entity: str, message: str | None) -> None:
    """Make the new run, queued. Making the same fork twice makes one."""
    then = await after_turn(store, run, turn)
    source = {"run": run.id, "turn": turn, "version": then.version}
    fields = {
        **(await _without_peers(store, run, then) if isinstance(then, own_history.AtHome) else {}),
        **entries.QUEUED,
        **entries.NOTHING_UNDER_WAY,
        "microdollars": then.fields["microdollars"] - then.fields["reserved"],  # that reservation was for a later turn
        "limits": run.fields["limits"],
        "messages_read": 0,
        "parent": None,
        "forked_from": source,
        "origin": (await store.info()).origin,
    }
    if run.fields.get("contract"):
        # The files to keep are those from before the first model call, even in a fork from turn 0.
        fields |= {"baseline": run.fields["baseline"], "failure": None, "escalations": 0, "retries": 0}
    start = {"entity": run.entity, "version": then.version}
    body = {"message": message}
    write = {"entity": entity, "op": "fork", "from": start, "kind": "forked", "fields": fields, "body": body}
    with contextlib.suppress(ExpectationFailed):
        await own_history.reassert(store, run)  # a peer may have deleted it
    try:
        await store.write_all([write, *_message(entity, message)])
    except ExpectationFailed:
        made = (await store.history(entity, after=then.version, limit=1)).items
        if not made or (made[0].entity, made[0].fields.get("forked_from"), made[0].body) != (entity, source, body):
            raise Conflict(f"{entity} exists, and is not this fork. Use a new id.") from None


async def rewind(store: Store, run: Run, turn: int, message: str | None) -> None:
    """Queue the run again from an earlier turn. What it has spent stays spent."""
    if run.is_held:
        raise held_elsewhere(run.id)
    then = await after_turn(store, run, turn)
    place = {"turn": turn, "to": then.version, "at": run.version + len(run.repairs) + 1}
    fields = {**entries.QUEUED, **entries.NOTHING_UNDER_WAY, "turns": turn, "settled": turn, "rewound": place}
    if run.fields.get("contract"):
        fields |= {name: then.fields[name] for name in (*POSITION, "artifacts")}
    fields["origin"] = (await store.info()).origin  # after a restore, a rewind is a person's decision to go on
    withdrawn = Answer("withdrawn", f"The run was rewound to turn {turn}.")
    also = [*await evidence.closings(store, run, run.fields["checkpoints"], withdrawn), *_message(run.entity, message)]
    try:
        expect = {"version": await own_history.reassert(store, run)}
        write = {"entity": run.entity, "kind": "rewound", "fields": fields, "body": place, "expect": expect}
        await store.write_all([write, *also])
    except ExpectationFailed:
        raise held_elsewhere(run.id) from None


async def effects_after(store: Store, run: Run, turn: int) -> list[PastEffect]:
    effects = (await read_setup(store, run.entity)).effects
    named: dict[str, tuple[int, PastEffect]] = {}  # the latest turn's calls, with that turn's version
    started: dict[tuple[int, str], PastEffect] = {}
    after = (await after_turn(store, run, turn)).version
    async for each in own_history.observations(store, run.entity, after if run.local else 0):
        if each.version <= after:
            continue
        if each.kind == "model_turn":
            named = {
                block["id"]: (
                    each.version,
                    PastEffect(each.fields["turns"], block["id"], block["name"], block["input"]),
                )
                for block in each.body["content"]
                if block["type"] == "tool_use" and effects.get(block["name"], "read") != "read"
            }
        for id in named.keys() & each.fields.get("in_flight", ()):
            started.setdefault((named[id][0], id), named[id][1])
        if each.kind == "tool_result" and (id := each.body["call"]) in named and (key := (named[id][0], id)) in started:
            outcome: Any = each.body.get("outcome") or ("error" if each.body.get("is_error") else "done")
            if outcome == "not_run":
                del started[key]
            else:
                started[key] = replace(started[key], outcome=outcome, result=each.body["content"])
    return list(started.values())


def _message(entity: str, text: str | None) -> list[Json]:
    return [] if text is None else [message_write(entity.partition("/")[2], text)]


async def after_turn(store: Store, run: Run, turn: int) -> Snapshot:
    """The checkpoint just after a turn and its tool results, found without reading the transcript."""
    settled = run.fields.get("settled", 0)
    if type(turn) is not int or not 0 <= turn <= settled:
        raise Invalid(f"The run {run.id} has results up to turn {settled}. Give a turn from 0 to {settled}.")
    if turn == 0:
        return await store.get(run.entity, version=1)
    if await _peers_wrote(store, run):
        return await _by_replay(store, run, turn)
    high: Snapshot = run
    while (rewound := high.fields["rewound"]) and turn <= rewound["turn"]:
        high = await store.get(run.entity, version=rewound["to"])
    low = _Point(rewound["at"], rewound["turn"]) if rewound else _Point(1, 0)
    version = await _where_settled(store, run.entity, turn, low, _Point(high.version, high.fields["settled"]))
    return await store.get(run.entity, version=version)


async def _where_settled(store: Store, entity: str, turn: int, low: _Point, high: _Point) -> int:
    """Between two rewinds `settled` only rises, and the observation that brought it to `turn` is the one sought.

    Turns take about equal numbers of versions, so every other guess goes by proportion.
    """
    best, by_proportion = high.version, True
    while (span := high.version - low.version) > 0:
        share = (turn - 0.5 - low.settled) / (high.settled - low.settled) if by_proportion else 0.5
        probe = low.version + int(span * share)
        found = await _next_settled(store, entity, probe, high.version)
        if not found:
            high = _Point(probe, high.settled)
        elif found.settled < turn:
            low = found
        elif found.settled > turn:
            best, high = found.version, _Point(probe, found.settled - 1)
        else:
            return found.version
        by_proportion = not by_proportion
    return best


async def _next_settled(store: Store, entity: str, after: int, through: int) -> _Point | None:
    limit = 2
    while after < through and (page := await store.contents(entity, after=after, limit=limit)).items:
        for each in page.items:
            if each.version <= through and each.kind in _SETTLING and "settled" in each.fields:
                return _Point(each.version, each.fields["settled"])
        after, limit = page.items[-1].version, min(limit * 4, 512)
    return None


async def _peers_wrote(store: Store, run: Run) -> bool:
    """Whether the run's past snapshots may hold what another origin wrote. A frontier lists those it has seen."""
    at: Snapshot = run
    while True:
        [last] = (await store.history(run.entity, after=at.version - 1, limit=1)).items
        if last.frontier or last.writer.origin:
            return True
        if not (source := at.fields.get("forked_from")):
            return False
        at = await store.get(run.entity, version=source["version"])


async def _by_replay(store: Store, run: Run, turn: int) -> own_history.AtHome:
    settled_at: dict[int, int] = {}
    async for each in own_history.observations(store, run.entity):
        if each.kind in _SETTLING and "settled" in each.fields:
            settled_at[each.fields["settled"]] = each.version
    return await own_history.replayed(store, run.entity, await store.get(run.entity, version=settled_at[turn]))


async def _without_peers(store: Store, run: Run, then: Snapshot) -> Json:
    """A fork copies the store's own snapshot, so it has to write over what peers had put there."""
    return {**dict.fromkeys((await store.get(run.entity, version=then.version)).fields), **then.fields}
