"""What a route declares, and what its handler is given."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from starlette.types import Receive, Scope

from substrate.http.inputs import Query
from substrate.http.metrics import Metrics
from substrate.http.replies import JSON
from substrate.http.waits import Waits
from substrate.operations import Needs
from substrate.storage.engine import Engine
from substrate.store import Store


@dataclass(slots=True)
class Call:
    """One request, authenticated and parsed. `store` is the store as this caller may use it."""

    store: Store
    path: dict[str, str]
    query: dict[str, Any]
    body: Any
    scope: Scope
    receive: Receive
    waits: Waits
    metrics: Metrics
    engine: Engine


class Open(Enum):
    """The access rule of a route that is not an operation of the store."""

    TO_ANYONE = auto()  # no credential is read
    TO_CALLERS = auto()  # the handler reaches data through `call.store` alone, which guards each operation
    TO_READERS_OF_ALL = auto()  # it takes `read` on `*`


@dataclass(frozen=True)
class Route:
    """The handler returns a value to send as JSON with the first of `statuses`, or a `Reply` or an `EventStream`."""

    method: str
    path: str
    handler: Callable[[Call], Awaitable[Any]]
    access: Needs | Open
    reply: Any = None
    query: type[Query] = Query
    body: Any = None
    body_optional: bool = False
    statuses: tuple[int, ...] = (200,)
    media_type: str = JSON
    json_rpc: bool = False  # a refusal may be a JSON-RPC error instead of a problem
    is_stream: Callable[[Call], bool] | None = None  # whether a call counts among its caller's streams
    id: str | None = None  # in OpenAPI; by default the handler's name
    summary: str | None = None  # by default the handler's docstring

    @property
    def public(self) -> bool:
        return self.access is Open.TO_ANYONE
