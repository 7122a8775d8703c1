"""Reading CSV as people save it: find the header and the separator, learn each column's type, then read the rows."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple, TextIO

from substrate.errors import Invalid, SubstrateError, Unreadable
from substrate.transfer import cells, rows
from substrate.transfer.cells import Column
from substrate.transfer.report import Report
from substrate.transfer.rows import LIMITS, Options, Row

_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 50  # rows
_LONGEST_LINE = 2 * LIMITS.request_bytes
_ROUNDED_ID = re.compile(r"[0-9]([.,][0-9]+)?E\+[0-9]+")


class _Header(NamedTuple):
    line: int
    separator: str
    cells: list[str]
    naming: str
    key: int  # the column that names the entity


def read(file: TextIO, options: Options, report: Report) -> Iterator[Row]:
    csv.field_size_limit(_LONGEST_LINE)
    header = _find_header(file, options)
    columns = _columns(header, options)
    for line, record in _body(file, header, Report()):
        for index, (column, cell) in enumerate(zip(columns, record, strict=False)):
            if cell and column and index != header.key:
                column.see(line, cell)
    for column in {column.name: column for column in columns if column}.values():
        column.check()
        if column.is_list:
            report.notes.add(header.line, f"The heading {column.name!r:.80} is repeated, so its cells become a list.")
        if column.first_text and column.resembles_numbers() and column.name not in _text_names(options):
            line, cell = column.first_text
            report.notes.add(line, f"Because of {cell!r:.40}, the whole column {column.name!r:.80} is read as text.")
    for line, record in _body(file, header, report):
        try:
            yield _row(line, record, header, columns, options)
        except SubstrateError as error:
            report.refused.add(line, error)


def _row(line: int, record: list[str], header: _Header, columns: list[Column | None], options: Options) -> Row:
    needed = max(index for index, cell in enumerate(header.cells) if cell) + 1
    if len(record) < needed or any(record[len(columns) :]):
        raise Invalid(
            f"The row has {len(record)} cells and the header has {needed}. "
            f"Put quotes round a value that holds {header.separator!r}, add the missing cells, or remove the row."
        )
    fields: dict[str, Any] = {}
    for index, (column, cell) in enumerate(zip(columns, record, strict=False)):
        if index == header.key or not cell:
            continue
        if column is None:
            raise Invalid(f"{cell!r:.40} is in column {index + 1}, which has no heading. Name or remove the column.")
        if column.is_list:
            fields.setdefault(column.name, []).append(column.read(cell))
        else:
            fields[column.name] = column.read(cell)
    blank = list(dict.fromkeys(column.name for column in columns if column and column.name not in fields))
    name = record[header.key]
    if _ROUNDED_ID.fullmatch(name):
        raise Invalid(f"The id {name} was rounded by a spreadsheet. Format the column as text, and enter it again.")
    entity = options.entity(header.naming, cells.text(name))
    if {"op", "fields", "hash"} <= set(header.cells):
        return rows.from_object(line, {**fields, "entity": entity}, options)
    return Row(line, {"entity": entity, "fields": fields}, blank)


def _find_header(file: TextIO, options: Options) -> _Header:
    found = []
    for separator in _SEPARATORS:
        with suppress(Unreadable):  # With the wrong separator, the quotes may not parse.
            for line, record in islice(_records(file, separator, strict=False), _HEADER_WITHIN):
                folded = [cells.fold(cell).lower() for cell in record]
                if naming := next((name for name in options.naming_columns() if name in folded), None):
                    found.append(_Header(line, separator, record, naming, folded.index(naming)))
                    break
    if not found:
        raise Invalid(f"No header in the first {_HEADER_WITHIN} rows names the entities. {options.how_to_name()}")
    return min(found, key=lambda header: (header.line, -len(header.cells)))


def _columns(header: _Header, options: Options) -> list[Column | None]:
    names = [
        cells.marked(cell) if cells.marked(cell) is not None else cells.fold(cell) or None for cell in header.cells
    ]
    if cells.fold(header.cells[header.key]) in [cells.fold(cell) for cell in header.cells[header.key + 1 :]]:
        raise Invalid(f"Line {header.line}: Two columns are named {header.naming!r:.80}. Rename one.")
    names[header.key] = None
    headings: dict[str, str] = {}
    for name, cell in zip(names, header.cells, strict=True):
        if name is not None and headings.setdefault(name, cell) != cell:
            raise Invalid(
                f"Line {header.line}: Two columns, {headings[name]!r:.80} and {cell!r:.80}, would be the field "
                f"{name!r:.80}. Rename one, or spell them alike to get a list."
            )
    for name in options.text_columns:
        if name not in names and cells.fold(name) not in [*names, header.naming]:
            raise Invalid(f"Line {header.line}: --text names {name!r:.80}, which is not a column. Check its spelling.")
    stated = bool(options.decimal)
    usual = None if header.separator == ";" else "."
    texts = _text_names(options)
    # The columns under a repeated heading are one `Column`, so that all their cells are read in one way.
    columns = {
        name: Column(name, "" if name in texts else options.decimal or ".,", usual, stated=stated, is_list=count > 1)
        for name, count in Counter(names).items()
        if name is not None
    }
    return [None if name is None else columns[name] for name in names]


def _text_names(options: Options) -> set[str]:
    return {*options.text_columns, *map(cells.fold, options.text_columns)}


def _body(file: TextIO, header: _Header, report: Report) -> Iterator[tuple[int, list[str]]]:
    for line, record in _records(file, header.separator, strict=True):
        if line < header.line:
            report.notes.add(line, f"Skipped, as it is above the header: {' '.join(record).strip()!r:.80}")
        elif line > header.line and record == header.cells:
            report.notes.add(line, "Skipped, as it repeats the header.")
        elif line > header.line:
            yield line, record


def _records(file: TextIO, separator: str, *, strict: bool) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not blank, with the line that it starts on."""
    reader = csv.reader(_lines(file), delimiter=separator, skipinitialspace=True, strict=strict)
    line = 1
    try:
        for record in reader:
            if any(trimmed := [cell.strip() for cell in record]) and trimmed != ["```"]:
                yield line, trimmed
            line = reader.line_num + 1
    except csv.Error as error:
        raise Unreadable(
            f"Line {line}: A quote is not closed, or has text after it ({error}). Inside quotes, write a quote twice."
        ) from None


def _lines(file: TextIO) -> Iterator[str]:
    file.seek(0)
    for number, line in enumerate(iter(lambda: file.readline(_LONGEST_LINE), ""), 1):
        if len(line) == _LONGEST_LINE:
            raise Unreadable(f"Line {number}: This is longer than {_LONGEST_LINE:,} characters. Check the file.")
        if "\0" in line:
            raise Unreadable(f"Line {number}: This holds a NUL character. Remove it, or check the file's --encoding.")
        yield line.removeprefix("\ufeff").removesuffix("\x1a")
