"""A search, by words or by meaning. Writes do no indexing: a search does a bounded amount, and the rest follows."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import NamedTuple, Protocol, TypeVar

from substrate.errors import SubstrateError
from substrate.model import words
from substrate.model.arguments import SearchQuery
from substrate.model.paging import Sees
from substrate.model.records import SearchPage
from substrate.storage.database import Sql
from substrate.storage.engine import Engine
from substrate.storage.reads import embeddings
from substrate.storage.reads import search as by_words
from substrate.storage.tables import log, text_progress

T = TypeVar("T")
logger = logging.getLogger(__name__)

STEPS_A_SEARCH = 10


class Read(Protocol):
    """Runs `work` on one view of the store, as the caller."""

    def __call__(self, work: Callable[[Sql, Sees], T], /) -> Awaitable[T]: ...


class _Outcome(NamedTuple):
    indexed: int = 0
    finished: bool = False
    seconds: float = 0
    failure: SubstrateError | None = None


class Indexer:
    """Brings an open store's text index up to date. All who wait for it share each step."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._step: asyncio.Task[_Outcome] | None = None
        self._background: asyncio.Task[None] | None = None
        self._stopped = False

    async def advance(self) -> _Outcome:
        """Index what is written so far. After a bounded part of it, leave the rest to the background."""
        goal = await self._engine.read(log.last_position)
        for _ in range(STEPS_A_SEARCH):
            outcome = await self._next_step()
            if outcome.failure or outcome.indexed >= goal:
                return outcome._replace(finished=True)
        self.start()
        return outcome

    def start(self) -> None:
        """Go on in the background, to the end of the log."""
        if not self._stopped and (self._background is None or self._background.done()):
            self._background = asyncio.create_task(self._run())

    def stop(self) -> None:
        """A step under way ends by itself as the engine closes."""
        self._stopped = True
        if self._background:
            self._background.cancel()

    async def _run(self) -> None:
        while not (outcome := await self._next_step()).finished:
            await asyncio.sleep(outcome.seconds)  # Nobody waits for this, so leave half of the time to others.
        if outcome.failure:
            logger.warning("Indexing stopped, and the next search will try again. %s", outcome.failure)

    def _next_step(self) -> Awaitable[_Outcome]:
        if self._step is None or self._step.done():
            self._step = asyncio.create_task(self._take_step())
        return asyncio.shield(self._step)

    async def _take_step(self) -> _Outcome:
        started = time.monotonic()
        try:
            step = await self._engine.read(text_progress.prepare)
            saved = step.end == step.start or await self._engine.write(partial(text_progress.save, step=step))
        except SubstrateError as failure:
            return _Outcome(finished=True, failure=failure)
        return _Outcome(step.end if saved else 0, saved and step.is_last, time.monotonic() - started)


async def search(engine: Engine, indexer: Indexer, read: Read, asked: SearchQuery) -> SearchPage:
    wanted = words.wanted(asked.q)
    if asked.semantic and wanted.terms:
        return await _by_meaning(engine, read, asked)

    def find(sql: Sql, sees: Sees) -> by_words.Found:
        return by_words.page(sql, wanted, asked.type, asked.after, asked.limit, sees)

    # Only the index can rank. A caller with grants gets no ranking, so it need not wait for others' writes.
    found = await read(lambda sql, sees: find(sql, sees) if sees or by_words.is_current(sql) else None)
    if found and not found.page.behind:
        if found.needs_index:
            indexer.start()
        return found.page
    is_ranked = found is None
    outcome = await indexer.advance()
    page = (await read(find)).page
    if outcome.failure and page.behind:
        raise outcome.failure
    if is_ranked and page.next and not outcome.finished:
        # The ranking changes as indexing goes on, so the next page may skip some matches and repeat others.
        return page.model_copy(update={"behind": True})
    return page


async def _by_meaning(engine: Engine, read: Read, asked: SearchQuery) -> SearchPage:
    from substrate.semantic import embed, similarities  # needs the `semantic` extra

    [vector] = await asyncio.to_thread(embed, await engine.read(embeddings.model), [asked.q])
    score = partial(similarities, vector)
    return await read(
        lambda sql, sees: embeddings.page(sql, score, len(vector), asked.type, asked.after, asked.limit, sees)
    )
