"""Run a command, then print its peak resident memory in bytes as a last line.

A child's peak starts at its parent's size, so the parent has to be a small process like this one.
"""

import resource
import subprocess
import sys

if __name__ == "__main__":
    status = subprocess.run(sys.argv[2:], timeout=float(sys.argv[1])).returncode
    print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024))
    sys.exit(status)
