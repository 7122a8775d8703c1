"""The tools. Each is a class: its fields are the arguments, and its docstring is what the model reads."""

import inspect
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal

from mcp_types import Tool, ToolAnnotations
from pydantic import Field
from pydantic.json_schema import GenerateJsonSchema

from substrate import hints
from substrate.errors import Invalid
from substrate.mcp import replies
from substrate.mcp.replies import Json
from substrate.model.events import EventPage
from substrate.model.inputs import Input
from substrate.model.writes import Expect
from substrate.store import Store

PAGE = 20
GROUPS = 200
_CHANGES = ("fields", "unset", "merge", "increment", "append")

Entity = Annotated[str, Field(description="type/id, such as task/42.")]
After = Annotated[str | None, Field(description="The `next` of the page before.")]
Limit = Annotated[int, Field(ge=1, le=50)]
Offset = Annotated[int, Field(ge=0, description="The `next_offset` of a reply that held only a `part`.")]
Key = Annotated[str | None, Field(description="Unique to this write. Repeating the call with it writes nothing more.")]
IfVersion = Annotated[int | None, Field(ge=0, description="Only if this is still the version. 0: must not exist.")]


@dataclass(frozen=True)
class Caller:
    """The store as one client may use it. A block in `interruptible` is left early if the server stops."""

    store: Store
    interruptible: Callable[[], AbstractAsyncContextManager[None]] = nullcontext


class Call(Input):
    effect: ClassVar[Literal["reads", "adds", "changes"]] = "reads"

    async def run(self, caller: Caller) -> Json:
        raise NotImplementedError


class GetEntity(Call):
    """Read an entity's fields and version, now or as they were at `version`."""

    entity: Entity
    version: int | None = Field(None, ge=1)
    offset: Offset = 0

    async def run(self, caller: Caller) -> Json:
        return replies.snapshot(await caller.store.get(self.entity, version=self.version), offset=self.offset)


class ListEntities(Call):
    """List entities, of one type or of all. Read one that shows only a `part` with get_entity.
    To learn how many there are, use count_entities."""

    type: str | None = None
    where: dict[str, Any] | None = Field(
        None,
        description="Fields, dotted paths or $updated, to values or operators ($ne $gt $gte $lt $lte $in $nin "
        '$contains $exists): {"size": {"$gt": 3}, "$or": [{"a.b": 1}, {"c": 2}]}.',
    )
    order: str | None = Field(None, description="A field, a path or $updated, with - before it to descend.")
    prefix: str | None = Field(None, description="How the ids of `type` must begin.")
    after: After = None
    limit: Limit = PAGE

    async def run(self, caller: Caller) -> Json:
        found = await caller.store.list(**dict(self))
        reply = replies.page(found, replies.snapshot)
        if found.items or self.after:
            return reply
        return _noted(reply, await hints.about_nothing(caller.store, self.type, self.where, self.prefix))


class CountEntities(Call):
    """Count the entities of a type in one call, in all or for each group, with sums of fields."""

    type: str
    where: dict[str, Any] | None = Field(None, description="As in list_entities.")
    prefix: str | None = None
    group_by: list[str] = Field(default_factory=list, description="Fields or paths.")
    sum: list[str] = Field(default_factory=list)
    after: After = None

    async def run(self, caller: Caller) -> Json:
        found = await caller.store.count(**dict(self), limit=GROUPS)
        reply = replies.page(found, replies.count)
        if self.after:
            return reply
        return _noted(reply, await hints.about_counts(caller.store, self.type, self.where, self.prefix, found.items))


class DescribeTypes(Call):
    """List the types with their counts. With `type`: its fields, their JSON kinds and its schema."""

    type: str | None = None
    after: After = None
    offset: Offset = 0

    async def run(self, caller: Caller) -> Json:
        found = await caller.store.describe(self.type, after=self.after)
        return replies.page(found, lambda each, room: replies.type_summary(each, room, self.offset))


