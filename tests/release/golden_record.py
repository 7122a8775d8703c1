"""Recorded golden/ from the released code, commit 759ba36. Those files are never made again from later code.

If a golden test fails, mend the code. To add a scenario, install that commit in an environment of its own, and run
this file with that environment's Python: `RELEASE/.venv/bin/python tests/release/golden_record.py SCENARIO...`.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

RELEASE = "759ba36"


def main(names):
    import harness

    product = Path(harness.__file__).parents[1]
    unchanged = ["git", "-C", str(product), "diff", "--quiet", RELEASE, "--", "harness", "substrate"]
    if subprocess.run(unchanged).returncode:
        sys.exit(f"The code in {product} is not that of commit {RELEASE}. Use the Python of a checkout of that commit.")

    # The product is imported by now, so only the scenarios come from this checkout.
    sys.path.insert(0, str(Path(__file__).resolve().parents[2]))
    from tests.release.golden_scenarios import SCENARIOS
    from tests.release.golden_stage import play
    from tests.release.golden_text import FOLDER, as_text

    for name in names or SCENARIOS:
        with tempfile.TemporaryDirectory() as folder:
            recording = play(SCENARIOS[name], Path(folder))
        (FOLDER / f"{name}.json").write_text(as_text(recording), encoding="utf-8")


if __name__ == "__main__":
    main(sys.argv[1:])
