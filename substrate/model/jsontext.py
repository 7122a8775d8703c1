"""The one JSON encoding. What `check` accepts comes back from `decode(encode(...))` exactly as it went in."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any

import jiter
import pydantic_core

from substrate.errors import Invalid, TooLarge, Unreadable

_MAX_INTEGER_BITS = 13_000  # readers refuse integers of more than about 4,000 digits
_VERBATIM_BYTES = 256 * 2**10
_CONTAINERS = (dict, list, tuple)
_BOM = b"\xef\xbb\xbf"

# Not wrapped in functions: a long history calls these several times for each observation.
encode: Callable[[Any], bytes] = pydantic_core.to_json
"""Compact UTF-8, with keys in the order given."""
decode: Callable[[bytes], Any] = partial(jiter.from_json, cache_mode="keys")
"""Read bytes that `encode` made."""


@dataclass(frozen=True)
class Verbatim:
    """JSON that was left as it is stored."""

    encoded: bytes


_passing_on = ContextVar("passing_on", default=False)


@contextmanager
def passing_on() -> Iterator[None]:
    """For a reader that would only encode them again: large bodies that it reads in this block stay `Verbatim`."""
    token = _passing_on.set(True)
    try:
        yield
    finally:
        _passing_on.reset(token)


def decode_body(data: bytes) -> Any:
    return Verbatim(data) if len(data) > _VERBATIM_BYTES and _passing_on.get() else decode(data)


def parse(data: bytes) -> Any:
    """Read bytes from outside, refusing by name what could not be stored faithfully."""
    try:
        # NaN is let through here so that `check` can say where it stands.
        return jiter.from_json(data.removeprefix(_BOM), catch_duplicate_keys=True, cache_mode="keys")
    except ValueError as error:
        cause = str(error)[:200]
        if "duplicate key" in cause:
            raise Invalid(f"The JSON has a repeated key ({cause}). Give each key once.") from None
        if "recursion limit" in cause:
            raise TooLarge("The JSON's nesting is too deep. Flatten it, or send that part as text.") from None
        if "surrogate" in cause or "end of hex escape" in cause:
            raise Invalid(f"The JSON has a lone surrogate ({cause}). Send whole Unicode characters.") from None
        raise Unreadable(f"This is not readable JSON: {cause}. Send one JSON value, in UTF-8.") from None


def check(value: Any, where: str, max_depth: int) -> None:
    """Refuse anything that is not plain JSON, naming the place."""
    try:
        _walk(value, max_depth)
    except _Fault as fault:
        place = ".".join([where, *(ascii(step)[:40].strip("'") for step in reversed(fault.path))])
        raise Invalid(f"{place[:200]} {fault}") from None
    except RecursionError:
        raise TooLarge(f"{where} has nesting more than {max_depth} deep. Flatten it, or send it as text.") from None


def same(left: Any, right: Any) -> bool:
    """JSON equality: key order is ignored and 1 equals 1.0, but true is not 1."""
    if isinstance(left, dict):
        return isinstance(right, dict) and left.keys() == right.keys() and all(same(left[k], right[k]) for k in left)
    if isinstance(left, list | tuple):
        return isinstance(right, list | tuple) and len(left) == len(right) and all(map(same, left, right))
    return isinstance(left, bool) == isinstance(right, bool) and bool(left == right)


class _Fault(Exception):
    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.path: list[object] = []


def _walk(value: Any, depth_left: int) -> None:
    if isinstance(value, str):
        if not value.isascii():
            try:
                value.encode()
            except UnicodeEncodeError:
                raise _Fault("holds a lone surrogate. Send whole Unicode characters.") from None
    elif isinstance(value, _CONTAINERS):
        if not depth_left:
            raise RecursionError
        keyed = isinstance(value, dict)
        steps: Iterable[tuple[Any, Any]] = value.items() if isinstance(value, dict) else enumerate(value)
        for step, item in steps:
            try:
                if keyed and not (type(step) is str and step.isascii()):
                    if not isinstance(step, str):
                        raise _Fault("is a key that is not text. Convert it with str().")
                    _walk(step, 0)
                kind = type(item)  # most values are plain text or small numbers, and a call costs more than this
                if not (item.isascii() if kind is str else kind is int and -(2**63) < item < 2**63):
                    _walk(item, depth_left - 1)
            except _Fault as fault:
                fault.path.append(step)
                raise
    elif isinstance(value, float):
        if not math.isfinite(value):
            raise _Fault(f"is {'NaN' if math.isnan(value) else 'Infinity'}, which JSON lacks. Use null or text.")
    elif isinstance(value, int):
        if value.bit_length() > _MAX_INTEGER_BITS:
            raise _Fault("is an integer of thousands of digits. Send it as text.")
    elif value is not None:
        raise _Fault(f"is a {type(value).__name__}, which JSON lacks. Convert it to text, a number, a list or a dict.")
