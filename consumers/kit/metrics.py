"""Serving a consumer's figures to Prometheus. The endpoint has no credential, so it holds counts and times only."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from prometheus_client.registry import Collector
from starlette.responses import PlainTextResponse, Response
from starlette.types import Receive, Scope, Send

from consumers.kit.listener import listening
from substrate import SubstrateError


@asynccontextmanager
async def serving(
    address: str, figures: Collector, refresh: Callable[[], Awaitable[None]] | None = None
) -> AsyncIterator[str]:
    """Serve /metrics on `host:port` for the block, calling `refresh` before each scrape. Gives the base URL."""

    async def answer(path: str) -> Response:
        if path != "/metrics":
            return PlainTextResponse("The figures are at /metrics.", 404)
        try:
            if refresh:
                await refresh()
        except SubstrateError as error:
            return PlainTextResponse(f"The store cannot be read: {error.code}", 503)
        return Response(generate_latest(figures), media_type=CONTENT_TYPE_LATEST)

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        await (await answer(scope["path"]))(scope, receive, send)

    async with listening(app, address) as url:
        yield url
