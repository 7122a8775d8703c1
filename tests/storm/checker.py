"""Judges a storm from its `Evidence`. It imports nothing of the product. Each check yields what is wrong."""

from collections import Counter

from tests.storm.run_checks import culprits, healthy
from tests.storm.write_checks import WRITE_CHECKS, rivals

SYNCED = ("item/", "note/")
OPS = ("observe", "correct", "unpin", "delete", "restore", "link", "unlink", "fork")


def events(evidence):
    """Every event that anyone was given has a committed write, with those values."""
    for side, log in evidence.logs.items():
        at = {each["position"]: each for each in log}
        for line in evidence.lines(f"consumer-{side}", "event") + evidence.lines(f"receiver-{side}", "event"):
            each = at.get(line["position"])
            if not each or (each["id"], each["entity"]) != (line["id"], line["entity"]):
                yield f"{side} signalled {line['id']} at {line['position']}, which is not in its log"
            elif each["entity"].startswith("note/") and line["fields"] != each["fields"]:  # written once, so all is new
                yield f"{side} signalled {line['fields']} at {line['position']}, but saved {each['fields']}"


def consumers(evidence):
    """Each saw the whole log in order. Only a restart may go back, and nothing may go past an event."""
    for side, log in evidence.logs.items():
        index, reached = {each["position"]: n for n, each in enumerate(log)}, 0
        for life in evidence.ledgers.lives(f"consumer-{side}"):
            if not (seen := [line["position"] for line in life]):
                continue
            start = min(index.get(seen[0], 0), reached)
            due = [each["position"] for each in log[start : start + len(seen)]]
            if seen != due:
                got, wanted = next(pair for pair in zip(seen, [*due, None], strict=False) if pair[0] != pair[1])
                yield f"consumer-{side} was given {got} when {wanted} was due"
            reached = max(reached, index.get(seen[-1], -1) + 1)
        if reached != len(log):
            yield f"consumer-{side} saw {reached} of {len(log)} events"


def snapshots(evidence):
    """The stored snapshots equal a rebuild from the log: this one, and the product's own."""
    for side, replay in evidence.replays.items():
        for entity in replay.latest.keys() | evidence.snapshots[side].keys():
            stored, due = evidence.snapshots[side].get(entity), replay.latest.get(entity)
            if not due or stored != due.fields:
                yield f"{entity} is {stored} on {side}, but its log gives {due and due.fields}"
            elif (entity in evidence.deleted[side]) != due.deleted:
                yield f"{entity} is {'shown' if due.deleted else 'deleted'} on {side}, against its log"
    for line in evidence.told("verified"):
        if not line["report"]["ok"]:
            yield f"{line['side']} does not verify: {line['report']}"


def links(evidence):
    """The stored links are those whose last word in the log is `link`."""
    for side, replay in evidence.replays.items():
        due = {(entity, *link) for entity, state in replay.latest.items() for link in state.links}
        for link in due ^ evidence.links[side]:
            yield f"{side} {'lacks' if link in due else 'has'} the link {link}, against its log"


def peers(evidence):
    """Both hold the same observations, once each, and the same snapshots."""
    held = [
        Counter((each["id"], each["digest"]) for each in log if each["entity"].startswith(SYNCED))
        for log in evidence.logs.values()
    ]
    for key in held[0] | held[1]:
        if (held[0][key], held[1][key]) != (1, 1):
            yield f"{key[0]} is {held[0][key]} times on a, and {held[1][key]} times on b"
    a, b = evidence.snapshots.values()
    for entity in a | b:
        if entity.startswith(SYNCED) and a.get(entity) != b.get(entity):
            yield f"{entity} is {a.get(entity)} on a, but {b.get(entity)} on b"


def effects(evidence):
    """No effect happened twice, and a run that succeeded without a doubt had its effect."""
    paid = Counter(line["run"] for line in evidence.lines("effect", "effect"))
    doubted = {line["run"] for line in evidence.told("in_doubt")}
    for id, run in evidence.runs.items():
        if paid[id] > 1 or (not paid[id] and run.get("status") == "succeeded" and id not in doubted):
            yield f"{id} paid {paid[id]} times"


