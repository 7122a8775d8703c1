"""Webhook subscriptions, the record of their deliveries, and the positions that other followers save."""

from pydantic import Field

from substrate.model.inputs import Input
from substrate.model.limits import MAX_PAGE, MAX_POSITION
from substrate.model.records import Record
from substrate.model.times import Time


class NewSubscription(Input):
    """Where to send which events."""

    url: str = Field(max_length=2000, examples=["http://127.0.0.1:8801/"])
    types: list[str] | None = Field(None, strict=False)
    entity: str | None = None
    after: int | None = Field(None, ge=0, le=MAX_POSITION, description="Start after this position. Default: now.")
    max_batch: int = Field(1, ge=1, le=MAX_PAGE, description="Above 1, events are sent as CloudEvents batches.")


class Subscription(Record):
    """A subscription and how it is doing."""

    id: str
    url: str
    types: list[str]
    entity: str | None
    max_batch: int
    cursor: int = Field(description="Everything up to this position has had its one attempt.")
    lag: int = Field(description="How many events in scope have not had theirs.")
    failed: int = Field(description="How many events were in attempts that failed.")
    created_at: Time
    secret: str | None = Field(
        default=None, exclude_if=lambda secret: secret is None, repr=False, description="Given once, on creation."
    )


class Delivery(Record):
    """One attempt to send one event or batch."""

    first_position: int
    last_position: int
    events: int
    ok: bool
    status: int | None
    error: str | None
    duration_ms: int
    attempted_at: Time


class SavedPosition(Record):
    """The position saved under a name."""

    name: str
    position: int
