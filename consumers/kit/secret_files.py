"""A consumer's secret: outside the store, readable by its owner alone, and the same after a restart."""

import base64
import os
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path

from substrate import Invalid


def kept_secret(name: str, remedy: str) -> tuple[str, Path]:
    """The secret of this name, in the form that Standard Webhooks uses, and its file, which is made on first use."""
    folder = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "substrate"
    path = folder / f"{name}.secret"
    try:
        if not path.exists():
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=folder) as draft:
                draft.write(b"whsec_" + base64.b64encode(secrets.token_bytes(32)) + b"\n")
                draft.flush()
                os.fsync(draft.fileno())
                with suppress(FileExistsError):  # another process was first, and its secret stands
                    os.link(draft.name, path)
        return path.read_text("utf-8-sig", errors="replace").strip(), path
    except OSError as error:
        raise Invalid(f"Cannot keep a secret in {path}: {error.strerror}. {remedy}") from None
