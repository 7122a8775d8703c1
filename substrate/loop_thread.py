"""An event loop on a thread of its own: the one way in which blocking code here runs a coroutine."""

import asyncio
import threading
from collections.abc import Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar

T = TypeVar("T")


class LoopThread(threading.Thread):
    """Running from when it is made until `stop`."""

    def __init__(self, name: str, *, daemon: bool) -> None:
        super().__init__(name=name, daemon=daemon)
        self._loop = asyncio.new_event_loop()
        self.start()

    def submit(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    def stop(self) -> None:
        """Cancel what is still running, so that nobody waits for it for ever, and end the thread. `join` waits."""
        self._loop.call_soon_threadsafe(self._loop.stop)

    def run(self) -> None:
        self._loop.run_forever()
        self._loop.run_until_complete(_cancel_the_rest())
        self._loop.close()


async def _cancel_the_rest() -> None:
    others = asyncio.all_tasks() - {asyncio.current_task()}
    for task in others:
        task.cancel()
    await asyncio.gather(*others, return_exceptions=True)
    await asyncio.get_running_loop().shutdown_asyncgens()
