"""A copy as Markdown files. Each appears whole or not at all, and files from elsewhere are left alone."""

import asyncio
import errno
import hashlib
import re
import unicodedata
from collections.abc import Callable
from pathlib import Path

from consumers.kit.retries import Halt, NotAccepted, TryLater
from consumers.mirror import markdown
from substrate import Snapshot, files

_MARK = b"<!-- Written by substrate mirror. Edits here are overwritten. -->"
_PLAIN = re.compile(r"(?!(con|prn|aux|nul|com\d|lpt\d)$)[a-z0-9][a-z0-9_-]{0,99}")  # those are devices on Windows


class Folder:
    def __init__(self, root: Path) -> None:
        self._root = root

    async def put(self, snapshot: Snapshot, *, restored: bool) -> None:
        content = b"%s\n\n%s\n" % (_MARK, markdown.page(snapshot).encode())
        await self._on_disk(lambda: _write(self._root / path_of(snapshot.entity), content))

    async def remove(self, entity: str, *, erased: bool) -> None:
        await self._on_disk(lambda: _remove(self._root / path_of(entity)))

    async def _on_disk(self, step: Callable[[], None]) -> None:
        try:
            await asyncio.to_thread(step)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise TryLater(f"The disk that holds {self._root} is full.") from None
            raise Halt(f"Cannot write in {self._root}: {error}. Put that right and run this again.") from None


def path_of(entity: str) -> Path:
    """A path for this entity alone, even where case and accents are ignored."""
    type, _, id = entity.partition("/")
    return Path(_file_name(type), f"{_file_name(id)}.md")


def _file_name(text: str) -> str:
    if _PLAIN.fullmatch(text):
        return text
    letters = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode().lower()
    hint = "-".join(re.findall("[a-z0-9]+", letters))[:60] or "id"
    return f"{hint}~{hashlib.sha256(text.encode()).hexdigest()[:32]}"


def _write(path: Path, content: bytes) -> None:
    present = _read(path)
    if present == content:
        return
    if present is not None and not _is_ours(present):
        raise NotAccepted(f"{path} was not written by the mirror. Move it away, then use --retry-parked.")
    if not path.parent.is_dir():
        path.parent.mkdir(parents=True)
        files.sync(path.parent.parent)
    with files.writing(path, draft=_draft(path)) as file:
        file.write(content)


def _remove(path: Path) -> None:
    if not path.parent.is_dir():
        return
    _draft(path).unlink(missing_ok=True)
    if _is_ours(_read(path) or b""):
        path.unlink()
    files.sync(path.parent)


def _draft(path: Path) -> Path:
    """Always the same name, so that an erasure also finds what a crash left behind."""
    return path.with_name(f".{path.name}.tmp")


def _is_ours(content: bytes) -> bool:
    return _MARK in content[: len(_MARK) + 3]  # an editor may have added a byte-order mark


def _read(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return None
