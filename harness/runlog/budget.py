"""A budget shared by runs. It is charged in the same commit as the run, if nobody else got there first."""

from harness.providers.model import Json
from harness.providers.prices import dollars
from substrate import Forbidden, Invalid, NotFound, Store

LIMIT, SPENT = "limit_microdollars", "spent_microdollars"


class OverBudget(Invalid):
    """The budget cannot cover a reservation, or cannot be used at all."""


async def read_budget(store: Store, entity: str) -> Json:
    remedy = f"Set it with `substrate observe {entity} {LIMIT}=5000000`."
    if not isinstance(entity, str) or not entity.startswith("budget/"):
        raise OverBudget(f"{entity!r:.80} is not a budget. Name one as budget/<id>.")
    try:
        snapshot = await store.get(entity)
    except (NotFound, Forbidden) as error:
        raise OverBudget(f"The budget cannot be read. {error} {remedy}") from None
    limit, spent = snapshot.fields.get(LIMIT), snapshot.fields.get(SPENT)
    if type(limit) is not int or type(spent or 0) is not int:
        raise OverBudget(f"{LIMIT} and {SPENT} of {entity} must be whole numbers. {remedy}")
    if SPENT in snapshot.pinned:
        raise OverBudget(f"{entity} cannot be charged, since {SPENT} is pinned. Unpin it.")
    return {LIMIT: limit, SPENT: spent}


async def charge(store: Store, entity: str, run: str, microdollars: int, *, reserving: bool) -> list[Json]:
    """The write that adds to what is spent. Only a reservation can be refused: money that is gone is gone."""
    try:
        seen = await read_budget(store, entity)
    except OverBudget:
        if reserving:
            raise
        return []
    spent = max((seen[SPENT] or 0) + microdollars, 0)  # it may have been reset since the reservation
    if reserving and spent > seen[LIMIT]:
        raise OverBudget(
            f"The next call could take {entity} to {dollars(spent)}, past its {dollars(seen[LIMIT])}. "
            f"Raise its {LIMIT}, then resume the run."
        )
    kind, body = "reserved" if reserving else "settled", {"run": run, "microdollars": microdollars}
    return [{"entity": entity, "kind": kind, "fields": {SPENT: spent}, "body": body, "expect": {"fields": seen}}]