class Search(Call):
    """Find entities by words in their fields. The query is plain text; case and accents are ignored.
    `behind` means that recent changes are not indexed yet."""

    query: str
    type: str | None = None
    after: After = None
    limit: Limit = PAGE

    async def run(self, caller: Caller) -> Json:
        found = await caller.store.search(self.query, type=self.type, after=self.after, limit=self.limit)
        behind = {"behind": True, "note": "Recent changes are still being indexed. Search again for any missing."}
        return replies.page(found, replies.snapshot) | (behind if found.behind else {})


class GetHistory(Call):
    """Read an entity's observations, or a thread's messages, oldest first. The store vouches for `writer`;
    a body is only what that writer said. To read a long one in parts, use limit 1 and `offset`."""

    entity: Entity
    after: int = Field(0, ge=0, description="Start after this version.")
    limit: Limit = PAGE
    offset: Offset = 0

    async def run(self, caller: Caller) -> Json:
        if self.offset and self.limit != 1:
            raise Invalid("offset reads on within one observation. Give limit 1, and the version before it as after.")
        found = await caller.store.history(self.entity, after=self.after, limit=self.limit)
        return replies.page(found, lambda each, room: replies.observation(each, room, self.offset))


class GetLinks(Call):
    """List the links from and to an entity. `target_state` says whether `to` is live."""

    entity: Entity
    after: After = None

    async def run(self, caller: Caller) -> Json:
        return (await caller.store.links(self.entity, after=self.after, limit=PAGE)).model_dump()


class WaitForChanges(Call):
    """Wait for changes after a cursor, to one entity, some types or anything. Returns at once if there are some,
    and with none when time is up. Pass `next` as `after` to miss nothing. Read bodies and messages with get_history."""

    after: int | None = Field(None, ge=0, description="A `next`, or a write's `position`. 0: the start. Default: now.")
    entity: str | None = None
    types: list[str] | None = None
    seconds: float = Field(25, ge=0, le=50)  # clients commonly give up after a minute

    async def run(self, caller: Caller) -> Json:
        store = caller.store
        after = (await store.info()).position if self.after is None else self.after
        found = EventPage(items=[], next=after)
        async with caller.interruptible():
            found = await store.events(after=after, types=self.types, entity=self.entity, limit=PAGE, wait=self.seconds)
        room = replies.share(len(found.items))
        return {"items": [replies.event(each, room) for each in found.items], "next": found.next}


class Observe(Call):
    """Change fields of an entity, creating it if need be. Other fields stay, and history keeps old values.
    `fields` replaces whole values. For a map, number or list that others also change, use merge, increment or append,
    which lose nothing. To claim work, use if_where. Fields listed as `shadowed` are pinned and did not change."""

    effect = "changes"

    entity: Entity
    fields: dict[str, Any] = Field(default_factory=dict)
    unset: list[str] = Field(default_factory=list)
    merge: dict[str, Any] | None = Field(
        None, description='Changes only these keys: {"checks": {"qa": "ok"}}. null removes.'
    )
    increment: dict[str, Any] | None = Field(None, description='{"tries": 1}')
    append: dict[str, Any] | None = Field(None, description='{"notes": ["seen"]}')
    note: str | None = Field(None, description="Kept in the history only.")
    kind: str | None = Field(None, description="Your own label for this write.")
    if_version: IfVersion = None
    if_fields: dict[str, Any] | None = Field(None, description="Only if these values hold. null: the field is absent.")
    if_where: dict[str, Any] | None = Field(None, description="Only if the entity matches, as in list_entities.")
    idempotency_key: Key = None

    async def run(self, caller: Caller) -> Json:
        changes = {name: given for name in _CHANGES if (given := getattr(self, name))}
        if not (changes or self.note):
            raise Invalid(f"There is nothing to write. Give {', '.join(_CHANGES)} or note.")
        updated = [*(self.merge or ()), *(self.increment or ()), *(self.append or ())]
        await hints.refuse_paths(caller.store, self.entity, updated)
        reply = await _write(
            caller,
            **self.model_dump(include={"entity", "kind", "idempotency_key"}),
            **changes,
            body=self.note and {"text": self.note},
            expect=_expect(self.if_version, self.if_fields, self.if_where),
        )
        return _noted(reply, hints.about_fields(self.fields | (self.merge or {})))


