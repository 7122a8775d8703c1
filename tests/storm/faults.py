"""The faults. Each waits until its target is at work, strikes, returns proof that it was felt, and heals."""

import asyncio
import resource
import signal
import time
from datetime import datetime
from pathlib import Path

from tests.storm import clocks, databases
from tests.storm.mutants import MUTANTS
from tests.storm.stage import CONSUMERS, LEASE_SECONDS, SIDES, WORKERS, WRITERS, patiently

SKEW_SECONDS = 600
_UNDER_WAY = ("queued", "running", "waiting")

_PROCESSES = ("server-a", "server-b", "sync", *WRITERS, *CONSUMERS, "worker")
_ANYWHERE = [
    *((kind, target) for kind in ("kill", "freeze") for target in _PROCESSES),
    *(("hang", f"receiver-{side}") for side in SIDES),
    ("poison", "worker"),
    ("skew", "worker"),
    ("outage", "server-a"),
    ("overload", "model"),
]
DECKS = {
    "sqlite": [*_ANYWHERE, *(("fill", f"server-{side}") for side in SIDES)],
    "postgres": [*_ANYWHERE, *((kind, f"database-{side}") for kind in databases.FAULTS for side in SIDES)],
}


def deck_for(mutants, database):
    """Only the faults that bring these mutants out."""
    return [fault for fault in DECKS[database] if any(fault in MUTANTS[name].faults for name in mutants)]


async def strike(stage, kind, target, seconds):
    async with stage.busy[target]:
        while not await _FAULTS[kind](stage, target, seconds):  # its process ended by itself just then
            await asyncio.sleep(0.1)
        stage.ledger.note("fault", kind=kind, target=target)


async def kill(stage, target, seconds):
    name, run = await _aim(stage, target)
    return await _kill(stage, name, run, seconds)


async def _kill(stage, name, run, seconds):
    since = time.time()
    (process := stage.running[name]).kill()
    stage.ledger.note("cut", process=process.popen.pid, since=since, until=time.time())
    _release(stage, run)
    if felt := process.code == -signal.SIGKILL:
        await asyncio.sleep(seconds / 2)
        stage.start(name)
    return felt


async def freeze(stage, target, seconds):
    name, run = await _aim(stage, target)
    since = time.time()
    (process := stage.running[name]).popen.send_signal(signal.SIGSTOP)
    await stage.until(lambda: process.code is not None or _is_stopped(process.popen.pid))
    felt = process.code is None
    _release(stage, run)
    await asyncio.sleep(seconds)

    async def taken_over():
        return await stage.status(run) != "running"

    if run:  # it wakes believing that the run is still its own
        await stage.until(taken_over)
    process.popen.send_signal(signal.SIGCONT)
    stage.ledger.note("cut", process=process.popen.pid, since=since, until=time.time())
    return felt


async def fill(stage, target, seconds):
    """The server may not write past a file's first byte, until a writer has been told that the database refuses."""

    def refusals():
        return stage.refusals(target.replace("server", "writer"), "disk's space")

    await stage.at_work(target)
    before, pid = refusals(), stage.running[target].popen.pid
    usual = resource.prlimit(pid, resource.RLIMIT_FSIZE)
    resource.prlimit(pid, resource.RLIMIT_FSIZE, (1, usual[1]))
    await stage.until(lambda: refusals() > before)
    await asyncio.sleep(seconds / 2)
    resource.prlimit(pid, resource.RLIMIT_FSIZE, usual)
    return True


async def hang(stage, target, seconds):
    side = target.removeprefix("receiver-")
    before = stage.hung[side]
    stage.hanging.add(side)
    await stage.until(lambda: stage.hung[side] > before)
    await asyncio.sleep(seconds)
    stage.hanging.remove(side)
    return True


async def poison(stage, target, seconds):
    """A run whose tool ends every worker that calls it."""
    await _until_none_is(stage, [await stage.queue_run("poison", agent="poisoner")], _UNDER_WAY)
    return True


async def overload(stage, target, seconds):
    """The model answers 529 to everything, until several new runs have been parked or have ended."""
    stage.model_is_down = True
    await _until_none_is(stage, [await stage.queue_run("ample") for _ in range(3)], ("queued", "running"))
    await asyncio.sleep(seconds)
    stage.model_is_down = False
    return True


async def outage(stage, target, seconds):
    """The workers' store goes away just before a call finishes, and stays away for longer than a lease."""
    async with stage.busy["worker"]:
        _, run = await _aim(stage, "worker")
        stage.running[target].kill()
        since = time.monotonic()
        _release(stage, run)
        await asyncio.sleep(max(stage.outages_due.pop() if stage.outages_due else 0, LEASE_SECONDS + seconds))
        stage.ledger.note("outage", seconds=time.monotonic() - since)
        stage.start(target)
        await _until_none_is(stage, [run], ("running",))  # a kill before that would excuse a lost outcome
    return True


async def skew(stage, target, seconds):
    """In mid-call, a worker's clock falls behind, then jumps ahead. It must keep the run until it is killed."""
    name, run = await _aim(stage, target)
    pid = stage.running[name].popen.pid

    async def keeps_run(ahead, for_seconds):
        async def felt_or_lost():
            seen = await patiently(lambda: stage.runs.get(run))
            if seen.status != "running":
                return True
            expiry = datetime.fromisoformat(seen.fields["lease_expires_at"]).timestamp()
            return abs(expiry - time.time() - ahead) < SKEW_SECONDS / 2

        clocks.set_ahead(stage.folder, pid, ahead)
        await stage.until(felt_or_lost)
        await asyncio.sleep(for_seconds)
        return await stage.status(run) == "running"

    if await keeps_run(-SKEW_SECONDS, seconds) and await keeps_run(SKEW_SECONDS, seconds):
        return await _kill(stage, name, run, seconds)  # the storm cannot end unless that lease is taken over early
    clocks.set_ahead(stage.folder, pid, 0)
    _release(stage, run)
    return True


_FAULTS = {each.__name__: each for each in (kill, freeze, fill, hang, poison, overload, outage, skew)}
_FAULTS |= databases.FAULTS


async def _until_none_is(stage, runs, statuses):
    for run in runs:

        async def has_moved_on(run=run):
            await asyncio.sleep(0.1)
            return await stage.status(run) not in statuses

        await stage.until(has_moved_on)


async def _aim(stage, target):
    """The process to strike. For a worker: the one that is between an effect and its record, and that run.

    That worker is not trying another run alone, so no fault gets a healthy run set aside as the culprit.
    """
    if target != "worker":
        await stage.at_work(target)
        return target, None
    while True:
        run = await stage.queue_run("ample", held=True)

        def payers(run=run):
            return [line["pid"] for line in stage.ledgers.lines("effect", "effect") if line["run"] == run]

        async def paying_or_over(run=run):
            return payers() or await stage.status(run) not in _UNDER_WAY

        await stage.until(paying_or_over)
        for name in WORKERS:
            if stage.running[name].popen.pid in payers():
                return name, run
        _release(stage, run)  # another fault cut it short first


def _release(stage, run):
    if run:
        (stage.folder / f"hold-{run}").unlink()


def _is_stopped(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "T"
