"""Finds whom an event may concern, in a time that does not grow with the number of those whom it does not."""

from collections.abc import Collection, Iterator
from functools import lru_cache
from typing import Generic, TypeVar

from substrate.model.events import Scope
from substrate.model.grants import Grant

T = TypeVar("T")

_MOST_BEGINNINGS = 16  # for one type; more are replaced by what they have in common


@lru_cache(maxsize=1024)
def beginnings(scope: Scope, grant: Grant | None) -> tuple[str, ...]:
    """An event within both the scope and the grant has an end whose name begins with one of these."""
    if scope.entity is not None:
        return (scope.entity,)
    if grant is None or (grant.everything and not scope.types):
        return tuple(f"{type}/" for type in scope.types) or ("",)
    found: set[str] = set()
    for type in scope.types or grant.types:
        own = grant.beginnings(type)
        found.update(own if len(own) <= _MOST_BEGINNINGS else [_common_beginning(own)])
    return tuple(found)


def _common_beginning(texts: Collection[str]) -> str:
    beginning, greatest = min(texts), max(texts)
    while not greatest.startswith(beginning):
        beginning = beginning[:-1]
    return beginning


class Interests(Generic[T]):
    """Items, filed under the beginnings of names."""

    def __init__(self) -> None:
        self._items: dict[T, Collection[str]] = {}
        self._by_length: dict[int, dict[str, set[T]]] = {}

    def __len__(self) -> int:
        return len(self._items)

    def __iter__(self) -> Iterator[T]:
        return iter(self._items)

    def add(self, item: T, beginnings: Collection[str]) -> None:
        self._items[item] = beginnings
        for beginning in beginnings:
            self._by_length.setdefault(len(beginning), {}).setdefault(beginning, set()).add(item)

    def remove(self, item: T) -> None:
        for beginning in self._items.pop(item):
            filed = self._by_length[len(beginning)]
            filed[beginning].remove(item)
            if not filed[beginning]:
                del filed[beginning]
            if not filed:
                del self._by_length[len(beginning)]

    def in_any(self, names: Collection[str]) -> list[T]:
        """The items filed under a beginning of one of these names. An item may come more than once."""
        return [
            item for length, filed in self._by_length.items() for name in names for item in filed.get(name[:length], ())
        ]
