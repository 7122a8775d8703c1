"""A server with the callers that the access tests need."""

from contextlib import AsyncExitStack, asynccontextmanager

import httpx

from substrate import connect
from tests.support.serving import serving


class Cast:
    def __init__(self, server, stack, http):
        self.server, self.operator, self.http, self._stack = server, server.store, http, stack
        self.tokens = {}

    async def principal(self, id, **grants):
        self.tokens[id] = (await self.operator.create_principal(id, **grants)).token
        return await self.holding(self.tokens[id])

    async def holding(self, token=None, **options):
        return await self._stack.enter_async_context(connect(self.server.url, token=token, **options))

    async def post(self, write, token=None, headers=None):
        return await self.http.post("/v1/observations", json=write, headers={**bearer(token), **(headers or {})})


def bearer(token):
    return {"Authorization": f"Bearer {token}"} if token else {}


@asynccontextmanager
async def cast_for(database, access=None):
    async with serving(database, access=access) as server, AsyncExitStack() as stack:
        http = await stack.enter_async_context(httpx.AsyncClient(base_url=server.url, verify=False, timeout=60))
        yield Cast(server, stack, http)
