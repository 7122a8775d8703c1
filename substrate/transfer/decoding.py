"""Opening a file as text that can be read twice. Every byte is decoded first, and none is ever replaced."""

import codecs
import io
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, TextIO

from substrate import textfiles
from substrate.errors import Invalid, Unreadable
from substrate.transfer.report import Report

_CHUNK = 2**16
_WIDEST_CHARACTER = 4  # bytes
_UTF_8 = "utf_8_sig"  # This codec also drops a byte order mark.
_NOT_TEXT = {
    b"PK\x03\x04": "a workbook or a zip archive. Save the sheet as CSV, or unpack the archive",
    b"\xd0\xcf\x11\xe0": "an Excel workbook. Save the sheet as CSV",
    b"\x1f\x8b": "compressed. Unpack it: gunzip -c FILE | substrate import -",
    b"SQLite format 3": "a database. Make a file from it with `substrate export`",
}


@contextmanager
def open_text(path: str, encoding: str | None, report: Report) -> Iterator[TextIO]:
    """The file, or standard input for `-`, with every kind of line end read as a line feed."""
    with ExitStack() as stack:
        try:
            data: IO[bytes] = sys.stdin.buffer if path == "-" else stack.enter_context(open(path, "rb"))
        except OSError as error:
            raise Invalid(f"{path} cannot be read: {error.strerror}. Check the path.") from None
        if path == "-" or not data.seekable():
            pipe = data
            data = stack.enter_context(tempfile.TemporaryFile())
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
    encoding = _known(given) if given else textfiles.encoding_of(_sample(data), windows=True) or _UTF_8
    if line := _first_bad_line(data, encoding):
        name = codecs.lookup(encoding).name.removesuffix("-sig")
        raise Unreadable(
            f"Line {line}: This is not {name} text. Save the whole file as UTF-8, or name its encoding, "
            "such as --encoding cp1252, cp1250, cp1251, mac_roman or shift_jis."
        )
    if not given and encoding == textfiles.WINDOWS:
        note = "This is not UTF-8, so the file was read as Windows-1252. If that is wrong, give --encoding."
        report.notes.add(_first_bad_line(data, _UTF_8) or 1, note)
    return encoding


def _sample(data: IO[bytes]) -> bytes:
    """A bounded part of the file that shows its encoding: its first bytes, and where it first goes beyond ASCII."""
    data.seek(0)
    sample = data.read(_CHUNK)
    if sample.isascii():
        later = iter(lambda: data.read(_CHUNK), b"")
        sample += next((chunk for chunk in later if not chunk.isascii()), b"")
    sample += data.read(_CHUNK)
    end = len(sample)
    if data.read(1):
        while not sample[end - 2 : end].isascii():  # The sample must not end inside a character.
            end -= _WIDEST_CHARACTER
    return sample[:end]


def _known(encoding: str) -> str:
    try:
        "a".encode(encoding)
    except (LookupError, ValueError):
        raise Invalid(f"{encoding!r:.80} is not a text encoding. Give one such as utf-8 or cp1252.") from None
    return _UTF_8 if codecs.lookup(encoding).name == "utf-8" else encoding


def _first_bad_line(data: IO[bytes], encoding: str) -> int | None:
    data.seek(0)
    decoder = codecs.getincrementaldecoder(encoding)()
    line = 1
    try:
        while chunk := data.read(_CHUNK):
            line += decoder.decode(chunk).count("\n")
        decoder.decode(b"", final=True)
    except UnicodeDecodeError as error:
        return line + error.object[: error.start].count(b"\n")
    except UnicodeError:
        return line
    return None
