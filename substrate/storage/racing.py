"""Choosing between ways to answer a query without statistics, which would depend on other tenants' data."""

from collections.abc import Generator
from typing import TypeVar

T = TypeVar("T")

Plan = Generator[None, None, T]
"""A way to find an answer. It yields after each step, and the steps of rival plans should cost about the same."""


def race(*plans: Plan[T]) -> T:
    """Step each plan in turn until one ends. All must give the same answer, at a few times the cheapest one's cost."""
    while True:
        for plan in plans:
            try:
                next(plan)
            except StopIteration as finished:
                answer: T = finished.value
                return answer
