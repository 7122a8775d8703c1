"""The faults. Each waits until its target is at work, strikes, returns proof that it was felt, and heals."""

import asyncio
import resource
import signal
from pathlib import Path

from tests.storm import databases
from tests.storm.mutants import MUTANTS
from tests.storm.stage import CONSUMERS, SIDES, WORKERS, WRITERS

_PROCESSES = ("server-a", "server-b", "sync", *WRITERS, *CONSUMERS, "worker")
_ANYWHERE = [
    *((kind, target) for kind in ("kill", "freeze") for target in _PROCESSES),
    *(("hang", f"receiver-{side}") for side in SIDES),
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
        fault = {"kill": kill, "freeze": freeze, "fill": fill, "hang": hang, **databases.FAULTS}[kind]
        while not await fault(stage, target, seconds):  # its process ended by itself just then
            await asyncio.sleep(0.1)
        stage.ledger.note("fault", kind=kind, target=target)


async def kill(stage, target, seconds):
    name, run = await _aim(stage, target)
    (process := stage.running[name]).kill()
    _release(stage, run)
    if felt := process.code == -signal.SIGKILL:
        await asyncio.sleep(seconds / 2)
        stage.start(name)
    return felt


async def freeze(stage, target, seconds):
    name, run = await _aim(stage, target)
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


async def _aim(stage, target):
    """The process to strike. For a worker: the one that is between an effect and its record, and that run."""
    if target != "worker":
        await stage.at_work(target)
        return target, None
    while True:
        run = await stage.queue_run("ample", held=True)

        def payers(run=run):
            return [line["pid"] for line in stage.ledgers.lines("effect", "effect") if line["run"] == run]

        async def paying_or_over(run=run):
            return payers() or await stage.status(run) not in ("queued", "running")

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
