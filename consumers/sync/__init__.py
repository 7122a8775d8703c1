"""Keeps two instances in step, by carrying their original, signed observations to each other."""

from consumers.sync.session import Sync
from consumers.sync.status import Standing, standings

__all__ = ["Standing", "Sync", "standings"]
