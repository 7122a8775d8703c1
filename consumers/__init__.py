"""Reacts to the store's signals: the kit that makes sure none is lost, and the consumers built on it."""

from consumers.consumer import Consumer
from consumers.retries import TryLater

__all__ = ["Consumer", "TryLater"]
