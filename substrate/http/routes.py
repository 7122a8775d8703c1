"""Every route, in one table that drives routing, the parsing of requests and the OpenAPI document.

A handler reaches data only through `call.store`, so it decides nothing about who may do what.
"""

from functools import cache
from typing import Any, Literal

from substrate.access.guarded import check_reads_everything
from substrate.errors import Invalid, NotFound
from substrate.http import inputs, openapi
from substrate.http.mcp import mcp
from substrate.http.metrics import EXPOSITION
from substrate.http.replies import Reply
from substrate.http.route import Call, Route
from substrate.http.sse import EVENT_STREAM, EventStream
from substrate.model.cursors import SavedPosition
from substrate.model.embeddings import NewEmbeddings
from substrate.model.events import Event, EventPage
from substrate.model.inputs import SavedHead
from substrate.model.principals import NewPolicy, NewPrincipal, NewStreamToken, Policy, Principal, StreamToken
from substrate.model.records import (
    Cursor,
    Info,
    Link,
    Observation,
    Page,
    Rebuild,
    Receipt,
    Record,
    Snapshot,
    Verification,
)
from substrate.model.replicas import Accepted, Offered, ReplicaPage
from substrate.model.subscriptions import Delivery, NewSubscription, Subscription
from substrate.model.writes import Write


class Health(Record):
    status: Literal["ok"] = "ok"


async def write(call: Call) -> Reply:
    """Commit one write, or an array of them whole or not at all. 200 if all were replayed."""
    many = isinstance(call.body, list)
    receipts = await call.store.write_all(call.body if many else [call.body])
    return Reply(receipts if many else receipts[0], 200 if all(receipt.replayed for receipt in receipts) else 201)


async def get_entity(call: Call) -> Snapshot:
    """An entity's snapshot, now or in the past."""
    return await call.store.get(call.path["entity"], **call.query)


async def list_entities(call: Call) -> Page[Snapshot]:
    """Snapshots that are not deleted."""
    return await call.store.list(**call.query)


async def get_history(call: Call) -> Page[Observation]:
    """An entity's observations, oldest first, inherited ones included."""
    return await call.store.history(call.path["entity"], **call.query)


async def list_links(call: Call) -> Page[Link]:
    """The links from an entity, then those to it."""
    return await call.store.links(call.path["entity"], **call.query)


async def get_timeline(call: Call) -> Page[Observation]:
    """Observations across entities, by `observed_at`."""
    return await call.store.timeline(**call.query)


async def search(call: Call) -> Page[Snapshot]:
    """Snapshots by their text or its meaning."""
    return await call.store.search(**call.query)


async def save_embeddings(call: Call) -> None:
    """Keep vectors for searching by meaning, outside the log."""
    new = NewEmbeddings.of(call.body)
    await call.store.save_embeddings(new.model, [dict(item) for item in new.items])


async def get_info(call: Call) -> Info:
    """This instance's origin and latest position, and who the caller is."""
    return await call.store.info()


async def list_events(call: Call) -> EventPage:
    """The events after a position."""
    if call.query.get("wait"):
        async with call.waits.interruptible(call.receive):
            return await call.store.events(**call.query)
    return await call.store.events(**{**call.query, "wait": 0})


async def stream_events(call: Call) -> EventStream:
    """Server-sent events: each `id` is a position, and each `data` an event."""
    after = call.query.pop("after", None)
    if resumed := inputs.header(call.scope, b"last-event-id"):
        if not resumed.isdigit() or len(resumed) > 19:
            raise Invalid("Last-Event-ID is not a position. Send the id of the last frame that you received.")
        after = int(resumed)
    if after is None:
        after = (await call.store.info()).position
    return await EventStream(call.store, after, call.query).begin()


async def list_cursors(call: Call) -> Page[Cursor]:
    """The saved cursors, by name."""
    return await call.store.cursors(**call.query)


async def get_cursor(call: Call) -> SavedPosition:
    """The position saved under a name."""
    name = call.path["name"]
    if (position := await call.store.cursor(name)) is None:
        raise NotFound(f"No cursor is saved as {name!r}. Save one with PUT.")
    return SavedPosition(name=name, position=position)


async def save_cursor(call: Call) -> SavedPosition:
    """Save a position, outside the log."""
    saved = SavedPosition(name=call.path["name"], position=inputs.NewPosition.of(call.body).position)
    await call.store.save_cursor(saved.name, saved.position)
    return saved


async def delete_cursor(call: Call) -> None:
    """Forget a saved position, if there is one."""
    await call.store.delete_cursor(call.path["name"])


async def subscribe(call: Call) -> Subscription:
    """Have events sent to a URL. Only this reply holds the signing secret."""
    return await call.store.subscribe(**dict(NewSubscription.of(call.body)))


async def list_subscriptions(call: Call) -> Page[Subscription]:
    """The subscriptions, by id."""
    return await call.store.subscriptions(**call.query)


async def get_subscription(call: Call) -> Subscription:
    """One subscription, with its cursor, lag and failures."""
    return await call.store.subscription(call.path["id"])


async def unsubscribe(call: Call) -> None:
    """End a subscription."""
    await call.store.unsubscribe(call.path["id"])


async def list_deliveries(call: Call) -> Page[Delivery]:
    """A subscription's recent attempts, newest first."""
    return await call.store.deliveries(call.path["id"], **call.query)


async def seek(call: Call) -> Subscription:
    """Move a subscription's cursor, to replay or to skip."""
    return await call.store.seek(call.path["id"], inputs.Seek.of(call.body).after)


async def create_principal(call: Call) -> Principal:
    """Grant patterns to a new caller. Only this reply holds the token."""
    return await call.store.create_principal(**dict(NewPrincipal.of(call.body)))


