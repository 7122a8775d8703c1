"""What a route declares, and what its handler is given."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from starlette.types import Receive, Scope

from substrate.http.inputs import Query
from substrate.http.metrics import Metrics
from substrate.http.replies import JSON
from substrate.http.waits import Waits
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


@dataclass(frozen=True)
class Route:
    """The handler's name and docstring are the operation's id and summary.

    It returns a value to send as JSON with the first of `statuses`, or else a `Reply` or an `EventStream`.
    """

    method: str
    path: str
    handler: Callable[[Call], Awaitable[Any]]
    reply: Any = None
    query: type[Query] = Query
    body: Any = None
    body_optional: bool = False
    statuses: tuple[int, ...] = (200,)
    media_type: str = JSON
    public: bool = False
    json_rpc: bool = False  # a refusal may be a JSON-RPC error instead of a problem
