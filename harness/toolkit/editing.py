"""Replacing one place in a text. The text keeps its own line ends, whichever ones the model wrote."""

import re
from collections.abc import Iterator

from harness.errors import ToolError


def edited(text: str, old: str, new: str) -> str:
    line_end = re.compile(r"\r\n?|\n" if "\r" in text and "\n" not in text else r"\r?\n")
    count = sum(1 for _ in _places(text, old, line_end))
    if not old or 1 not in (count, text.count(old)):
        raise ToolError(f"`old` must occur exactly once, and occurs {count} times. Read the file again.")
    # Where line ends are mixed, they may tell two places apart.
    place = next(_places(text, old, line_end)) if count == 1 else next(re.finditer(re.escape(old), text))
    # New lines end as those that they replace did, or else as the nearest line does.
    ends = line_end.findall(place[0]) or line_end.findall(text, place.end())[:1] or line_end.findall(text)[-1:]
    if ends:
        first, *others = line_end.split(new)
        new = first + "".join(ends[min(index, len(ends) - 1)] + line for index, line in enumerate(others))
    if place[0] in new and any(_places(text, new, line_end)):  # as when the call runs again after a crash
        raise ToolError("The file already holds `new`, so nothing was changed.")
    return text[: place.start()] + new + text[place.end() :]


def _places(text: str, part: str, line_end: re.Pattern[str]) -> Iterator[re.Match[str]]:
    return re.finditer(f"(?:{line_end.pattern})".join(map(re.escape, line_end.split(part))), text)
