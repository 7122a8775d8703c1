"""Looking at files that an agent may have written: only regular files, only inside the folder, only so much."""

import hashlib
import json
import os
import stat
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

from harness.contracts.spec import Contract
from substrate import Unreadable
from substrate.textfiles import read_text

MAX_READ_BYTES = 10_000_000
MAX_HASHED_BYTES = 4_000_000_000
MAX_FILES = 100_000
# Running the gates writes these, so they are no sign that the agent changed anything.
_CACHES = {".git", "__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis", ".DS_Store"}


class Unfit(Exception):
    """What is there is not what the contract asks for. The message says how."""


def regular(folder: Path, name: str, limit: int) -> Path:
    path = Path(os.path.realpath(folder / name))
    if not path.is_relative_to(os.path.realpath(folder)):
        raise Unfit(f"{name} is a link that leads out of the contract's folder.")
    try:
        status = path.stat()
    except (FileNotFoundError, NotADirectoryError):
        raise Unfit(f"{name} does not exist.") from None
    except OSError as error:
        raise Unfit(f"{name} cannot be read: {error.strerror}.") from None
    if not stat.S_ISREG(status.st_mode):
        raise Unfit(f"{name} is not a regular file.")
    if status.st_size > limit:
        raise Unfit(f"{name} is larger than the {limit:,} bytes that this check reads.")
    return path


def text_of(folder: Path, name: str) -> str:
    try:
        return read_text(regular(folder, name, MAX_READ_BYTES), MAX_READ_BYTES)
    except Unreadable:
        raise Unfit(f"{name} is not Unicode text. Save it as UTF-8.") from None


def digest_of(folder: Path, name: str) -> str:
    with regular(folder, name, MAX_HASHED_BYTES).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def fingerprints(contract: Contract, paths: Iterable[str]) -> dict[str, str | None]:
    """The SHA-256 of each path, or None where nothing can be hashed. Blocks, so call it in a thread.

    A folder or a pattern has one hash, over the names and contents of its files: adding one changes it.
    """
    return {name: _fingerprint(contract.folder, name) for name in paths}


def _fingerprint(folder: Path, name: str) -> str | None:
    try:
        if not (folder / name).is_dir() and os.path.lexists(folder / name):
            return digest_of(folder, name)
        pattern = f"{name}/*" if name.split("/")[-1] == "**" else name
        roots = [Path(os.path.realpath(folder / name))] if (folder / name).is_dir() else folder.glob(pattern)
        home = Path(os.path.realpath(folder))
        inside = (home / root.relative_to(folder) if root.is_relative_to(folder) else root for root in roots)
        found = list(islice((each for root in inside for each in _walk(home, root)), MAX_FILES + 1))
        if not 0 < len(found) <= MAX_FILES:
            return None
        listing = [(each, _member(folder, each)) for each in sorted(set(found))]
        return hashlib.sha256(json.dumps(listing).encode()).hexdigest()
    except (Unfit, OSError, ValueError, RecursionError):
        return None


def _walk(home: Path, path: Path) -> Iterator[str]:
    if not path.parent.resolve().is_relative_to(home) and path != home:
        return
    if not _CACHES.isdisjoint((relative := path.relative_to(home)).parts):
        return
    if path.is_dir() and not path.is_symlink():
        for child in path.iterdir():
            yield from _walk(home, child)
    else:
        yield relative.as_posix()


def _member(folder: Path, name: str) -> str:
    try:
        return digest_of(folder, name)
    except (Unfit, OSError):
        return f"link to {os.readlink(folder / name)}" if (folder / name).is_symlink() else "unreadable"
