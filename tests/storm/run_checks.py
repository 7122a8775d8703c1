"""The checks on how runs end. Times are all by the true clock: the storm's, a dying worker's and the store's."""

from collections import Counter
from math import inf

MOST_DEATHS = 3


def healthy(evidence):
    """Each healthy run ended well with nobody's help, unless its `at_most_once` call was really cut."""
    for id, run in evidence.runs.items():
        if run.get("status") != "succeeded" and (id[:5], run.get("reason")) != ("tight", "budget_exhausted"):
            yield f"{id} ended as {run.get('status')} ({run.get('reason')})"
    for id in dict.fromkeys(line["run"] for line in evidence.told("in_doubt")):
        if not _was_cut(evidence, id):
            yield f"{id} needed a person, though nothing cut its call"


def culprits(evidence):
    """Each poison run was set aside within three deaths."""
    deaths = Counter(line["run"] for line in evidence.lines("poison", "death"))
    for id, run in evidence.poison_runs.items():
        if deaths[id] > MOST_DEATHS or (run.get("status"), run.get("reason")) != ("failed", "keeps_crashing"):
            yield f"{id} ended {deaths[id]} processes, and then as {run.get('status')} ({run.get('reason')})"


def _was_cut(evidence, id):
    """Whether the call's worker died or stood still while it had the run. If the tool never began, any counts."""
    payers = {line["pid"] for line in evidence.lines("effect", "effect") if line["run"] == id}
    suspects = payers or {line["process"] for line in evidence.told("started") if line["name"].startswith("worker")}
    cuts = [(line["process"], line["since"], line["until"]) for line in evidence.told("cut")]
    cuts += [(line["pid"], line["at"], line["at"]) for line in evidence.lines("poison", "death")]
    taken, lost = _lease_of_call(evidence, id)
    return any(pid in suspects and since <= lost and taken <= until for pid, since, until in cuts)


def _lease_of_call(evidence, id):
    """When the lease under which the call began was taken, and when it was lost."""
    taken, begun = inf, False
    for each in evidence.logs["a"]:
        if each["entity"] == f"run/{id}":
            if "lease" in each["fields"]:
                at = each["recorded_at"] / 1000
                if begun:
                    return taken, at
                taken = at
            begun = begun or any(name.startswith("toolu_") for name in each["fields"].get("in_flight") or ())
    return inf, -inf
