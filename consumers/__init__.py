"""Reacts to the store's signals: the kit that makes sure none is lost, and the consumers built on it."""

from importlib import import_module
from typing import TYPE_CHECKING

from consumers.kit.claims import Claim, ClaimLost
from consumers.kit.consumer import Consumer
from consumers.kit.retries import TryLater

if TYPE_CHECKING:
    from consumers.sync import Sync
    from consumers.workers.second_try import AnotherWay, SecondTry
    from consumers.workers.worker import Worker

__all__ = ["AnotherWay", "Claim", "ClaimLost", "Consumer", "SecondTry", "Sync", "TryLater", "Worker"]

# These load what a plain consumer does not need, such as the harness.
_LAZY = {
    "AnotherWay": "workers.second_try",
    "SecondTry": "workers.second_try",
    "Sync": "sync",
    "Worker": "workers.worker",
}


def __getattr__(name: str) -> object:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)
