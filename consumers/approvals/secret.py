"""The signing secret's file: outside the store, readable by its owner alone, and the same after a restart."""

import hashlib
import os
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path

from substrate import Invalid


def kept_secret(origin: str) -> tuple[str, Path]:
    """The secret for the store with this origin, and its file, which is made on first use."""
    folder = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "substrate"
    path = folder / f"approvals-{hashlib.sha256(origin.encode()).hexdigest()[:16]}.secret"
    try:
        if not path.exists():
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile("w", dir=folder) as draft:
                print(secrets.token_hex(32), file=draft, flush=True)
                os.fsync(draft.fileno())
                with suppress(FileExistsError):  # another process was first, and its secret stands
                    os.link(draft.name, path)
        return path.read_text("utf-8-sig", errors="replace").strip(), path
    except OSError as error:
        raise Invalid(f"Cannot keep a secret in {path}: {error.strerror}. Set SUBSTRATE_APPROVAL_SECRET.") from None
