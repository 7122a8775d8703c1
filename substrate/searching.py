"""A search, by words or by meaning: bringing its index up to date, and then reading it."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial

from substrate.model import words
from substrate.model.arguments import SearchQuery
from substrate.model.paging import Sees
from substrate.model.records import Page, SearchPage, Snapshot
from substrate.storage.database import Sql
from substrate.storage.engine import Engine
from substrate.storage.reads import embeddings
from substrate.storage.reads import search as by_words

Read = Callable[[Callable[[Sql, Sees], Page[Snapshot]]], Awaitable[Page[Snapshot]]]


async def search(engine: Engine, read: Read, asked: SearchQuery) -> SearchPage:
    wanted = words.query_words(asked.q)
    if asked.semantic and wanted:
        from substrate.semantic import embed, similarities  # needs the `semantic` extra

        [vector] = await asyncio.to_thread(embed, await engine.read(embeddings.model), [asked.q])
        score = partial(similarities, vector)
        page = await read(
            lambda sql, sees: embeddings.page(sql, score, len(vector), asked.type, asked.after, asked.limit, sees)
        )
    else:
        await by_words.catch_up(engine)
        page = await read(lambda sql, sees: by_words.page(sql, wanted, asked.type, asked.after, asked.limit, sees))
    return SearchPage(items=page.items, next=page.next)
