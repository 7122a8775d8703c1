"""Events: one for each observation, in CloudEvents 1.0, and the scopes that select them."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, Self

from pydantic import Field

from substrate.errors import Invalid
from substrate.model import names
from substrate.model.records import Record, Writer
from substrate.model.times import Time

MAX_SCOPE_TYPES = 100


class EventData(Record):
    position: int
    entity: str
    entity_type: str
    entity_id: str
    version: int
    op: str
    kind: str | None
    changed: list[str]
    fields: dict[str, Any] | None = Field(
        default=None,
        exclude_if=lambda fields: fields is None,
        description="The new values of `changed`; one that was unset or is `omitted` is absent.",
    )
    truncated: bool = Field(default=False, exclude_if=lambda truncated: not truncated)
    omitted: list[str] = Field(
        default_factory=list,
        exclude_if=lambda omitted: not omitted,
        description="If `truncated`: the largest fields, left out to keep `fields` within 16 KiB. Read the snapshot.",
    )
    link: dict[str, str] | None = Field(
        default=None,
        exclude_if=lambda link: link is None,
        description="A link's `relation`, and the entity it leads `to`.",
    )
    writer: Writer
    caused_by: str | None


class Event(Record):
    """A CloudEvent. The members of `data` can be read from the event itself: `event.position`, `event.fields`."""

    specversion: Literal["1.0"] = "1.0"
    id: str
    source: str
    type: str
    subject: str
    time: Time
    data: EventData
    previousposition: str | None = Field(
        default=None,
        exclude_if=lambda previous: previous is None,
        description="In a webhook: the position of the event before this one in the subscription.",
    )

    @cached_property
    def encoded(self) -> bytes:
        """The event as JSON, encoded once however many streams send it."""
        return self.__pydantic_serializer__.to_json(self)

    def following(self, previous: int) -> Self:
        """This event as a subscription sends it, after the one at position `previous`."""
        members: Mapping[str, Any] = {name: getattr(self, name) for name in type(self).model_fields}
        return type(self)(**{**members, "previousposition": str(previous)})

    @property
    def position(self) -> int:
        return self.data.position

    @property
    def entity(self) -> str:
        return self.data.entity

    @property
    def entity_type(self) -> str:
        return self.data.entity_type

    @property
    def entity_id(self) -> str:
        return self.data.entity_id

    @property
    def version(self) -> int:
        return self.data.version

    @property
    def op(self) -> str:
        return self.data.op

    @property
    def kind(self) -> str | None:
        return self.data.kind

    @property
    def changed(self) -> list[str]:
        return self.data.changed

    @property
    def fields(self) -> dict[str, Any]:
        """Incomplete if `truncated`: read the snapshot for the rest."""
        return self.data.fields or {}

    @property
    def truncated(self) -> bool:
        return self.data.truncated

    @property
    def omitted(self) -> list[str]:
        """The changed fields whose values are left out. An earlier server leaves out all, and does not name them."""
        return self.data.omitted or (self.data.changed if self.data.truncated else [])

    @property
    def link(self) -> dict[str, str] | None:
        return self.data.link

    @property
    def writer(self) -> Writer:
        return self.data.writer

    @property
    def caused_by(self) -> str | None:
        return self.data.caused_by


class EventPage(Record):
    """Events in order. `next` is the cursor to go on from, and moves past events outside the scope."""

    items: list[Event]
    next: int


@dataclass(frozen=True)
class Scope:
    """Everything, some types, or one entity."""

    types: tuple[str, ...] = ()
    entity: str | None = None

    @classmethod
    def of(cls, types: Sequence[str] | None, entity: str | None) -> Self:
        if isinstance(types, str):
            raise Invalid(f"types is a list. Write [{types!r:.80}].")
        if not isinstance(types, Collection | None):
            raise Invalid(f"types is {types!r:.80}. Give a list, such as ['task'].")
        if types and entity is not None:
            raise Invalid("A scope is some types or one entity. Give one of them.")
        if types and len(types) > MAX_SCOPE_TYPES:
            raise Invalid(f"A scope has at most {MAX_SCOPE_TYPES} types. Follow everything instead.")
        unique = tuple(sorted({names.type_name(name) for name in types or ()}))
        return cls(unique, None if entity is None else names.entity_name(entity))

    @classmethod
    def of_type(cls, type: str | None) -> Self:
        return cls() if type is None else cls((names.type_name(type),))

    def holds(self, event: Event) -> bool:
        """A link's event is in the scopes of both its ends."""
        data = event.data
        if self.entity is not None:
            return data.entity == self.entity or (data.link is not None and data.link["to"] == self.entity)
        if not self.types or data.entity_type in self.types:
            return True
        return data.link is not None and names.type_of(data.link["to"]) in self.types