async def list_principals(call: Call) -> Page[Principal]:
    """The principals, by id, revoked ones included."""
    return await call.store.principals(**call.query)


async def revoke_principal(call: Call) -> None:
    """End a principal's tokens, key, streams, subscriptions and cursors, for good."""
    await call.store.revoke_principal(call.path["id"])


async def set_policy(call: Call) -> Policy:
    """Replace a type's policy."""
    return await call.store.set_policy(call.path["type"], **NewPolicy.of(call.body).model_dump())


async def list_policies(call: Call) -> Page[Policy]:
    """The policies, by type."""
    return await call.store.policies(**call.query)


async def create_stream_token(call: Call) -> StreamToken:
    """A short-lived token that reads the caller's events, and may be passed in a query."""
    return await call.store.stream_token(NewStreamToken.of(call.body).seconds)


async def list_replicas(call: Call) -> ReplicaPage:
    """The observations after a position, each signed by its origin, for another instance."""
    return await call.store.replicas(**call.query)


async def accept_replicas(call: Call) -> Accepted:
    """Verify and store observations from another instance, whole or not at all."""
    return await call.store.accept(Offered.of(call.body).items)


async def verify(call: Call) -> Verification:
    """Check the whole log and the snapshots. Damage is a 200 with `ok` false."""
    return await call.store.verify(SavedHead.of(call.body).head)


async def rebuild(call: Call) -> Rebuild:
    """Derive every snapshot from the log again."""
    return await call.store.rebuild()


async def get_metrics(call: Call) -> Reply:
    """Figures for Prometheus."""
    await check_reads_everything(call.store)
    return Reply(await call.metrics.render(), media_type=EXPOSITION)


async def get_health(call: Call) -> Health:
    """Whether the server is up and can read its database."""
    await call.store.info()
    return Health()


async def get_openapi(call: Call) -> dict[str, Any]:
    """This document."""
    return _document()


# `{name:rest}` takes the rest of the path, slashes included.
ROUTES = (
    Route("POST", "/v1/observations", write, Receipt | list[Receipt], body=Write | list[Write], statuses=(201, 200)),
    Route("GET", "/v1/entities/{entity:rest}", get_entity, Snapshot, inputs.SnapshotQuery),
    Route("GET", "/v1/entities", list_entities, Page[Snapshot], inputs.ListQuery),
    Route("GET", "/v1/history/{entity:rest}", get_history, Page[Observation], inputs.HistoryQuery),
    Route("GET", "/v1/links/{entity:rest}", list_links, Page[Link], inputs.PageQuery),
    Route("GET", "/v1/timeline", get_timeline, Page[Observation], inputs.TimelineQuery),
    Route("GET", "/v1/search", search, Page[Snapshot], inputs.SearchQuery),
    Route("PUT", "/v1/embeddings", save_embeddings, body=NewEmbeddings, statuses=(204,)),
    Route("GET", "/v1/info", get_info, Info),
    Route("GET", "/v1/events", list_events, EventPage, inputs.EventsQuery),
    Route("GET", "/v1/events/stream", stream_events, Event, inputs.StreamQuery, media_type=EVENT_STREAM),
    Route("GET", "/v1/cursors", list_cursors, Page[Cursor], inputs.PageQuery),
    Route("GET", "/v1/cursors/{name:rest}", get_cursor, SavedPosition),
    Route("PUT", "/v1/cursors/{name:rest}", save_cursor, SavedPosition, body=inputs.NewPosition),
    Route("DELETE", "/v1/cursors/{name:rest}", delete_cursor, statuses=(204,)),
    Route("POST", "/v1/subscriptions", subscribe, Subscription, body=NewSubscription, statuses=(201,)),
    Route("GET", "/v1/subscriptions", list_subscriptions, Page[Subscription], inputs.PageQuery),
    Route("GET", "/v1/subscriptions/{id}", get_subscription, Subscription),
    Route("DELETE", "/v1/subscriptions/{id}", unsubscribe, statuses=(204,)),
    Route("GET", "/v1/subscriptions/{id}/deliveries", list_deliveries, Page[Delivery], inputs.PageQuery),
    Route("POST", "/v1/subscriptions/{id}/seek", seek, Subscription, body=inputs.Seek),
    Route("POST", "/v1/principals", create_principal, Principal, body=NewPrincipal, statuses=(201,)),
    Route("GET", "/v1/principals", list_principals, Page[Principal], inputs.PageQuery),
    Route("DELETE", "/v1/principals/{id}", revoke_principal, statuses=(204,)),
    Route("PUT", "/v1/policies/{type}", set_policy, Policy, body=NewPolicy),
    Route("GET", "/v1/policies", list_policies, Page[Policy], inputs.PageQuery),
    Route(
        "POST",
        "/v1/stream-tokens",
        create_stream_token,
        StreamToken,
        body=NewStreamToken,
        body_optional=True,
        statuses=(201,),
    ),
    Route("GET", "/v1/replication", list_replicas, ReplicaPage, inputs.ReplicationQuery),
    Route("POST", "/v1/replication", accept_replicas, Accepted, body=Offered),
    Route("POST", "/v1/verify", verify, Verification, body=SavedHead, body_optional=True),
    Route("POST", "/v1/rebuild", rebuild, Rebuild),
    Route("POST", "/mcp", mcp, dict[str, Any], body=dict[str, Any], json_rpc=True),
    Route("GET", "/metrics", get_metrics, str, media_type=EXPOSITION),
    Route("GET", "/healthz", get_health, Health, public=True),
    Route("GET", "/openapi.json", get_openapi, dict[str, Any], public=True),
)


@cache
def _document() -> dict[str, Any]:
    return openapi.document(ROUTES)
