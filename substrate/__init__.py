"""Shared state for agents: stores what happened, serves what is true now, and signals each change."""

from substrate.blocking import SyncStore, connect_sync
from substrate.connection import connect
from substrate.errors import (
    Conflict,
    CursorAhead,
    EntityDeleted,
    EntityErased,
    ExpectationFailed,
    FieldPinned,
    Forbidden,
    Gone,
    IdempotencyConflict,
    Incompatible,
    Invalid,
    NotFound,
    RateLimited,
    SubstrateError,
    TooLarge,
    Unauthorized,
    Unavailable,
    Unreadable,
)
from substrate.model.events import Event
from substrate.model.limits import StoreLimits
from substrate.model.principals import Policy, Principal
from substrate.model.records import Head, Info, Observation, Page, Receipt, Snapshot
from substrate.model.subscriptions import Subscription
from substrate.store import Store

__all__ = [
    "Conflict",
    "CursorAhead",
    "EntityDeleted",
    "EntityErased",
    "Event",
    "ExpectationFailed",
    "FieldPinned",
    "Forbidden",
    "Gone",
    "Head",
    "IdempotencyConflict",
    "Incompatible",
    "Info",
    "Invalid",
    "NotFound",
    "Observation",
    "Page",
    "Policy",
    "Principal",
    "RateLimited",
    "Receipt",
    "Snapshot",
    "Store",
    "StoreLimits",
    "Subscription",
    "SubstrateError",
    "SyncStore",
    "TooLarge",
    "Unauthorized",
    "Unavailable",
    "Unreadable",
    "connect",
    "connect_sync",
]
