"""Which prompt a run was given: its text, that text's hash, and the commit that its file was at."""

import hashlib
import subprocess
from pathlib import Path

from harness.providers.model import Json

_GIT_SECONDS = 5


def provenance(text: str, source: str | Path) -> Json:
    """`modified` says that the file was not as the commit has it. Outside a repository there is no commit."""
    found: Json = {"sha256": hashlib.sha256(text.encode(errors="replace")).hexdigest(), "commit": None}
    if isinstance(source, Path) and (commit := _git(source.parent, "rev-parse", "--verify", "HEAD")):
        changes = _git(source.parent, "status", "--porcelain", "--ignored", "--", f":(literal){source.name}")
        found |= {"commit": commit, "modified": changes != ""}
    return found


def _git(folder: Path, *arguments: str) -> str | None:
    command = ["git", "--no-optional-locks", "-C", str(folder), *arguments]
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_GIT_SECONDS, check=True)
    except (OSError, subprocess.SubprocessError):
        return None
    return done.stdout.decode(errors="replace").strip()
