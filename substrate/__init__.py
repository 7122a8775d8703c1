"""Shared state for agents: stores what happened, serves what is true now, and signals each change."""

from substrate.blocking import SyncStore, connect_sync
from substrate.connection import connect
from substrate.errors import (
    BadSignature,
    Conflict,
    CursorAhead,
    EntityDeleted,
    EntityErased,
    ExpectationFailed,
    FieldPinned,
    Forbidden,
    Gone,
    IdCollision,
    IdempotencyConflict,
    Incompatible,
    Invalid,
    MalformedObservation,
    MissingPredecessor,
    NotFound,
    PayloadChanged,
    PayloadMissing,
    RateLimited,
    SubstrateError,
    TooLarge,
    Unauthorized,
    Unavailable,
    UnknownFormat,
    Unreadable,
)
from substrate.model.events import Event
from substrate.model.limits import StoreLimits
from substrate.model.principals import Policy, Principal
from substrate.model.records import Head, Info, Observation, Page, Receipt, Snapshot
from substrate.model.replicas import Accepted, Replica, ReplicaPage
from substrate.model.subscriptions import Subscription
from substrate.store import Store

__all__ = [
    "Accepted",
    "BadSignature",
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
    "IdCollision",
    "IdempotencyConflict",
    "Incompatible",
    "Info",
    "Invalid",
    "MalformedObservation",
    "MissingPredecessor",
    "NotFound",
    "Observation",
    "Page",
    "PayloadChanged",
    "PayloadMissing",
    "Policy",
    "Principal",
    "RateLimited",
    "Receipt",
    "Replica",
    "ReplicaPage",
    "Snapshot",
    "Store",
    "StoreLimits",
    "Subscription",
    "SubstrateError",
    "SyncStore",
    "TooLarge",
    "Unauthorized",
    "Unavailable",
    "UnknownFormat",
    "Unreadable",
    "connect",
    "connect_sync",
]
