"""Values as CSV cells, both ways. What is spelled here reads back equal, and no spreadsheet runs it as a formula.

An apostrophe marks a cell as text: before the text itself (`'007`, `'=1+1`), or before a JSON string (`'" a\\tb"`).
Unmarked cells take their type from their whole column, so that 123 stays text beside 007.
"""

import re
from dataclasses import dataclass
from typing import Any

from substrate.errors import Invalid, SubstrateError
from substrate.model import jsontext

_FORMULA = (*"=+-@", "\uff1d", "\uff0b", "\uff0d", "\uff20")
# Where a spreadsheet splits at semicolons, a formula could start after one.
_INNER_FORMULA = re.compile(r";(?=[\s\"\\]*[=+\-@])")
_CONTROL = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\ufeff]")
_WORDS = {"true": True, "false": False, "null": None}
_GROUPING = " \u00a0\u202f'\u2019"
_NUMBERS = {
    decimal: re.compile(
        rf"[-\u2212]?(0|[1-9][0-9]{{0,3999}}|[1-9][0-9]{{0,2}}([{group}{_GROUPING}])[0-9]{{3}}(\2[0-9]{{3}}){{0,9}})"
        rf"([{decimal}][0-9]+)?([eE][+-][0-9]{{1,3}})?"
    )
    for decimal, group in (".,", ",.")
}
_AMOUNT = re.compile(r"[(+-]?[$€£¥]? ?\d[\d.,\uff0e]* ?([$€£¥%)-]|[A-Za-z]{1,3})?")
_TEXT = object()
_UNSAFE_IN_JSON = re.compile("[\x7f-\x9f\ufeff]")


def spell(value: Any, *, among_values: bool = False) -> str:
    """One cell. `among_values`: its column also holds things other than text."""
    if not isinstance(value, str):
        return repr(value) if isinstance(value, float) else _json(value)
    if _is_awkward(value):
        return f"'{_json(value)}"
    if _needs_mark(value):
        return f"'{value}"
    return f"'{_json(value)}" if among_values else value


def marked(cell: str) -> str | None:
    """The text of a marked cell. An apostrophe before text that needs no mark, as in 'tis, is part of the text."""
    if not cell.startswith("'"):
        return None
    if cell.startswith("'\"") and isinstance(text := _parsed(cell[1:]), str):
        return text
    return cell[1:] if _needs_mark(cell[1:]) else None


def text(cell: str) -> str:
    return cell if (inner := marked(cell)) is None else inner


def spell_heading(name: str) -> str:
    """A field's name, marked if it would be folded or taken for a column of the format's own."""
    return spell(name, among_values=fold(name) != name or name in ("entity", "fields"))


def fold(heading: str) -> str:
    """`Due Date` and `DUE_DATE` are `due_date`. A word such as `dueDate` is somebody's own spelling, and is kept."""
    return "_".join(word if re.search("[a-z][A-Z]", word) else word.lower() for word in heading.split())


@dataclass
class Column:
    """Sees every cell of a column, then reads them all in one way."""

    name: str
    decimals: str  # The decimal signs that fit every cell so far. If none is left, the column is text.
    usual: str | None  # The sign to take if both fit.
    values: int = 0
    texts: int = 0
    first_text: tuple[int, str] | None = None
    unclear: tuple[int, str] | None = None
    grouped: tuple[int, str] | None = None  # A cell such as 555 123 456, which may be a number or a code.
    stated: bool = False  # Whether --decimal or a cell with a fraction shows that the column holds numbers.
    is_list: bool = False  # Whether its heading is repeated.

    def see(self, line: int, cell: str) -> None:
        if marked(cell) is not None:
            return
        readings = {sign: value for sign in self.decimals or "." if (value := _value(cell, sign)) is not _TEXT}
        self.decimals = "".join(sign for sign in self.decimals if sign in readings)
        self.values += bool(readings)
        self.texts += not readings
        self.stated |= len(readings) == 1 and isinstance(next(iter(readings.values())), float)
        if not self.decimals:
            self.first_text = self.first_text or (line, cell)
        elif type(readings[self.decimals[0]]) is int and not re.fullmatch("[-\u2212]?[0-9,]+", cell):
            self.grouped = self.grouped or (line, cell)
        elif len(readings) == 2 and readings["."] != readings[","] and ("," in cell or not self.usual):
            self.unclear = self.unclear or (line, cell)

    def resembles_numbers(self) -> bool:
        """Whether someone may be surprised that this column is text. Codes such as 007 surprise nobody."""
        cell = self.first_text[1] if self.first_text else ""
        return not re.fullmatch("[0-9]+", cell) and (self.values >= self.texts or bool(_AMOUNT.fullmatch(cell)))

    def check(self) -> None:
        doubts = [self.unclear if len(self.decimals) == 2 else None, None if self.stated else self.grouped]
        if self.decimals and (doubt := next(filter(None, doubts), None)):
            line, cell = doubt
            raise Invalid(
                f"Line {line}: {cell!r:.40} in the column {self.name!r:.80} can be read in more than one way. Name the "
                f"decimal sign (--decimal . or --decimal ,) or keep it as written with --text {self.name:.80}."
            )

    def read(self, cell: str) -> Any:
        if (inner := marked(cell)) is not None:
            return inner
        value = _value(cell, self.decimals[0]) if self.decimals else _TEXT
        return cell if value is _TEXT else value


def _value(cell: str, decimal: str) -> Any:
    if cell.startswith(("[", "{")):
        return _parsed(cell)
    if number := _NUMBERS[decimal].fullmatch(cell):
        digits = cell.replace(number[2] or " ", "").replace(decimal, ".").replace("\u2212", "-")
        return float(digits) if number[4] or number[5] else int(digits)
    return _WORDS.get(cell.lower(), _TEXT)


def _parsed(cell: str) -> Any:
    try:
        return jsontext.parse(cell.encode())
    except SubstrateError:
        return _TEXT


def _json(value: Any) -> str:
    spelled = _UNSAFE_IN_JSON.sub(lambda found: f"\\u{ord(found[0]):04x}", jsontext.encode(value).decode())
    return _INNER_FORMULA.sub(r"\\u003b", spelled)


def _is_awkward(text: str) -> bool:
    return not text or text != text.strip() or bool(_CONTROL.search(text) or _INNER_FORMULA.search(text))


def _needs_mark(text: str) -> bool:
    looks_typed = any(_value(text, sign) is not _TEXT for sign in ".,")
    return looks_typed or text.isdigit() or text.startswith(("'", *_FORMULA))
