"""Opening a file as text that can be read twice. Every byte is decoded first, and none is ever replaced."""

import codecs
import io
import json
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, TextIO

from substrate.errors import Invalid, Unreadable
from substrate.transfer.report import Report

_CHUNK = 2**16
_NOT_TEXT = {
    b"PK\x03\x04": "a workbook or a zip archive. Save the sheet as CSV, or unpack the archive",
    b"\xd0\xcf\x11\xe0": "an Excel workbook. Save the sheet as CSV",
    b"\x1f\x8b": "compressed. Unpack it: gunzip -c FILE | substrate import -",
    b"SQLite format 3": "a database. Make a file from it with `substrate export`",
}
_UTF8_LETTER = re.compile(rb"[\xc2-\xdf][\x80-\xbf]|[\xe0-\xef][\x80-\xbf]{2}")
# Runs of accents, or the symbols that Mac and DOS letters turn into, are not how Western text looks.
_NOT_WESTERN = re.compile(
    rb"[\x80-\xff]{4}|[a-z][\x81-\x84\x86-\x90\x98\x9a\x9d-\x9f]|[A-Za-z][\xa1-\xac\xb3\xb9][a-z]"
)


@contextmanager
def open_text(path: str, encoding: str | None, report: Report) -> Iterator[TextIO]:
    """The file, or standard input for `-`, with every kind of line end read as a line feed."""
    with ExitStack() as stack:
        try:
            data: IO[bytes] = sys.stdin.buffer if path == "-" else stack.enter_context(open(path, "rb"))
        except OSError as error:
            raise Invalid(f"{path} cannot be read: {error.strerror}. Check the path.") from None
        if path == "-" or not data.seekable():
            pipe, data = data, stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(pipe, data)
        chosen = _choose(data, encoding, report)
        data.seek(0)
        yield stack.enter_context(io.TextIOWrapper(data, chosen))


def _choose(data: IO[bytes], given: str | None, report: Report) -> str:
    data.seek(0)
    start = data.read(_CHUNK)
    for magic, what in _NOT_TEXT.items():
        if start.startswith(magic):
            raise Unreadable(f"The file is {what}.")
    encoding = _known(given) if given else json.detect_encoding(start)
    if (line := _first_bad_line(data, encoding)) is None:
        return "utf-8-sig" if encoding == "utf-8" else encoding
    if not given and encoding == "utf-8" and _is_western(data):
        report.notes.add(line, "This is not UTF-8, so the file was read as Windows-1252. If not, give --encoding.")
        return "cp1252"
    raise Unreadable(
        f"Line {line}: This is not {encoding} text. Save the whole file as UTF-8, or name its encoding, "
        "such as --encoding cp1252, cp1250, cp1251, mac_roman or shift_jis."
    )


def _known(encoding: str) -> str:
    try:
        "a".encode(encoding)
    except (LookupError, ValueError):
        raise Invalid(f"{encoding!r:.80} is not a text encoding. Give one such as utf-8 or cp1252.") from None
    return codecs.lookup(encoding).name


def _first_bad_line(data: IO[bytes], encoding: str) -> int | None:
    data.seek(0)
    decoder, line = codecs.getincrementaldecoder(encoding)(), 1
    try:
        while chunk := data.read(_CHUNK):
            line += decoder.decode(chunk).count("\n")
        decoder.decode(b"", final=True)
    except UnicodeDecodeError as error:
        return line + error.object[: error.start].count(b"\n")
    except UnicodeError:
        return line
    return None


def _is_western(data: IO[bytes]) -> bool:
    data.seek(0)
    while chunk := data.read(_CHUNK):
        if _UTF8_LETTER.search(chunk) or _NOT_WESTERN.search(chunk):
            return False
    return _first_bad_line(data, "cp1252") is None
