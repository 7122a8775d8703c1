"""A run's audit. It comes from the run's own record alone, so the same version of a run gives the same value."""

from harness.providers.model import Json
from harness.record.status import Run, read_run
from harness.reports.timeline import Timeline
from harness.runlog.journal import read_setup
from harness.runlog.own_history import observations
from substrate import Store


async def audit(store: Store, id: str) -> Json:
    """What was asked, done, checked, decided and spent, as plain JSON."""
    run = await read_run(store, id)
    timeline = await read_timeline(store, run)
    setup, fields, source = timeline.setup, run.fields, run.fields.get("forked_from")
    terms = setup.contract
    hashes = fields.get("artifacts") or {}
    return {
        "run": run.id,
        "agent": setup.agent,
        "model": setup.parameters["model"],
        "prompt_sha256": setup.prompt.get("sha256"),
        "parent": fields.get("parent"),
        "forked_from": source and source["run"],
        "request": setup.request,
        "context": setup.context,
        "contract": terms and {**terms.record, "hash": terms.hash},
        "steps": steps(timeline),
        "events": timeline.events,
        "artifacts": [
            {"path": path, "checked": bool(hashes), "sha256": hashes.get(path)}
            for path in sorted(hashes or (terms.artifacts if terms else ()))
        ],
        "cost": {
            "turns": fields["turns"],
            "tokens": fields["tokens"],
            "microdollars": fields["microdollars"] if setup.price else None,
            "takeovers": timeline.counts["taken_over"],
        },
        "decision": {
            "status": run.status,
            "reason": run.reason,
            "detail": timeline.without_ids(fields.get("detail")),
            "output": run.output,
        },
    }


async def read_timeline(store: Store, run: Run) -> Timeline:
    """Up to this snapshot of the run, however far it has gone on since."""
    timeline = Timeline(await read_setup(store, run.entity))
    async for seen in observations(store, run.entity):
        if seen.version > run.version:
            break
        timeline.apply(seen)
    return timeline


def steps(timeline: Timeline) -> list[Json]:
    """Each step with its gate's latest result, so a step that later work undid does not read as passed."""
    terms, checks = timeline.setup.contract, timeline.of("check")
    results = timeline.gates
    failures = [each["step"] for each in checks if each["counted"]]
    return [
        {
            "step": number,
            "goal": step.goal,
            "result": results.get(number, "not_checked"),
            "failed_attempts": failures.count(number),
        }
        for number, step in enumerate(terms.steps if terms else (), 1)
    ]
