"""The ASGI application. Every request takes one path: authenticate, parse, call the store, reply.

Logs name a request by its route's pattern, never by its path, query, headers or body, which may hold secrets.
"""

import logging
import time
from collections.abc import Sequence

from starlette import routing
from starlette.convertors import PathConvertor, register_url_convertor
from starlette.datastructures import QueryParams
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send

from substrate.access import syncing
from substrate.access.callers import Guest
from substrate.access.gate import Gate
from substrate.access.guarded import GuardedStore, check_reads_everything
from substrate.access.options import Access
from substrate.access.signatures import is_signed
from substrate.errors import SubstrateError
from substrate.http import sites
from substrate.http.inputs import header, read_body, read_json, replaying
from substrate.http.metrics import Metrics
from substrate.http.replies import MethodNotAllowed, Reply, UnknownRoute, problem
from substrate.http.route import Call, Open, Route
from substrate.http.routes import ROUTES
from substrate.http.sse import EVENT_STREAM, EventStream
from substrate.http.waits import Waits
from substrate.local import LocalStore
from substrate.model import replicas
from substrate.operations import Needs
from substrate.store import Store

GUEST_REQUEST_BYTES = 2**20

log = logging.getLogger(__name__)


class _Rest(PathConvertor):
    regex = "(?s:.*)"  # Starlette's own drops a final line break, and would then serve another entity


register_url_convertor("rest", _Rest())


class Api:
    """Serves one open store."""

    def __init__(self, store: LocalStore, token: str, access: Access) -> None:
        self.waits = Waits()
        self._store, self._metrics = store, Metrics(store.engine, self.waits)
        self._gate = Gate(store, token, access)
        self.sites = sites.installed(token)
        tables = [ROUTES, *map(sites.routes, self.sites)]  # the first to match a path serves it
        self.routes = [route for table in tables for route in table]
        resources = [
            routing.Route(path, _Resource(self, [route for route in table if route.path == path]))
            for table in tables
            for path in dict.fromkeys(route.path for route in table)
        ]
        self.app: ASGIApp = routing.Router(resources, redirect_slashes=False, default=_unknown_route)
        if access.cors_origins:
            self.app = CORSMiddleware(
                self.app, access.cors_origins, allow_methods=["*"], allow_headers=["*"], expose_headers=["retry-after"]
            )

    async def authenticate(self, route: Route, scope: Scope, signed_body: bytes | None) -> Store:
        """The store as the caller may use it."""
        if signed_body is not None:
            return await self._gate.by_signature(scope, signed_body)
        address = scope["client"][0] if scope.get("client") else ""
        if (authorization := header(scope, b"authorization")) is not None:
            return await self._gate.by_header(authorization, address, writing=route.access is Needs.WRITE)
        if "token" in route.query.model_fields and (token := QueryParams(scope["query_string"]).get("token")):
            return await self._gate.by_query(token)
        return await self._gate.as_guest(address)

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
        signed_body = None
        if not route.public and is_signed(scope):
            signed_body = await read_body(scope, receive, self._store.limits.request_bytes)
            receive = replaying(signed_body, receive)
        store = self._store if route.public else await self.authenticate(route, scope, signed_body)
        query = route.query.parse(scope["query_string"])
        query.pop("token", None)
        if route.access is Open.TO_READERS_OF_ALL:
            await check_reads_everything(store)
        body = None
        if route.body is not None:
            most_bytes = self._store.limits.request_bytes
            if route.public or (isinstance(store, GuardedStore) and isinstance(store.caller, Guest)):
                most_bytes = min(most_bytes, GUEST_REQUEST_BYTES)
            elif route.access is Needs.SYNC_IN and (
                not isinstance(store, GuardedStore) or syncing.is_peer(store.caller)
            ):
                most_bytes = replicas.request_bytes(self._store.limits)
            body = await read_json(scope, receive, most_bytes, route.body_optional)
        return Call(store, scope["path_params"], query, body, scope, receive, self.waits, self._metrics)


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
