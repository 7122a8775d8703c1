"""Runs one set of coroutines for blocking and async callers, on a blocking or an async store."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar, cast

from substrate import Invalid, Store, SyncStore

T = TypeVar("T")


class _NeverSuspends:
    """A `SyncStore` with awaitable methods, which block instead of suspending."""

    def __init__(self, store: SyncStore) -> None:
        self._store = store

    def __getattr__(self, name: str) -> Callable[..., Coroutine[Any, Any, Any]]:
        async def call(*args: Any, **kwargs: Any) -> Any:
            return getattr(self._store, name)(*args, **kwargs)

        return call


class Bridge:
    """`block` and `wait` take coroutines that await nothing but `store`."""

    def __init__(self, store: Store | SyncStore) -> None:
        if not isinstance(store, Store | SyncStore):
            raise Invalid(f"SubstrateSaver takes an open store, not a {type(store).__name__}. Use connect_sync(...).")
        self._blocking = isinstance(store, SyncStore)
        self.store = cast(Store, _NeverSuspends(store)) if isinstance(store, SyncStore) else store
        self._loop = _running_loop()

    async def wait(self, work: Coroutine[Any, Any, T]) -> T:
        if self._blocking:
            return await asyncio.to_thread(_finish, work)
        self._loop = asyncio.get_running_loop()
        return await work

    def block(self, work: Coroutine[Any, Any, T]) -> T:
        if self._blocking:
            return _finish(work)
        if self._loop is None or self._loop is _running_loop() or not self._loop.is_running():
            work.close()
            raise Invalid(
                "A blocking call cannot wait for an async store here. Use the graph's async methods, such as "
                "ainvoke and aget_state, or give SubstrateSaver a store from connect_sync."
            )
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()


def _finish(work: Coroutine[Any, Any, T]) -> T:
    try:
        work.send(None)
    except StopIteration as done:
        return cast(T, done.value)
    raise AssertionError("Work on a blocking store must not suspend.")


def _running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None
