"""`connect_sync`: the same store for code without an event loop, run on a thread of its own."""

from __future__ import annotations

import asyncio
import functools
import os
import threading
from collections.abc import Callable, Coroutine, Generator, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from substrate.connection import connect
from substrate.errors import NotOpen
from substrate.model.events import Event
from substrate.model.limits import StoreLimits
from substrate.store import Store

P = ParamSpec("P")
T = TypeVar("T")


def _blocking(
    method: Callable[Concatenate[Store, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[SyncStore, P], T]:
    @functools.wraps(method, updated=())
    def call(self: SyncStore, /, *args: P.args, **kwargs: P.kwargs) -> T:
        result: T = self._run(getattr(self._store, method.__name__)(*args, **kwargs))
        return result

    return call


class SyncStore:
    """The methods of `Store`, blocking. Use it in a `with` block, or call `close`. Threads may share it."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._process = os.getpid()
        self._closed = False
        self._gate = threading.RLock()  # a call either reaches the loop before `close` does, or is refused
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="substrate-loop", daemon=True)
        self._thread.start()
        try:
            self._run(store.__aenter__())
        except BaseException:
            self._stop()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        if self._process != os.getpid():
            return
        with self._gate:
            if self._closed:
                return
            self._closed = True
        try:
            asyncio.run_coroutine_threadsafe(self._store.__aexit__(), self._loop).result()
        finally:
            self._stop()

    def follow(
        self, *, after: int | None = None, types: Sequence[str] | None = None, entity: str | None = None
    ) -> Generator[Event, None, None]:
        """Every event after a position, in order, then each new one."""
        events = self._store.follow(after=after, types=types, entity=entity)
        try:
            while True:
                yield self._run(anext(events))
        finally:
            # The garbage collector may run this on the loop's own thread, which must not wait for itself.
            if not self._closed and threading.current_thread() is not self._thread:
                with suppress(RuntimeError, NotOpen):  # after Ctrl-C it is still being cancelled, which ends it too
                    self._run(events.aclose())

    def _run(self, work: Coroutine[Any, Any, T]) -> T:
        if self._process != os.getpid():  # the loop's thread is not here, so nothing would ever answer
            work.close()
            raise NotOpen("This store was opened before the process forked. Call connect_sync in each process.")
        with self._gate:
            if self._closed:
                work.close()
                raise NotOpen("This store is closed. Call connect_sync again.")
            future = asyncio.run_coroutine_threadsafe(work, self._loop)
        try:
            return future.result()
        except CancelledError:
            raise NotOpen(
                "This store was closed during the call, so a write may have been saved. Call connect_sync again."
            ) from None
        finally:
            future.cancel()  # matters on Ctrl-C

    def _stop(self) -> None:
        asyncio.run_coroutine_threadsafe(_cancel_the_rest(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    write_all = _blocking(Store.write_all)
    write = _blocking(Store.write)
    observe = _blocking(Store.observe)
    correct = _blocking(Store.correct)
    unpin = _blocking(Store.unpin)
    delete = _blocking(Store.delete)
    restore = _blocking(Store.restore)
    fork = _blocking(Store.fork)
    link = _blocking(Store.link)
    unlink = _blocking(Store.unlink)
    erase = _blocking(Store.erase)
    get = _blocking(Store.get)
    list = _blocking(Store.list)
    history = _blocking(Store.history)
    contents = _blocking(Store.contents)
    links = _blocking(Store.links)
    timeline = _blocking(Store.timeline)
    search = _blocking(Store.search)
    save_embeddings = _blocking(Store.save_embeddings)
    info = _blocking(Store.info)
    events = _blocking(Store.events)
    cursor = _blocking(Store.cursor)
    save_cursor = _blocking(Store.save_cursor)
    delete_cursor = _blocking(Store.delete_cursor)
    cursors = _blocking(Store.cursors)
    subscribe = _blocking(Store.subscribe)
    subscription = _blocking(Store.subscription)
    subscriptions = _blocking(Store.subscriptions)
    unsubscribe = _blocking(Store.unsubscribe)
    deliveries = _blocking(Store.deliveries)
    seek = _blocking(Store.seek)
    create_principal = _blocking(Store.create_principal)
    principals = _blocking(Store.principals)
    revoke_principal = _blocking(Store.revoke_principal)
    set_policy = _blocking(Store.set_policy)
    policies = _blocking(Store.policies)
    stream_token = _blocking(Store.stream_token)
    replicas = _blocking(Store.replicas)
    accept = _blocking(Store.accept)
    verify = _blocking(Store.verify)
    rebuild = _blocking(Store.rebuild)


async def _cancel_the_rest() -> None:
    """Leave no other thread waiting on a loop that is about to stop."""
    others = asyncio.all_tasks() - {asyncio.current_task()}
    for task in others:
        task.cancel()
    await asyncio.gather(*others, return_exceptions=True)
    await asyncio.get_running_loop().shutdown_asyncgens()


def connect_sync(
    store: str | os.PathLike[str] | None = None,
    *,
    token: str | None = None,
    key: str | os.PathLike[str] | None = None,
    writer: str | None = None,
    limits: StoreLimits | None = None,
) -> SyncStore:
    """Like `connect`, but open at once and blocking."""
    return SyncStore(connect(store, token=token, key=key, writer=writer, limits=limits))
