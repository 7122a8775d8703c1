"""Webhook subscriptions, the record of their deliveries, and the positions that other followers save."""

from typing import NamedTuple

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
    owner: str | None = Field(default=None, description="A principal, or `operator`. An earlier server does not say.")
    last_result: Delivery | None = Field(default=None, description="The latest attempt, if there was one.")
    first_missed: int | None = Field(
        default=None, description="Where the failures begin that no replay has made good. Seek to just before it."
    )
    secret: str | None = Field(
        default=None, exclude_if=lambda secret: secret is None, repr=False, description="Given once, on creation."
    )


class Missed(NamedTuple):
    """The positions between which lie all events that failed and have not been delivered since. 0 if there are none."""

    first: int = 0
    last: int = 0

    def failing(self, first: int, last: int) -> "Missed":
        return Missed(min(self.first or first, first), max(self.last, last))

    def delivered(self, after: int, through: int) -> "Missed":
        """Everything due between two positions has arrived. That helps only if it includes the first miss."""
        if not after < self.first <= through:
            return self
        return Missed() if through >= self.last else Missed(through + 1, self.last)


class SavedPosition(Record):
    """The position saved under a name."""

    name: str
    position: int
