"""Turning a user's file into text. This is the one place that works out an encoding, and charset-normalizer does it."""

import io
import math
import sys
from pathlib import Path

from substrate.errors import Invalid, TooLarge, Unreadable

_UNICODE = ["ascii", "utf_8", "utf_16", "utf_32"]
_WIDE = ["utf_16_le", "utf_16_be", "utf_32", "utf_32_le", "utf_32_be"]
_MOST_CHAOS = 0.6  # Columns of symbols such as £ and ° look garbled up to about 0.5, and Cyrillic misread from 0.75.
WINDOWS = "cp1252"


def encoding_of(data: bytes, *, windows: bool = False) -> str | None:
    """The codec that reads `data`: UTF-8, UTF-16 or UTF-32, or with `windows` also Windows-1252. None if none fits."""
    from charset_normalizer import from_bytes  # Imported here, so that commands that read no file start sooner.

    # Almost any bytes pass for UTF-16 without a byte order mark, so it is offered only if they start with a zero byte.
    offered = _WIDE if b"\0" in data[:2] else _UNICODE + [WINDOWS] * windows
    matches = from_bytes(data, cp_isolation=offered, threshold=math.inf, preemptive_behaviour=False)
    # Valid Unicode wins however odd its text looks. Ranked by looks alone, "€5" in UTF-8 can lose to Windows-1252.
    match = min(matches, key=lambda match: match.encoding == WINDOWS, default=None)
    if match is None or (match.encoding == WINDOWS and match.chaos >= _MOST_CHAOS):
        return None
    return "utf_8_sig" if match.encoding in ("ascii", "utf_8") else match.encoding


def decode(data: bytes, name: str, *, keep_line_ends: bool = False) -> str:
    """Unicode text without its byte order mark, and with line feeds as line ends. A refusal calls it `name`."""
    encoding = encoding_of(data)
    if encoding is None:
        raise Unreadable(f"{name} is not Unicode text. Save it as UTF-8.")
    return io.TextIOWrapper(io.BytesIO(data), encoding, newline="" if keep_line_ends else None).read()


def read_text(path: str | Path, most_bytes: int, *, keep_line_ends: bool = False) -> str:
    """A small file, or standard input for the string `-`, as `decode` reads it."""
    try:
        if path == "-":
            data = sys.stdin.buffer.read(most_bytes + 1)
        else:
            with open(path, "rb") as file:
                data = file.read(most_bytes + 1)
    except OSError as error:
        raise Invalid(f"{path} cannot be read: {error.strerror}. Check the path.") from None
    if len(data) > most_bytes:
        raise TooLarge(f"{path} is larger than {most_bytes:,} bytes. Check that it is the right file.")
    return decode(data, str(path), keep_line_ends=keep_line_ends)
