"""Entity names, types and labels. Each function returns the name as it is stored, or says what is wrong with it."""

import re

from substrate.errors import Invalid

MAX_TYPE = 64
MAX_ID = 256

_TYPE = re.compile(r"_?[a-z][a-z0-9_]*")
# Most names are this plain, and need no further check.
_PLAIN_NAME = re.compile(rf"[a-z][a-z0-9_]{{0,{MAX_TYPE - 1}}}/[A-Za-z0-9_-]{{1,{MAX_ID}}}")
_NOT_TEXT = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
_OBSERVATION_ID = re.compile(r"([0-9a-f]{32})-([1-9][0-9]{0,17})")


def type_name(text: str) -> str:
    if not isinstance(text, str) or len(text) > MAX_TYPE or not text.isascii() or not _TYPE.fullmatch(text.lower()):
        raise Invalid(
            f"{text!r:.80} is not a type. Start with a letter, then use letters, digits and _, at most {MAX_TYPE}."
        )
    return text.lower()


def entity_name(text: str) -> str:
    if type(text) is str and _PLAIN_NAME.fullmatch(text):
        return text
    if not isinstance(text, str) or "/" not in text:
        raise Invalid(f"{text!r:.80} is not an entity name. Write it as type/id, such as task/42.")
    kind, _, identifier = text.partition("/")
    label(identifier, "An entity's id")
    if "*" in identifier:
        raise Invalid(f"The id in {text!r:.80} has a *, which is kept for patterns. Leave it out.")
    if not {"", ".", ".."}.isdisjoint(identifier.split("/")):
        raise Invalid(f"The id in {text!r:.80} has an empty, . or .. segment. Put a name between the slashes.")
    return f"{type_name(kind)}/{identifier}"


def type_of(entity: str) -> str:
    return entity.partition("/")[0]


def label(text: str, what: str) -> str:
    """A short line of text: an id, a kind, a key, a writer's or a cursor's name."""
    if not isinstance(text, str) or not 0 < len(text) <= MAX_ID:
        raise Invalid(f"{what} must be text of 1 to {MAX_ID} characters, not {text!r:.80}.")
    if _NOT_TEXT.search(text):
        raise Invalid(f"{what} {text!r:.80} has a control character or a lone surrogate. Leave it out.")
    return text


def origin(text: str) -> str:
    if not isinstance(text, str) or not _OBSERVATION_ID.fullmatch(f"{text}-1"):
        raise Invalid(f"{text!r:.80} is not an origin. Give the 32 hexadecimal digits from a store's info.")
    return text


def split_observation_id(text: str) -> tuple[str, int]:
    """An observation's origin, and its position there."""
    if not isinstance(text, str) or not (match := _OBSERVATION_ID.fullmatch(text)):
        raise Invalid(f"{text!r:.80} is not an observation id. Use the id from a receipt, an event or the history.")
    return match[1], int(match[2])
