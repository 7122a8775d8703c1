"""Times are stored as milliseconds since 1970, and shown as RFC 3339 in UTC."""

from datetime import UTC, datetime, timedelta
from typing import Annotated

from pydantic import PlainSerializer, WithJsonSchema

from substrate.errors import Invalid

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)


def to_text(moment: datetime) -> str:
    return moment.astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def from_ms(ms: int) -> datetime:
    return _EPOCH + _MILLISECOND * ms


def to_ms(moment: datetime) -> int:
    return (moment - _EPOCH) // _MILLISECOND


def moment(value: datetime | str, what: str) -> datetime:
    """A time given by a caller. One without a zone is refused, since any guess could be hours off."""
    try:
        parsed = value if isinstance(value, datetime) else datetime.fromisoformat(value.upper())
        if parsed.tzinfo is not None:
            return parsed.astimezone(UTC)
    except (ValueError, AttributeError, OverflowError):
        pass
    raise Invalid(f"{what} is {str(value)!r:.60}. Give a time with its zone, such as 2026-12-25T10:00:00Z.")


Time = Annotated[
    datetime,
    PlainSerializer(to_text, when_used="json"),
    WithJsonSchema({"type": "string", "format": "date-time"}),
]
