"""File tools that stay inside one folder: no absolute path, no `..`, no link that leads out, and nothing in `.git`."""

import os
import stat
import threading
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path, PurePosixPath

from harness.agents.tools import Tool, tool
from harness.errors import ToolError
from harness.toolkit.editing import edited
from substrate import Invalid, files

MAX_FILE_BYTES = 2 * 1024 * 1024
_PAGE_CHARACTERS = 60_000
_MOST_LISTED = 1000
_MOST_SEARCHED = 20_000
_MOST_MATCHES = 200
_EDITING = threading.Lock()  # two runs may edit one file


def file_tools(folder: str | os.PathLike[str], *, read_only: bool = False) -> list[Tool]:
    """Tools that list, search, read and (unless `read_only`) write, edit and delete the text files under `folder`."""
    if not isinstance(folder, str | os.PathLike) or not os.fspath(folder):
        raise Invalid(f"file_tools was given {folder!r:.80}. Give the path of a folder.")
    root = Path(folder).expanduser().resolve()

    def places(path: str) -> list[str]:
        """A link and its target. Some file systems ignore case and Unicode form, so these names do too."""
        given = root / path
        found = (Path(os.path.realpath(given.parent), given.name), os.path.realpath(given))
        return [unicodedata.normalize("NFC", f"file/{each}".casefold()) for each in found]

    @tool(effect="read", touches=places)
    def list_files(path: str = ".") -> str:
        """List the files under a folder. All paths are relative to the top of the project."""
        with _inside(root, path) as start:
            names = [str(file.relative_to(root)) for file in islice(_walk(start), _MOST_LISTED + 1)]
        return _lines(names, _MOST_LISTED, "No files.")

    @tool(effect="read", touches=places)
    def search_files(text: str, path: str = ".") -> str:
        """Find the lines that contain this exact text, in the files under a folder."""
        with _inside(root, path) as start:
            return _lines(list(islice(_matches(root, start, text), _MOST_MATCHES + 1)), _MOST_MATCHES, "No matches.")

    @tool(effect="read", touches=places)
    def read_file(path: str, offset: int = 0) -> str:
        """Read a text file. A long one comes in parts: `offset` is the character to start from."""
        with _inside(root, path) as file:
            text = _read(file)
        end = max(offset, 0) + _PAGE_CHARACTERS
        return text[max(offset, 0) : end] + (f"\n[Continue with offset={end}.]" if end < len(text) else "")

    @tool(effect="idempotent", touches=places)
    def write_file(path: str, text: str) -> str:
        """Create a text file, or replace all of it."""
        with _inside(root, path) as file:
            _write(file, text)
        return f"Wrote {path}."

    @tool(effect="idempotent", touches=places)
    def edit_file(path: str, old: str, new: str) -> str:
        """Replace the one place where `old` occurs in a file with `new`."""
        with _inside(root, path) as file, _EDITING:
            _write(file, edited(_read(file), old, new))
        return f"Edited {path}."

    @tool(effect="idempotent", touches=places)
    def delete_file(path: str) -> str:
        """Delete a file."""
        with _inside(root, path), _inside(root, str(PurePosixPath(path).parent)) as parent:
            (parent / PurePosixPath(path).name).unlink(missing_ok=True)  # a link itself, never its target
        return f"{path} is gone."

    return [list_files, search_files, read_file, *([] if read_only else [write_file, edit_file, delete_file])]


@contextmanager
def _inside(root: Path, path: str) -> Iterator[Path]:
    """The real place of a path. Failures name it as the model did, and so say nothing of where the folder is."""
    given = PurePosixPath(path)
    if not path or "\0" in path or given.is_absolute() or ".." in given.parts:
        raise ToolError(f"{path!r:.200} is not allowed. Give a path relative to the top of the project, without '..'.")
    try:
        real = Path(os.path.realpath(root / given))
        if not real.is_relative_to(root):
            raise ToolError(f"{path!r:.200} is a link that leads out of the project.")
        if any(map(_is_git, (*given.parts, *real.relative_to(root).parts))):
            raise ToolError(f"{path!r:.200} belongs to git, and is off limits.")
        root.stat()  # a write must not bring a removed folder back
        yield real
    except UnicodeError:
        raise ToolError(f"{path!r:.200} is not UTF-8 text.") from None
    except OSError as error:
        raise ToolError(f"{path!r:.200}: {error.strerror}.") from None


def _is_git(name: str) -> bool:
    """Some file systems ignore case, invisible characters and trailing dots."""
    return "".join(filter(str.isprintable, name)).casefold().rstrip(". ") in (".git", "git~1")


def _walk(start: Path) -> Iterator[Path]:
    if not stat.S_ISDIR(start.stat().st_mode):
        yield start
    for folder, folders, names in os.walk(start):
        folders[:] = sorted(name for name in folders if not _is_git(name))
        yield from (Path(folder, name) for name in sorted(names) if not _is_git(name))


def _matches(root: Path, start: Path, text: str) -> Iterator[str]:
    for count, file in enumerate(_walk(start)):
        if count == _MOST_SEARCHED:
            yield f"[Only the first {_MOST_SEARCHED} files were searched. Name a smaller folder.]"
            return
        try:
            lines = _read(file).split("\n")
        except (ToolError, OSError, UnicodeError):
            continue
        name = file.relative_to(root)
        yield from (f"{name}:{number}: {line[:200]}" for number, line in enumerate(lines, 1) if text in line)


def _lines(lines: list[str], most: int, if_none: str) -> str:
    return "\n".join(lines[:most] + ["[There are more. Name a smaller folder.]"] * (len(lines) > most)) or if_none


def _read(file: Path) -> str:
    found = file.lstat()
    if not stat.S_ISREG(found.st_mode):
        raise ToolError("That is not a plain file. For a folder, use list_files.")
    if found.st_size > MAX_FILE_BYTES:
        raise ToolError(f"That file is over the limit of {MAX_FILE_BYTES:,} bytes.")
    return file.read_bytes().decode()


def _write(file: Path, text: str) -> None:
    """Whole or not at all. Replacing the name also leaves any hard link's other names untouched."""
    if len(data := text.encode()) > MAX_FILE_BYTES:
        raise ToolError(f"That text is over the limit of {MAX_FILE_BYTES:,} bytes.")
    if file.is_dir():
        raise ToolError("That is a folder. Name a file.")
    file.parent.mkdir(parents=True, exist_ok=True)
    files.write(file, data)
