"""A snapshot as Markdown. Whatever a user wrote is set as code, where no link, image, tag or @mention is live."""

import json
import re
from typing import Any

from substrate import Snapshot

_INLINE_CHARACTERS = 80
_TITLE_CHARACTERS = 200
_CUT = "\n\nCut short. The store holds the rest."
# Control characters, line separators and overrides of the writing direction.
_UNSEEN = re.compile("[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")


def page(snapshot: Snapshot, most_characters: int | None = None) -> str:
    blocks = [f"# {_span(snapshot.entity)}", *(_field(name, value) for name, value in snapshot.fields.items())]
    text = "\n\n".join(blocks).rstrip()
    if most_characters is None or len(text) <= most_characters:
        return text
    kept = text[: most_characters - len(_CUT)]
    whole_lines, _, last = kept.rpartition("\n")
    # Half a block is still code, but half a span is not.
    return (kept if last.startswith("    ") else whole_lines).rstrip() + _CUT


def title(snapshot: Snapshot) -> str:
    """One line for an issue's title: the field `title`, else the name."""
    given = snapshot.fields.get("title")
    line = " ".join(given.split()) if isinstance(given, str) else ""
    return _visible(line or snapshot.entity).replace("@", "@\u200b")[:_TITLE_CHARACTERS].strip()


def _field(name: str, value: Any) -> str:
    plain = isinstance(value, str) and value.strip()
    text = value if plain else json.dumps(value, ensure_ascii=False)
    if len(text) <= _INLINE_CHARACTERS and not re.search("[`\r\n]", text):
        return f"{_span(name)}: {_span(text)}"
    text = value if plain else json.dumps(value, ensure_ascii=False, indent=2)
    # Indented, since no text can end such a block early, as it can a fence.
    return f"{_span(name)}:\n\n" + "\n".join(f"    {_visible(line)}" for line in re.split(r"\r\n|\r|\n", text))


def _span(text: str) -> str:
    return "`" + (_visible(text).replace("`", r"\u0060") or " ") + "`"


def _visible(text: str) -> str:
    return _UNSEEN.sub(lambda found: f"\\u{ord(found[0]):04x}", text)
