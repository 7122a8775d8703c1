"""Keeps two instances in step, by carrying their original, signed observations to each other."""

from consumers.sync.session import Sync

__all__ = ["Sync"]