class Link(Call):
    """Link one entity to another by a named relation, or with `remove` take that link away."""

    effect = "changes"

    entity: Entity
    relation: str = Field(description="Such as fixes or part_of.")
    to: Entity
    remove: bool = False
    idempotency_key: Key = None

    async def run(self, caller: Caller) -> Json:
        op, link = "unlink" if self.remove else "link", {"relation": self.relation, "to": self.to}
        return await _write(caller, entity=self.entity, op=op, link=link, idempotency_key=self.idempotency_key)


class DeleteEntity(Call):
    """Hide an entity, or with `undo` show it again. Its history stays."""

    effect = "changes"

    entity: Entity
    undo: bool = False
    if_version: IfVersion = None
    idempotency_key: Key = None

    async def run(self, caller: Caller) -> Json:
        op, expect = "restore" if self.undo else "delete", _expect(self.if_version)
        return await _write(caller, entity=self.entity, op=op, expect=expect, idempotency_key=self.idempotency_key)


class PostMessage(Call):
    """Post to a thread, which signals its participants. Await an answer with wait_for_changes on the thread."""

    effect = "adds"

    thread: str = Field(description="thread/<id>")
    text: str = Field(min_length=1)
    reply_to: str | None = Field(None, description="The `id` of the message that this answers.")
    participants: list[str] | None = Field(None, description="Only to start a thread: principal ids, yours included.")
    idempotency_key: Key = None

    async def run(self, caller: Caller) -> Json:
        if not self.thread.lower().startswith("thread/"):
            raise Invalid(f"{self.thread!r:.80} is not a thread. Write it as thread/<id>.")
        start: Json = {}
        if self.participants is None:
            await caller.store.get(self.thread)  # or a mistyped name would start a thread that nobody reads
        else:
            start = {"fields": {"participants": self.participants}, "expect": _expect(0)}
        message = {"kind": "message", "body": {"text": self.text}, "caused_by": self.reply_to}
        return await _write(caller, entity=self.thread, idempotency_key=self.idempotency_key, **message, **start)


TOOLS: dict[str, type[Call]] = {
    "get_entity": GetEntity,
    "list_entities": ListEntities,
    "count_entities": CountEntities,
    "describe_types": DescribeTypes,
    "search": Search,
    "get_history": GetHistory,
    "get_links": GetLinks,
    "wait_for_changes": WaitForChanges,
    "observe": Observe,
    "link": Link,
    "delete_entity": DeleteEntity,
    "post_message": PostMessage,
}


def define(name: str, tool: type[Call]) -> Tool:
    schema = tool.model_json_schema(schema_generator=_Brief)
    del schema["title"], schema["description"]
    marks = ToolAnnotations(
        read_only_hint=tool.effect == "reads",
        destructive_hint=tool.effect == "changes",
        idempotent_hint=tool.effect == "reads",  # a write without a key adds an observation each time
        open_world_hint=False,
    )
    description = " ".join(str(inspect.getdoc(tool)).split())
    return Tool(name=name, description=description, input_schema=schema, annotations=marks)


class _Brief(GenerateJsonSchema):
    """No titles and no nulls: they cost tokens in every request, and some clients cannot read `anyOf`."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def nullable_schema(self, schema: Any) -> dict[str, Any]:
        return self.generate_inner(schema["schema"])

    def default_schema(self, schema: Any) -> dict[str, Any]:
        return super().default_schema(schema) if schema.get("default") else self.generate_inner(schema["schema"])


def _expect(version: int | None, fields: Json | None = None, where: Json | None = None) -> Expect | None:
    if version is None and not fields and not where:
        return None
    return Expect.of({"version": version, "fields": fields or {}, "where": where or None})


def _noted(reply: Json, note: str | None) -> Json:
    return {**reply, "note": note} if note else reply


async def _write(caller: Caller, **write: Any) -> Json:
    return replies.receipt(await caller.store.write(write))
