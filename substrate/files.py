"""Writing a file so that a crash leaves the whole new file or whatever was there before, and never a part.

The content goes into a draft beside the file. The draft is synced and given the file's name, and the folder is synced.
Failures are raised as `OSError`, for the caller to explain.
"""

import errno
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO


def write(path: Path, content: bytes, *, overwrite: bool = True, private: bool = False) -> None:
    """Save `content` as `path`. The options are those of `writing`."""
    with writing(path, overwrite=overwrite, private=private) as file:
        file.write(content)


@contextmanager
def writing(
    path: Path, *, overwrite: bool = True, private: bool = False, draft: Path | None = None
) -> Iterator[IO[bytes]]:
    """An open file that becomes `path` if the block ends without an error.

    Only its owner can read a `private` file. Any other keeps the permissions of the file that it replaces. A caller
    that must be able to find what a crash left behind names the `draft`.
    """
    draft = draft or path.with_name(f".substrate-draft-{secrets.token_hex(6)}")
    draft.unlink(missing_ok=True)
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if private else 0o666), "wb") as file:
            if not private:
                with suppress(FileNotFoundError):
                    os.fchmod(file.fileno(), path.stat().st_mode & 0o777)
            yield file
        publish(draft, path, overwrite=overwrite)
    finally:
        draft.unlink(missing_ok=True)


def publish(draft: Path, path: Path, *, overwrite: bool = True) -> None:
    """Move a finished file to `path`, on the same disk. Without `overwrite`, a taken name raises `FileExistsError`."""
    sync(draft)
    if overwrite:
        draft.replace(path)
    else:
        _move_to_free_name(draft, path)
    with suppress(PermissionError):  # A folder that may be written but not listed cannot be opened for a sync.
        sync(path.parent)


def sync(path: Path) -> None:
    """Wait until a file's content, or a folder's list of names, is on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _move_to_free_name(draft: Path, path: Path) -> None:
    try:
        os.link(draft, path)  # Unlike a rename, a link never replaces a file.
    except OSError:
        if os.path.lexists(path):
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), str(path)) from None
        draft.rename(path)  # This file system has no hard links.
    else:
        draft.unlink()
