"""An agent that reads a folder file by file and writes a report on it.

The folder is `folder` in the run's context, or else the current directory. The model sees only source and prose
files inside it: nothing hidden, and nothing behind a symbolic link.
"""

import codecs
import os
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from urllib.parse import quote

from harness import Agent, Limits, ToolContext, tool

SUFFIXES = {".c", ".go", ".h", ".java", ".js", ".md", ".py", ".rb", ".rs", ".rst", ".sh", ".sql", ".ts", ".txt"}
SKIPPED_FOLDERS = {"__pycache__", "build", "dist", "node_modules", "venv"}
MAX_FILES = 500
PART_CHARACTERS = 8_000
MAX_PARTS = 100


@tool(effect="read")
def list_files(ctx: ToolContext) -> str:
    """List the files that can be read, one path a line."""
    paths = list(islice(_walk(_folder(ctx)), MAX_FILES + 1))
    if len(paths) > MAX_FILES:
        paths[-1] = f"[Only the first {MAX_FILES} files are listed.]"
    return "\n".join(paths) or "[There are no files to read.]"


@tool(effect="read")
def read_file(ctx: ToolContext, path: str, part: int = 1) -> str:
    """Read a file, by the path that list_files gave. A long file comes in parts, counted from 1."""
    folder = _folder(ctx)
    if not _readable(folder, Path(path)):
        raise ValueError(f"{path} is not a readable file of this folder. Use a path from list_files.")
    if not 1 <= part <= MAX_PARTS:
        raise ValueError(f"part must be from 1 to {MAX_PARTS}.")
    with (folder / path).open("rb") as start:
        encoding = "utf-16" if start.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) else "utf-8-sig"
    with (folder / path).open(encoding=encoding, errors="replace") as file:
        file.read((part - 1) * PART_CHARACTERS)
        text, more = file.read(PART_CHARACTERS), file.read(1)
    return f"{text}\n[Continued in part {part + 1}.]" if more else text or "[Empty.]"


@tool(effect="idempotent")
def write_report(ctx: ToolContext, markdown: str) -> str:
    """Save the report in the folder, replacing this run's earlier one."""
    report = _folder(ctx) / f"report-{quote(ctx.run_id, safe='')}.md"
    if report.is_symlink():
        raise ValueError(f"{report.name} is a symbolic link, and was left alone.")
    report.write_text(markdown, encoding="utf-8")
    return f"Wrote {report.name}."


def _folder(ctx: ToolContext) -> Path:
    folder = Path(ctx.context.get("folder", ".")).expanduser().resolve()
    if not folder.is_dir():
        raise ValueError(f"{folder} is not a folder.")
    return folder


def _walk(folder: Path) -> Iterator[str]:
    for parent, folders, files in os.walk(folder):
        folders[:] = sorted(filter(_visible, folders))
        paths = (Path(parent, name).relative_to(folder) for name in sorted(files))
        yield from (str(path) for path in paths if _readable(folder, path))


def _visible(name: str) -> bool:
    return name.isprintable() and not name.startswith(".") and name not in SKIPPED_FOLDERS


def _readable(folder: Path, path: Path) -> bool:
    if path.is_absolute() or path.suffix.lower() not in SUFFIXES or not all(map(_visible, path.parts)):
        return False
    return (folder / path).is_file() and (folder / path).resolve() == folder / path


reader = Agent(
    name="reader",
    model="claude-sonnet-5-6",
    prompt=Path(__file__).with_name("prompt.md"),
    tools=[list_files, read_file, write_report],
    limits=Limits(turns=60),
)
