"""Failure entities, by the capability that they may have lacked. Who proposed that is read from the log."""

from collections import Counter
from collections.abc import Iterable

from harness.providers.model import Json
from harness.record.contract import CAPABILITIES, FAILURE_TYPE
from harness.runlog.own_history import observations
from harness.runlog.strays import is_failure
from harness.text import one_line
from substrate import Invalid, NotFound, Page, Snapshot, Store


async def list_failures(
    store: Store, *, capability: str | None = None, after: str | None = None, limit: int = 100
) -> Page[Json]:
    """Each failure's fields, and its entity as `failure`, the latest change first."""
    where = None if capability is None else {"missing_capability": _known(capability)}
    page = await store.list(FAILURE_TYPE, where=where, order="-$updated", after=after, limit=limit)
    return Page(items=[await _describe(store, each) for each in page.items if is_failure(each)], next=page.next)


def count_by_capability(failures: Iterable[Json]) -> dict[str, int]:
    """The commonest first."""
    counts = Counter(str(each.get("missing_capability")) for each in failures)
    return dict(sorted(counts.items(), key=lambda pair: (-pair[1], pair[0])))


async def read_failure(store: Store, name: str) -> Json:
    """`name` is `failure/<run>/<n>`."""
    try:
        if name.startswith(f"{FAILURE_TYPE}/"):
            return await _describe(store, await store.get(name))
    except NotFound:
        pass
    raise NotFound(f"There is no failure {name}. `substrate run failures` lists them, as failure/RUN/N.")


async def propose_capability(store: Store, name: str, capability: str, *, note: str | None = None) -> Json:
    """Replace a failure's hypothesis. The earlier one stays in its history."""
    fields = {"missing_capability": _known(capability), "proposed_by": "person", "note": note and one_line(note)}
    await read_failure(store, name)
    await store.observe(name, fields, kind="proposed")
    return await read_failure(store, name)


async def _describe(store: Store, failure: Snapshot) -> Json:
    described = {**failure.fields, "failure": failure.entity}
    proposal = failure.provenance.get("missing_capability")
    if proposal != failure.provenance.get("run"):  # replaced since: the store vouches for the writer, a field cannot
        async for seen in observations(store, failure.entity):
            if seen.id == proposal:
                described["proposed_by"] = f"person:{seen.writer.id}"
    return described


def _known(capability: str) -> str:
    if capability not in CAPABILITIES:
        raise Invalid(f"There is no capability {capability!r:.80}. Choose from: {', '.join(CAPABILITIES)}.")
    return capability
