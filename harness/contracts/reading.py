"""Reading contract files as editors save them. Each refusal names the file, and the line where there is one."""

import json
import os
import re
import tomllib
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from harness.contracts import values
from substrate import Invalid, SubstrateError
from substrate.textfiles import read_text

MAX_FILE_BYTES = 1_000_000
MAX_FILES = 1000
_MAX_SEARCHED_CHARACTERS = 5_000_000
_OTHER_TOOLS = {"pyproject.toml", "cargo.toml", "ruff.toml", "uv.toml"}


@contextmanager
def read(path: Path) -> Iterator[dict[str, Any]]:
    """The file's table, with its schema files read in. A refusal inside the block gains the file and line."""
    source = _text(path)
    try:
        table = tomllib.loads(source)
    except (ValueError, RecursionError) as error:
        raise Invalid(f"{path} is not valid TOML: {error}. {_hint(source, str(error))}", file=str(path)) from None
    try:
        home = path.absolute().parent
        table.setdefault("name", unicodedata.normalize("NFC", path.stem))
        with values.under("folder"):
            table["folder"] = (home / values.parse(values.Text, table.get("folder", "."))).resolve()
        _read_schemas(table, home)
        yield table
    except Invalid as error:
        keys = error.details.get("key", [])
        line = _line_of(source, keys)
        message = f"{path}, line {line}: {error}" if line else f"{path}: {error}"
        if late := _misplaced(table, keys):
            message += f" {late} stands below [[steps]], so it belongs to a step. Move it to the top."
        raise Invalid(message, file=str(path), line=line, key=keys) from None


def files_in(folder: Path) -> list[Path]:
    try:
        paths = sorted(each for each in folder.iterdir() if _is_contract(each))
    except OSError as error:
        raise Invalid(f"{folder} cannot be read as a folder of contracts: {error.strerror}.") from None
    if not 0 < len(paths) <= MAX_FILES:
        raise Invalid(f"{folder} holds {len(paths):,} contracts. Give a folder with 1 to {MAX_FILES:,} .toml files.")
    return paths


def _is_contract(path: Path) -> bool:
    name = path.name.lower()
    return name.endswith(".toml") and not name.startswith((".", "~")) and name not in _OTHER_TOOLS and not path.is_dir()


def _text(path: Path) -> str:
    if os.path.exists(path) and not os.path.isfile(path):  # reading a pipe could wait for ever
        raise Invalid(f"{path} is not a regular file. Name one that is.")
    try:
        return read_text(path, MAX_FILE_BYTES).lstrip("\ufeff").rstrip("\x1a")
    except SubstrateError as error:
        raise Invalid(str(error)) from None


def _hint(source: str, error: str) -> str:
    found = re.search(r"at line (\d+)", error)
    line = source.split("\n")[int(found[1]) - 1] if found else ""
    if re.search("[\u2018\u2019\u201c\u201d]", line):
        return 'Replace the curly quotes with straight ones (").'
    if re.search("[\u00a0\u200b\u202f\u3000\ufeff]", line):
        return "The line holds an unusual or invisible space. Type it again."
    if line.startswith("```"):
        return "Remove the ``` lines around it."
    if "\\" in line:
        return "Put text that holds a backslash in single quotes."
    return 'Write each setting once, as key = "text" or key = ["a", "list"].'


def _read_schemas(table: dict[str, Any], home: Path) -> None:
    """Replace each schema's path with its content, so that the hash covers it and no agent can edit it."""
    gates: dict[tuple[values.Key, ...], Any] = {("health",): table.get("health")}
    gates |= {("stop_if", n): gate for n, gate in _tables(table.get("stop_if"))}
    gates |= {("steps", n, "gate"): step.get("gate") for n, step in _tables(table.get("steps"))}
    for keys, gate in gates.items():
        if isinstance(gate, dict) and isinstance(gate.get("schema"), str):
            with values.under(*keys, "schema"):
                path = home / values.parse(values.InnerPath, gate["schema"])
                try:
                    gate["schema"] = json.loads(_text(path))
                except (ValueError, RecursionError) as error:
                    raise Invalid(f"{path} is not JSON: {error}.") from None
                values.table(gate["schema"])


def _tables(value: Any) -> list[tuple[int, dict[str, Any]]]:
    return [(n, each) for n, each in enumerate(value, 1) if isinstance(each, dict)] if isinstance(value, list) else []


def _misplaced(table: dict[str, Any], keys: Sequence[values.Key]) -> str | None:
    """The refused key, if it was meant for the contract and written after the steps."""
    name = str(keys[-1]) if len(keys) == 1 or (len(keys) == 3 and keys[0] == "steps") else ""
    meant = name in {"agent", "request", "approved_by", "health", "artifacts", "unchanged", "requires_env", "wrapper"}
    return name if meant and any(name in step for _, step in _tables(table.get("steps"))) else None


def _line_of(source: str, keys: Sequence[values.Key]) -> int | None:
    """Where the key is set, or else the table that lacks it. The parser keeps no positions, so prefixes are parsed."""
    lines = source.split("\n")
    start = 1
    searched = 0
    best: tuple[int, int | None] = (0, None)
    for end in range(1, len(lines) + 1):
        prefix = "\n".join(lines[:end])
        if (searched := searched + len(prefix)) > _MAX_SEARCHED_CHARACTERS:
            return None
        try:
            depth = _depth(tomllib.loads(prefix), keys)
        except ValueError:
            continue  # inside a value of several lines
        if depth > best[0]:
            best = (depth, start)
        if depth == len(keys):
            break
        start = end + 1
    return best[1]


def _depth(value: Any, keys: Sequence[values.Key]) -> int:
    for depth, key in enumerate(keys):
        try:
            value = value[key - 1 if isinstance(key, int) else key]
        except (LookupError, TypeError):
            return depth
    return len(keys)