def budgets(evidence):
    """The calls that reached the model cost no more than was charged, and that never passed the limit."""
    for budget in evidence.told("budget"):
        name, limit = budget["name"], budget["limit"]
        bill = sum(line["microdollars"] for line in evidence.told("model_call") if line["budget"] == name)
        history = [each["fields"] for each in evidence.logs["a"] if each["entity"] == f"budget/{name}"]
        spent = [0] + [fields["spent_microdollars"] for fields in history if "spent_microdollars" in fields]
        if bill > spent[-1] or max(spent) > limit:
            yield f"{name} allows {limit}; the model billed {bill}, and up to {max(spent)} was charged"


def progress(evidence):
    """The faults happened and the work finished, so that the other checks had something to judge."""
    planned = Counter((kind, target) for kind, target, _ in evidence.told("plan")[0]["faults"])
    for kind, target in planned - Counter((line["kind"], line["target"]) for line in evidence.told("fault")):
        yield f"the fault '{kind} {target}' did not happen"
    answered = {line["mark"].rpartition("-")[0] for line in evidence.lines("writer-*", "acknowledged")}
    answered |= {line["label"] for line in evidence.lines("writer-*", "rejected")}
    for label in {line["label"] for line in evidence.lines("writer-*", "sent")} - answered:
        yield f"{label} was never answered"
    poisoned = {line["pid"] for line in evidence.lines("poison", "death")}
    for line in evidence.told("exit"):
        deaf = line["name"] == "consumer-b" and "Unavailable" in line["said"]  # it gives up if no webhook ever arrives
        early = "cannot be opened" in line["said"] and any(target.startswith("database") for _, target in planned)
        if not (deaf or early or line["process"] in poisoned):
            yield f"{line['name']} ended by itself: {line['said']}"
    counted = figures(evidence)
    needed = ["writes", "events handled", "webhook events", "effects", "model calls", "runs out of budget"]
    needed += ["rejected arrays", "contested claims", "shadowed writes", *(f"{op} ops" for op in OPS)]
    needed += ["replayed writes"] * (("kill", "writer-a") in planned)
    needed += ["refused writes"] * (("fill", "server-a") in planned)
    needed += ["calls in doubt"] * (("kill", "worker") in planned)
    needed += ["deaths by poison"] * (("poison", "worker") in planned)
    needed += ["model refusals"] * (("overload", "model") in planned)
    yield from (f"there were no {name}" for name in needed if not counted[name])
    if len(evidence.told("verified")) != 2:
        yield "the storm did not reach its end"


def figures(evidence):
    acknowledged = evidence.lines("writer-*", "acknowledged")
    ops = Counter(each["op"] for _, each in evidence.written())
    return {
        "faults": len(evidence.told("fault")),
        "writes": len({line["mark"] for line in acknowledged}),
        **{f"{op} ops": ops[op] for op in OPS},
        "shadowed writes": sum(bool(each["shadowed"]) for _, each in evidence.written()),
        "contested claims": sum(len(takes) > 1 for takes in rivals(evidence, "a").values()),
        "rejected arrays": len(evidence.lines("writer-*", "rejected")),
        "replayed writes": sum(line["replayed"] for line in acknowledged),
        "refused writes": len(evidence.lines("writer-*", "refused")),
        "events handled": len(evidence.lines("consumer-*", "event")),
        "webhook events": len(evidence.lines("receiver-*", "event")),
        "runs": len(evidence.runs),
        "effects": len(evidence.lines("effect", "effect")),
        "calls in doubt": len(evidence.told("in_doubt")),
        "model calls": len(evidence.told("model_call")),
        "model refusals": len(evidence.told("model_refusal")),
        "deaths by poison": len(evidence.lines("poison", "death")),
        "seconds of the longest outage": max((int(line["seconds"]) for line in evidence.told("outage")), default=0),
        "runs out of budget": sum(run.get("reason") == "budget_exhausted" for run in evidence.runs.values()),
    }


CHECKS = (*WRITE_CHECKS, events, consumers, snapshots, links, peers, effects, budgets, healthy, culprits, progress)


def violations(evidence):
    """For each check that fails, what it found."""
    return {check.__name__: found for check in CHECKS if (found := list(check(evidence)))}
