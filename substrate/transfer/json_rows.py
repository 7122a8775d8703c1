"""Reading a JSON array, JSON Lines or objects one after another, holding one row at a time and knowing its line."""

import json
import re
from collections.abc import Iterator
from typing import Any, TextIO

from substrate.errors import SubstrateError, Unreadable
from substrate.model import jsontext
from substrate.transfer import rows
from substrate.transfer.report import Report
from substrate.transfer.rows import LIMITS, Options, Row

_CHUNK = 2**16
# Between rows: the byte order marks of joined files, comment lines, and the fence of a pasted code block.
_GAP = re.compile("(?:[ \t\n,\ufeff\x1a\x1e]+|(?://|#).*\n|```[a-z]*)*+")
_EXTENT = json.JSONDecoder(parse_int=str, parse_float=str)  # finds where a row ends; `jsontext` reads it


def read(file: TextIO, options: Options, report: Report) -> Iterator[Row]:
    for line, value in values(file, report):
        try:
            yield rows.from_object(line, value, options)
        except SubstrateError as error:
            report.refused.add(line, error)


def values(file: TextIO, report: Report) -> Iterator[tuple[int, Any]]:
    """Each row's line and value."""
    for line, text in _Values(file):
        try:
            yield line, jsontext.parse(text.encode())
        except SubstrateError as error:
            report.refused.add(line, re.sub(r" at line \d+ column \d+", "", str(error)))


class _Values:
    """The text of each top-level value, or of each item of a top-level array."""

    def __init__(self, file: TextIO) -> None:
        self._file, self._text, self._at, self._line = file, "", 0, 1

    def __iter__(self) -> Iterator[tuple[int, str]]:
        opened = None
        while character := self._peek():
            if character == ("]" if opened else "["):
                opened = None if opened else self._line
                self._take(self._at + 1)
            else:
                yield self._line, self._take(self._end())
        if opened:
            raise Unreadable(f"Line {opened}: The array is never closed. Check that the file was not cut short.")

    def _peek(self) -> str:
        while True:
            gap = _GAP.match(self._text, self._at)
            self._take(gap.end() if gap else self._at)
            if self._at < len(self._text) or not self._read_more():
                return self._text[self._at : self._at + 1]

    def _end(self) -> int:
        while True:
            try:
                return _EXTENT.raw_decode(self._text, self._at)[1]
            except RecursionError:
                raise Unreadable(f"Line {self._line}: The JSON's nesting is too deep. Flatten it.") from None
            except json.JSONDecodeError as error:
                # No token spans lines, so a fault with a line end after it is not just the end of this chunk.
                if self._text.find("\n", error.pos) >= 0 or not self._read_more():
                    line = self._line + self._text.count("\n", self._at, error.pos)
                    start = f", in the row that starts on line {self._line}" if line != self._line else ""
                    raise Unreadable(
                        f"Line {line}: This is not JSON{start}: {error.msg.removesuffix(' at')} "
                        f"at {error.doc[error.pos : error.pos + 20]!r}. Mend it there."
                    ) from None

    def _take(self, end: int) -> str:
        taken, self._at = self._text[self._at : end], end
        self._line += taken.count("\n")
        return taken

    def _read_more(self) -> bool:
        held = len(self._text) - self._at
        if held > 2 * LIMITS.request_bytes:
            raise Unreadable(
                f"Line {self._line}: This row is malformed, or larger than {LIMITS.request_bytes:,} bytes. "
                "The file should be an array of rows, or one row a line."
            )
        if more := self._file.read(max(held, _CHUNK)):
            self._text, self._at = self._text[self._at :] + more, 0
        return bool(more)
