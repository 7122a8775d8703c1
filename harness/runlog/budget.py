"""A budget shared by runs. It is charged in the same commit as the run, by an increment that the store bounds."""

from harness.providers.model import Json
from harness.providers.prices import dollars
from substrate import Forbidden, Invalid, NotFound, Snapshot, Store

LIMIT, SPENT = "limit_microdollars", "spent_microdollars"


class OverBudget(Invalid):
    """The budget cannot cover a reservation, or cannot be used at all."""


class Budget:
    """What one run knows of its budget. It reads it once, and again only after a charge has been refused."""

    def __init__(self, store: Store, entity: str) -> None:
        self.store = store
        self.entity = entity
        self.limit: int | None = None  # None if the budget has to be read before the next charge
        self.can_increment = True  # a server of the first release cannot


async def read_budget(store: Store, entity: str) -> Snapshot:
    remedy = f"Set it with `substrate observe {entity} {LIMIT}=5000000`."
    if not isinstance(entity, str) or not entity.startswith("budget/"):
        raise OverBudget(f"{entity!r:.80} is not a budget. Name one as budget/<id>.")
    try:
        snapshot = await store.get(entity)
    except Forbidden as error:
        raise OverBudget(f"The budget cannot be read. {error}") from None
    except NotFound as error:
        raise OverBudget(f"The budget cannot be read. {error} {remedy}") from None
    if type(snapshot.fields.get(LIMIT)) is not int or type(spent_of(snapshot)) is not int:
        raise OverBudget(f"{LIMIT} and {SPENT} of {entity} must be whole numbers. {remedy}")
    if SPENT in snapshot.pinned:
        raise OverBudget(f"{entity} cannot be charged, since {SPENT} is pinned. Unpin it.")
    return snapshot


def spent_of(budget: Snapshot) -> int:
    return budget.fields.get(SPENT) or 0


async def charge(budget: Budget, run: str, microdollars: int, *, reserving: bool) -> list[Json]:
    """The write that adds to what is spent. Only a reservation can be refused: money that is gone is gone."""
    kind = "reserved" if reserving else "settled"
    write = {"entity": budget.entity, "kind": kind, "body": {"run": run, "microdollars": microdollars}}
    if budget.limit is not None:
        return [write | _increment(microdollars, budget.limit if reserving else None)]
    try:
        seen = await read_budget(budget.store, budget.entity)
    except OverBudget:
        if reserving:
            raise
        return []
    limit, spent = seen.fields[LIMIT], spent_of(seen) + microdollars
    if reserving and max(spent, 0) > limit:
        raise OverBudget(
            f"The next call could take {budget.entity} to {dollars(max(spent, 0))}, past its {dollars(limit)}. "
            f"Raise its {LIMIT}, then resume the run."
        )
    if budget.can_increment and spent >= 0 and type(seen.fields.get(SPENT, 0)) is int:
        budget.limit = limit
        return [write | _increment(microdollars, limit if reserving else None)]
    # An increment can neither add to null nor stop at 0 after a reset, so the sum is written if nothing has changed.
    unchanged = {LIMIT: limit, SPENT: seen.fields.get(SPENT)}
    return [write | {"fields": {SPENT: max(spent, 0)}, "expect": {"fields": unchanged}}]


def _increment(microdollars: int, limit: int | None) -> Json:
    """The store refuses it unless the sum is at least 0. Given a limit, that must still be the limit, and hold."""
    bounds = {"$gte": -microdollars} if limit is None else {"$gte": -microdollars, "$lte": limit - microdollars}
    where: Json = {SPENT: bounds}
    if microdollars >= 0 and (limit is None or microdollars <= limit):
        where = {"$or": [where, {SPENT: {"$exists": False}}]}
    if limit is not None:
        where[LIMIT] = limit
    return {"increment": {SPENT: microdollars}, "expect": {"where": where}}
