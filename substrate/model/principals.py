"""Principals, policies and stream tokens, as callers state them and as the store shows them."""

import re
from datetime import datetime
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from substrate.errors import Invalid
from substrate.model import grants, jsontext, names, schemas, times
from substrate.model.inputs import Input
from substrate.model.records import Record

OPERATOR = "operator"
GUEST = "guest"
THREAD = "thread"
RESERVED_IDS = (OPERATOR, GUEST, "local")
STREAM_TOKEN_SECONDS = 300
MAX_STREAM_TOKEN_SECONDS = 3600

Guests = Literal["closed", "read", "submit", "own", "open"]
Patterns = Annotated[
    list[Annotated[str, AfterValidator(grants.pattern)]], Field(strict=False, max_length=grants.MAX_PATTERNS)
]

_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9._@+-]{0,127}")


def principal_id(text: str) -> str:
    """Plain ASCII, so that one id cannot pass for another."""
    if not isinstance(text, str) or not _ID.fullmatch(text):
        raise Invalid(
            f"{text!r:.80} is not a principal's id. Start with a letter or digit, then use those and . _ @ + -, "
            "at most 128."
        )
    if text.lower() in RESERVED_IDS:
        raise Invalid(f"The id {text} is the store's own. Choose another than {', '.join(RESERVED_IDS)}.")
    return text


def _expiry(given: datetime | str) -> datetime:
    return times.moment(given, "expires_at")


class NewPrincipal(Input):
    """Who may do what. Each grant is a list of patterns."""

    id: Annotated[str, AfterValidator(principal_id)] = Field(examples=["triage"])
    read: Patterns = Field(default_factory=list, examples=[["task", "ticket/acme/*"]])
    write: Patterns = Field(default_factory=list)
    admin: Patterns = Field(default_factory=list, description="To correct, unpin and erase. `true`: as `write`.")
    sync: Patterns = Field(default_factory=list, description="To replicate. `true`: as `write`.")
    public_key: str | None = Field(None, max_length=1000, description="Ed25519, for signed requests.")
    expires_at: Annotated[times.Time, BeforeValidator(_expiry)] | None = None

    @model_validator(mode="before")
    @classmethod
    def _spell_out(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        flags = [name for name in ("admin", "sync") if isinstance(given.get(name), bool)]
        return {**given, **{name: given.get("write", []) if given[name] else [] for name in flags}}


class Principal(Record):
    """A caller with grants. Only `revoked` ever changes."""

    id: str
    read: list[str]
    write: list[str]
    admin: list[str]
    sync: list[str]
    public_key: str | None
    expires_at: times.Time | None
    revoked: bool
    token: str | None = Field(
        default=None, exclude_if=lambda token: token is None, repr=False, description="Given once, on creation."
    )


class NewPolicy(Input):
    """What guests may do with a type, and what its fields must look like. It replaces the type's policy."""

    guests: Guests = "closed"
    guest_fields: list[str] | None = Field(None, strict=False, description="The only fields that guests may write.")
    json_schema: dict[str, Any] | None = Field(None, alias="schema", description="For the resulting snapshot's fields.")

    @model_validator(mode="after")
    def _check(self) -> Self:
        jsontext.check(self.guest_fields, "guest_fields", 2)
        if self.json_schema is not None:
            schemas.check_schema(self.json_schema)
        return self


class TypePolicy(NewPolicy):
    """A policy with the type that it is for. Over HTTP the type is in the path, so it is left out of the JSON."""

    type: Annotated[str, BeforeValidator(names.type_name)] = Field(exclude=True)


class Policy(Record):
    """A type's policy. In Python, its `schema` is `json_schema`."""

    type: str
    guests: Guests = "closed"
    guest_fields: list[str] | None = None
    json_schema: dict[str, Any] | None = Field(None, alias="schema")


class NewStreamToken(Input):
    """How long the token lasts."""

    seconds: int = Field(STREAM_TOKEN_SECONDS, ge=1, le=MAX_STREAM_TOKEN_SECONDS)


class StreamToken(Record):
    """Reads its maker's events, and does nothing else. It may be passed in a query, as `token`."""

    token: str = Field(repr=False)
    expires_at: times.Time
