"""The ASGI application. Every request takes one path: authenticate, parse, call the store, reply.

Logs name a request by its route's pattern, never by its path, query, headers or body, which may hold secrets.
"""

import hmac
import logging
import time
from collections.abc import Sequence

from starlette import routing
from starlette.convertors import PathConvertor, register_url_convertor
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send

from substrate.errors import SubstrateError, Unauthorized
from substrate.http.inputs import header, read_json
from substrate.http.replies import MethodNotAllowed, Reply, UnknownRoute, problem
from substrate.http.route import Call, Route
from substrate.http.routes import ROUTES
from substrate.http.sse import EVENT_STREAM, EventStream
from substrate.http.waits import Waits
from substrate.local import LocalStore
from substrate.model.records import Writer
from substrate.store import Store

log = logging.getLogger(__name__)


class _Rest(PathConvertor):
    regex = "(?s:.*)"  # Starlette's own drops a final line break, and would then serve another entity


register_url_convertor("rest", _Rest())


class Api:
    """Serves one open store."""

    def __init__(self, store: LocalStore, token: str) -> None:
        self.waits = Waits()
        self._store = store
        self._token = token.encode()
        self._operator = store.acting_as(Writer(id="operator", tier="token"))
        resources = [
            routing.Route(path, _Resource(self, [route for route in ROUTES if route.path == path]))
            for path in dict.fromkeys(route.path for route in ROUTES)
        ]
        self.app: ASGIApp = routing.Router(resources, redirect_slashes=False, default=_unknown_route)

    async def authenticate(self, scope: Scope) -> Store:
        """The store as the caller may use it. This is the only place that reads a credential."""
        scheme, _, token = (header(scope, b"authorization") or b"").partition(b" ")
        if scheme.lower() != b"bearer":
            raise Unauthorized(
                "This needs a token. Send the header Authorization: Bearer <token>, or set SUBSTRATE_TOKEN."
            )
        if not hmac.compare_digest(token.strip(), self._token):
            raise Unauthorized(
                "The token is not accepted. Use the one given to `substrate serve`, "
                "or else the one in the .token file beside its database."
            )
        return self._operator

    async def answer(self, route: Route, scope: Scope, receive: Receive, send: Send) -> None:
        started, streaming = time.monotonic(), False
        try:
            result = await route.handler(await self._call(route, scope, receive))
            if isinstance(result, EventStream):
                streaming, status = True, 200
                await result.send(send, receive, self.waits)
            else:
                reply = result if isinstance(result, Reply) else Reply(result, route.statuses[0])
                status = reply.status
                await reply.send(send)
            _log_request(scope, route.path, status, None, started)
            return
        except ClientDisconnect:
            return
        except SubstrateError as error:
            refusal = error
        except Exception:
            log.exception("request failed", extra={"route": route.path})
            refusal = SubstrateError("The server failed; its log says where. A write may or may not have been saved.")
        _log_request(scope, route.path, refusal.status, refusal.code, started)
        if not streaming:  # a stream just ends, and its reader gets the problem when it reconnects
            await problem(refusal).send(send)

    async def _call(self, route: Route, scope: Scope, receive: Receive) -> Call:
        store = self._store if route.public else await self.authenticate(scope)
        query = route.query.parse(scope["query_string"])
        body = None
        if route.body is not None:
            body = await read_json(scope, receive, self._store.limits.request_bytes, route.body_optional)
        return Call(store, scope["path_params"], query, body, scope, receive, self.waits)


class _Resource:
    """The routes of one path."""

    def __init__(self, api: Api, routes: Sequence[Route]) -> None:
        self._api, self._path = api, routes[0].path
        self._methods = {route.method: route for route in routes}
        if (get := self._methods.get("GET")) and get.media_type != EVENT_STREAM:
            self._methods["HEAD"] = get

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if route := self._methods.get(scope["method"]):
            await self._api.answer(route, scope, receive, send)
            return
        allowed = ", ".join(sorted(self._methods))
        error = MethodNotAllowed(f"This path does not take {scope['method']}. Use {allowed}, or see /openapi.json.")
        _log_request(scope, self._path, error.status, error.code, time.monotonic())
        await problem(error, [(b"allow", allowed.encode())]).send(send)


async def _unknown_route(scope: Scope, receive: Receive, send: Send) -> None:
    error = UnknownRoute(f"There is no route {scope['path']!r:.120}. See /openapi.json for those that exist.")
    _log_request(scope, None, error.status, error.code, time.monotonic())
    await problem(error).send(send)


def _log_request(scope: Scope, route: str | None, status: int, code: str | None, started: float) -> None:
    level = logging.DEBUG if status < 400 else logging.INFO if status < 500 else logging.ERROR
    if log.isEnabledFor(level):
        ms = round((time.monotonic() - started) * 1000, 1)
        client = scope["client"][0] if scope.get("client") else None
        facts = {"method": scope["method"], "route": route, "status": status, "code": code, "ms": ms, "client": client}
        log.log(level, "request", extra=facts)
