"""`make storm`: run a storm and check it, or show that the checker catches a bug."""

import argparse
import asyncio
import os
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path

from tests.storm.checker import CHECKS, figures, violations
from tests.storm.evidence import Evidence
from tests.storm.faults import DECKS, deck_for
from tests.storm.mutants import MUTANTS
from tests.storm.storm import storm
from tests.support import postgres

OUTAGE_SECONDS = 65


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.storm", description="Run a storm of faults, and check it.")
    parser.add_argument("--seed", type=int, default=1, help="fixes the writes and the faults (default: 1)")
    parser.add_argument("--rounds", type=int, default=5, help="how often each fault is dealt, 1 to 100 (default: 5)")
    parser.add_argument("--database", choices=DECKS, default="sqlite", help="what both sides run on (default: sqlite)")
    parser.add_argument("--mutant", choices=[*MUTANTS, "all"], help="break the product, and expect to catch it")
    options = parser.parse_args()
    if not 1 <= options.rounds <= 100:
        parser.error("give --rounds from 1 to 100")
    if sys.platform != "linux":
        parser.error("the storm needs Linux, for prlimit and /proc")
    if options.database == "postgres" and not postgres.programs():
        parser.error("PostgreSQL is not installed. Install version 14 or later, or leave --database out")
    for name in [name for name in os.environ if name.startswith(("SUBSTRATE_", "ANTHROPIC_"))]:
        del os.environ[name]
    for ending in (signal.SIGTERM, signal.SIGHUP):  # end as at Ctrl-C, which leaves no process behind
        signal.signal(ending, lambda *_: signal.raise_signal(signal.SIGINT))
    names = list(MUTANTS) if options.mutant == "all" else [options.mutant]
    try:
        passed = [run(options.seed, options.rounds, options.database, name) for name in names]
    except KeyboardInterrupt:
        return 130
    return 0 if all(passed) else 1


def run(seed, rounds, database, name):
    folder, started = Path(tempfile.mkdtemp(prefix="substrate-storm-")), time.monotonic()
    print(f"Seed {seed} on {database}{f', mutant {name}' if name else ''}, in {folder} (kept on failure)", flush=True)
    how = {"deck": deck_for([name], database), "mutants": [name]} if name else {"rounds": rounds}
    asyncio.run(storm(folder, seed, database=database, outage_seconds=OUTAGE_SECONDS, **how))
    found = violations(evidence := Evidence(folder))
    if name:
        passed = (check := MUTANTS[name].check) in found
        print(f"  caught by {check}: {found[check][0]}" if passed else f"  NOT CAUGHT by {check}")
    else:
        passed = not found
        print(f"  {time.monotonic() - started:.0f} s:", ", ".join(f"{n:,} {x}" for x, n in figures(evidence).items()))
        for check in (each.__name__ for each in CHECKS):
            print(f"  {check}: {f'FAILED {len(found[check])} times' if check in found else 'ok'}")
            for problem in found.get(check, [])[:5]:
                print(f"    {problem}")
    if passed:
        shutil.rmtree(folder)
    return passed


if __name__ == "__main__":
    sys.exit(main())
