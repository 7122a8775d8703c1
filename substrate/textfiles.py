"""Reading a small text file however it was saved."""

import json
import sys

from substrate.errors import Invalid, TooLarge, Unreadable


def read_text(path: str, most_bytes: int) -> str:
    """A file, or standard input for `-`, in UTF-8, UTF-16 or UTF-32, with or without a byte order mark."""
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
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        raise Unreadable(f"{path} is not Unicode text (at byte {error.start}). Save it as UTF-8.") from None
