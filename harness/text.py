"""Whatever a tool returns or raises, or a person writes, becomes valid text of bounded length."""

import re
from datetime import UTC, datetime
from typing import Any

import pydantic_core

MAX_RESULT_CHARACTERS = 100_000

_SURROGATE = re.compile("[\ud800-\udfff]")


def render(value: Any) -> str:
    """A tool's return value as the model reads it. Never raises, since the call has happened and must be recorded."""
    try:
        text = _as_text(value)
    except Exception as error:
        text = f"[The tool finished, but its {type(value).__name__} result cannot be shown: {type(error).__name__}]"
    return clip(text, MAX_RESULT_CHARACTERS) if text.strip() else "[The tool finished with no output.]"


def describe(error: BaseException) -> str:
    try:
        return f"{type(error).__name__}: {error}".removesuffix(": ")
    except Exception:
        return type(error).__name__


def clip(text: str, characters: int) -> str:
    """The start of the text, saying how much was cut, with lone surrogates replaced."""
    if len(text) > characters:
        text = f"{text[:characters]}\n[Cut: {len(text) - characters:,} more characters.]"
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def one_line(text: str, characters: int = 300) -> str:
    line = _SURROGATE.sub("\ufffd", " ".join(text[: characters * 4].split()))
    return line if len(line) <= characters else line[: characters - 1] + "…"


def timestamp(moment: datetime) -> str:
    return moment.astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _as_text(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value).decode(errors="backslashreplace")
    try:
        return pydantic_core.to_json(value, inf_nan_mode="strings", fallback=repr).decode()
    except ValueError:
        return repr(value)
