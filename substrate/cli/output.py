"""Printing. Whatever was stored reaches the terminal as text: control characters are spelled out, never obeyed."""

import re
import shutil
import sys
from collections.abc import AsyncIterable, Callable, Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any, TypeVar

import pydantic_core
from rich.cells import cell_len, set_cell_size

from substrate.model.times import to_text

Item = TypeVar("Item")

# Controls, line separators, overrides of the writing direction, and what UTF-8 cannot hold.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_ROWS_AT_ONCE = 1000
_GAP = "  "
_WIDEST_PADDING = 60
_NARROWEST_LAST_COLUMN = 30


def plain(text: object, *, lines: bool = False) -> str:
    """The text with its control characters as escapes. `lines` keeps line feeds and tabs."""
    kept = "\n\t" if lines else ""
    return _UNSAFE.sub(lambda found: found[0] if found[0] in kept else ascii(found[0])[1:-1], str(text))


def to_json(value: Any) -> str:
    """Records and plain values as one line of JSON."""
    return _UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", pydantic_core.to_json(value).decode())


def show(value: Any) -> str:
    """A value as one safe line for a person. None is blank."""
    if value is None:
        return ""
    if isinstance(value, datetime):
        return to_text(value)
    return plain(value) if isinstance(value, str) else to_json(value)


def say(text: object = "", *, end: str = "\n") -> None:
    """Print text to standard output, flushed."""
    print(plain(text, lines=True), end=end, flush=True)


def note(text: object = "", *, end: str = "\n") -> None:
    """Print text to standard error, where it stays out of pipes."""
    print(plain(text, lines=True), end=end, file=sys.stderr, flush=True)


def print_json(value: Any) -> None:
    """Print one line of JSON in UTF-8, whatever the locale, flushed."""
    sys.stdout.flush()
    sys.stdout.buffer.write(to_json(value).encode() + b"\n")
    sys.stdout.buffer.flush()


def print_table(headings: Sequence[str], rows: Iterable[Sequence[Any]], *, empty: str = "Nothing to show.") -> None:
    """Print aligned columns, one line a row. On a terminal the last column is cut to fit; in a pipe nothing is."""
    cells = [[show(value) for value in row] for row in rows]
    if not cells:
        note(empty)
        return
    _print_columns([[plain(heading.upper()) for heading in headings], *cells], cut=sys.stdout.isatty())


async def print_all(
    items: AsyncIterable[Item],
    headings: Sequence[str],
    row: Callable[[Item], Sequence[Any]],
    *,
    as_json: bool,
    empty: str = "Nothing to show.",
) -> None:
    """Print a list of any length as it arrives: one JSON array, or a table with `row(item)` for each item."""
    if as_json:
        await _print_array(items)
        return
    rows, any_items = [[plain(heading.upper()) for heading in headings]], False
    async for item in items:
        any_items = True
        rows.append([show(value) for value in row(item)])
        if len(rows) == _ROWS_AT_ONCE:
            _print_columns(rows, cut=sys.stdout.isatty())
            rows = []
    if any_items:
        _print_columns(rows, cut=sys.stdout.isatty())
    else:
        note(empty)


async def _print_array(items: AsyncIterable[Any]) -> None:
    # The bracket waits for the first item, so that a refused request prints nothing.
    before = b"["
    async for item in items:
        sys.stdout.buffer.write(before + to_json(item).encode())
        before = b",\n"
    sys.stdout.buffer.write(b"[]\n" if before == b"[" else b"]\n")
    sys.stdout.buffer.flush()


def print_pairs(pairs: Mapping[str, Any]) -> None:
    """Print names and whole values, one a line, leaving out those that are None."""
    _print_columns([[plain(name), show(value)] for name, value in pairs.items() if value is not None], cut=False)


def _print_columns(rows: list[list[str]], *, cut: bool) -> None:
    widths = [min(max(map(cell_len, column)), _WIDEST_PADDING) for column in zip(*rows, strict=True)]
    columns = shutil.get_terminal_size().columns
    for *cells, last in rows:
        start = "".join(
            cell + " " * (width - cell_len(cell)) + _GAP for cell, width in zip(cells, widths, strict=False)
        )
        room = max(columns - cell_len(start), _NARROWEST_LAST_COLUMN)
        if cut and cell_len(last) > room:
            last = set_cell_size(last, room - 1) + "…"
        print((start + last).rstrip())
    sys.stdout.flush()
