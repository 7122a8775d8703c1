"""Peak resident memory, as Linux accounts for it. The kernel's socket buffers and file cache are not part of it.

Each command runs in a new process, at two sizes, on entities with 1 KB of fields. Flat means that five times the data
takes at most 1.25 times the memory. Each command's own count of what it handled is checked.
"""

import asyncio
import json
import re
import resource
import sys
from pathlib import Path
from typing import Any, NamedTuple

import uvloop

from benchmarks import load, streams
from benchmarks.load import require
from benchmarks.results import Result, Target
from benchmarks.servers import ROOT, SUBSTRATE, Servers

_COMMAND_SECONDS = 300
_MB = 10**6


class Sizes(NamedTuple):
    streams: int
    stalled: int
    light_events: int
    heavy_events: int
    rows: tuple[int, int]


FULL = Sizes(streams=1000, stalled=100, light_events=100, heavy_events=1000, rows=(10_000, 50_000))
QUICK = Sizes(streams=100, stalled=5, light_events=20, heavy_events=100, rows=(200, 1000))


def measure(quick: bool) -> list[Result]:
    sizes = QUICK if quick else FULL
    return [uvloop.run(_streams(sizes)), *uvloop.run(_commands(*sizes.rows))]


def _peak_of(pid: int) -> float:
    (kibibytes,) = re.findall(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text())
    return int(kibibytes) * 1024 / _MB


async def _streams(sizes: Sizes) -> Result:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)  # commonly 1,024, and the server inherits it
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(2 * sizes.streams, hard)), hard))
    with Servers() as servers:
        server = await servers.substrate("streams.db")
        idle = _peak_of(server.pid)
        async with (
            server.as_principal() as store,
            streams.reading(server.port, server.token, sizes.streams - sizes.stalled, "?type=task") as live,
            streams.reading(server.port, server.token, sizes.stalled) as stalled,
        ):
            for reader in stalled:
                reader.transport.pause_reading()
            # More than the sockets' buffers take, so that the server is left with something it cannot send.
            heavy = [
                (await store.observe(f"file/{n}", {"text": "x" * 10_000})).position for n in range(sizes.heavy_events)
            ]
            light = [(await store.write(load.kilobyte_write(f"task/{n}"))).position for n in range(sizes.light_events)]
            await streams.received(live, light)
            for reader in (resumed := stalled[:5]):
                reader.transport.resume_reading()
            await streams.received(resumed, heavy + light)
            peak = _peak_of(server.pid)
    note = (
        f"{sizes.stalled} streams read nothing while {sizes.heavy_events // 100} MB of events are written for each. "
        f"The others then get {sizes.light_events} events of 1 KB, and {len(resumed)} stalled ones catch up in full."
    )
    return Result(f"Server with {sizes.streams:,} streams", peak, "MB", {"Idle": idle}, Target(at_most=200), note)


async def _commands(few: int, many: int) -> list[Result]:
    small, large, baseline = await _peaks(few), await _peaks(many), f"At {few:,}"
    target = Target(at_most=1.25, of=(baseline,))
    return [Result(f"{name}, {many:,} entities", large[name], "MB", {baseline: small[name]}, target) for name in large]


async def _peaks(rows: int) -> dict[str, float]:
    peaks = {}
    with Servers() as servers:
        source, store = servers.folder / "rows.jsonl", servers.folder / "source.db"
        with source.open("w") as file:
            file.writelines(json.dumps({"entity": f"task/{n}", **load.kilobyte_fields()}) + "\n" for n in range(rows))

        async def run(name: str, *arguments: object, store: Path = store) -> Any:
            peaks[name], report = await _run(servers, *arguments, "--store", store, "--json")
            return report

        handled = [
            (await run("Import", "import", source))["written"],
            (await run("Export", "export", "--output", servers.folder / "exported.jsonl"))["rows"],
            (await run("Verify", "verify"))["observations"],
            (await run("Rebuild", "rebuild"))["entities"],
        ]
        peer = await servers.substrate(store.name)
        sync = ["sync", "--once", "--peer", peer.url, f"--peer-token={peer.token}"]
        handled.append((await run("First sync", *sync, store=servers.folder / "copy.db"))["pull"]["accepted"])
        peaks["Server during a first sync"] = _peak_of(peer.pid)
    require(set(handled) == {rows}, f"Of {rows} rows, the commands handled {handled}.")
    return peaks


async def _run(servers: Servers, *arguments: object) -> tuple[float, Any]:
    """The peak in MB of `substrate ARGUMENTS`, and the JSON that it printed."""
    command = map(str, [sys.executable, "-m", "benchmarks.peak", _COMMAND_SECONDS, *SUBSTRATE, *arguments])
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        *command, stdout=pipe, stderr=pipe, cwd=ROOT, env=servers.environment
    )
    out, err = await process.communicate()
    require(process.returncode == 0, f"`substrate {arguments[0]}` failed: {err.decode()}")
    report, _, peak = out.rstrip().rpartition(b"\n")
    return int(peak) / _MB, json.loads(report)
