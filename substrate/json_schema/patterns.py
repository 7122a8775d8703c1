"""Respelling a schema's pattern, so that jsonschema-rs matches what Python's `re` would."""

import re

_ESCAPE = r"\\(?:[pP]\{\w+\}|(0[0-7]{0,2}|[0-3][0-7]{2}|N\{[\w -]+\}|a)|.)"
_PATTERN_PART = re.compile(rf"{_ESCAPE}|\[\^?\]?(?:\\.|[^\]\\])*\]|\{{(?:\d+|\d*,\d*)\}}|.", re.DOTALL)
_NOT_WORD = r"\p{C}\p{M}\p{S}\p{Z}\p{Pd}\p{Ps}\p{Pe}\p{Pi}\p{Pf}\p{Po}"
_CLASSES = {r"\w": r"\p{L}\p{N}_", r"\W": _NOT_WORD, r"\d": r"\p{Nd}", r"\D": r"\P{Nd}", r"\b": r"\x08"}
_SPELLINGS = {r"\A": "^", r"\Z": "$", "$": r"\n?$", "{": r"\{", "}": r"\}", r"\<": "<", r"\>": ">", r"\b": r"\b"}
_LONG_REPEAT = re.compile(r"\{(\d*,)?\d{3}")
_BACKTRACK = "(?=)"  # an empty look-ahead: it matches anywhere, and selects the library's backtracking engine


def from_python(pattern: str) -> str:
    r"""In Python, `\w` and `\d` cover every script, `$` allows a last line feed, and a stray brace is text."""
    respelled = _PATTERN_PART.sub(_part, pattern)
    # Only the backtracking engine knows named back-references, atomic groups, conditions and comments.
    return _BACKTRACK + respelled if re.search(r"\(\?(P=|[>(#])", pattern) else respelled


def _part(found: re.Match[str]) -> str:
    part = found[0]
    if part in _SPELLINGS:
        return _SPELLINGS[part]
    if part.startswith("{,"):
        return "{0" + part[1:]
    part = re.sub(_ESCAPE, _escape, f"[{part}]" if part in _CLASSES else part)
    # The other engine compiles each repeat of a Unicode class anew, at about 50 KB each.
    if r"\p" in part and _LONG_REPEAT.match(found.string, found.end()):
        return f"(?:{_BACKTRACK}{part})"
    return part


def _escape(found: re.Match[str]) -> str:
    if found[1]:  # a character given by its name or in octal
        return f"\\x{{{ord(found[0].encode().decode('unicode_escape')):x}}}"
    return _CLASSES.get(found[0], found[0])
