"""A consumer's secret: outside the store, readable by its owner alone, and the same after a restart."""

import base64
import os
import secrets
from contextlib import suppress
from pathlib import Path

from substrate import Invalid, files, textfiles


def state_folder() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "substrate"


def kept_secret(name: str, remedy: str) -> tuple[str, Path]:
    """The secret of this name, in the form that Standard Webhooks uses, and its file, which is made on first use."""
    path = state_folder() / f"{name}.secret"
    try:
        if not path.exists():
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            secret = b"whsec_" + base64.b64encode(secrets.token_bytes(32))
            with suppress(FileExistsError):  # Another process was first, and its secret stands.
                files.write(path, secret + b"\n", overwrite=False, private=True)
        return textfiles.decode(path.read_bytes(), str(path)).strip(), path
    except OSError as error:
        raise Invalid(f"Cannot keep a secret in {path}: {error.strerror}. {remedy}") from None
