"""A write as a caller states it, and every check on it that needs no stored state."""

from collections.abc import Mapping, Sequence
from operator import not_
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema, model_validator

from substrate.errors import Invalid, SubstrateError, TooLarge
from substrate.model import jsontext, names, times
from substrate.model.inputs import Input
from substrate.model.limits import MAX_POSITION, StoreLimits
from substrate.model.where import Where

Op = Literal["observe", "correct", "unpin", "delete", "restore", "fork", "link", "unlink", "erase"]
EntityName = Annotated[str, AfterValidator(names.entity_name)]
# `_check_updates` checks these two, since it can name the remedy.
Amount = Annotated[Any, WithJsonSchema({"type": "number"})]
Items = Annotated[Any, WithJsonSchema({"type": "array", "items": {}})]

UPDATES = ("merge", "increment", "append")


def _added(description: str) -> Any:
    """A member that the first release lacks. It is left out unless used, so other writes encode as they did then."""
    return Field(default=None, exclude_if=not_, description=description)


class Expect(Input):
    """What must hold, inside the transaction, for the write to happen."""

    version: int | None = Field(default=None, ge=0, le=MAX_POSITION, description="0: the entity must not exist.")
    fields: dict[str, Any] = Field(default_factory=dict, description="null matches an absent field.")
    where: dict[str, Any] | None = _added("Conditions on the entity, as in a list's `where`.")


class ForkSource(Input):
    """The snapshot that a fork starts from: by version, by observation, or else the latest."""

    entity: EntityName
    version: int | None = Field(default=None, ge=1, le=MAX_POSITION)
    observation: str | None = None


class LinkTo(Input):
    """A named relation from the write's entity to another."""

    relation: Annotated[str, AfterValidator(lambda name: names.label(name, "A relation"))]
    to: EntityName


class Write(Input):
    """One fact about one entity."""

    entity: EntityName = Field(examples=["task/42"])
    op: Op = "observe"
    kind: str | None = Field(default=None, description="The writer's own label.")
    fields: dict[str, Any] = Field(default_factory=dict, description="Merged into the snapshot, key by key.")
    unset: list[str] = Field(default_factory=list, strict=False)
    merge: dict[str, Any] | None = _added("An RFC 7396 patch of the fields: objects merge, and null removes.")
    increment: dict[str, Amount] | None = _added("A number to add to each of these fields. An absent one counts as 0.")
    append: dict[str, Items] | None = _added("Items to add to each of these lists. An absent one counts as empty.")
    body: Any = Field(default=None, description="Kept in the history only.")
    expect: Expect | None = None
    idempotency_key: str | None = None
    observed_at: Annotated[times.Time, BeforeValidator(lambda given: times.moment(given, "observed_at"))] | None = None
    caused_by: str | None = Field(default=None, description="The id of an observation.")
    source: ForkSource | None = Field(default=None, alias="from")
    link: LinkTo | None = None
    cascade: bool = Field(default=False, description="With `erase`: erase the entity's forks too.")
    scrub: bool = Field(
        default=True, exclude_if=bool, description="With `erase`. False leaves the unreadable bytes for a later scrub."
    )
    stated_name: str | None = Field(default=None, description="Who the writer says it acts for. Nothing checks it.")

    @property
    def updates(self) -> dict[str, dict[str, Any]]:
        """Those of `merge`, `increment` and `append` that are used."""
        if not (self.merge or self.increment or self.append):
            return {}
        return {update: operands for update in UPDATES if (operands := getattr(self, update))}

    @property
    def updated(self) -> list[str]:
        """The fields that `updates` names."""
        return [*(self.merge or ()), *(self.increment or ()), *(self.append or ())]

    @property
    def reads_fields(self) -> bool:
        """Whether it has an update or `expect.where`, whose outcome tells what the entity holds."""
        return bool(self.merge or self.increment or self.append or (self.expect and self.expect.where))

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.kind is not None:
            names.label(self.kind, "kind")
        if self.idempotency_key is not None:
            names.label(self.idempotency_key, "idempotency_key")
        if self.caused_by is not None:
            names.label(self.caused_by, "caused_by")
        if self.stated_name is not None:
            names.label(self.stated_name, "stated_name")
        if self.unset and (both := self.fields.keys() & self.unset):
            raise Invalid(f"The field {min(both)!r:.80} is in both fields and unset. Keep one of them.")
        if self.op != "observe" or self.source or self.link or self.cascade or not self.scrub:
            self._check_op()
        if self.merge or self.increment or self.append:
            self._check_updates()
        return self

    def _check_updates(self) -> None:
        named_in = dict.fromkeys(self.fields, "fields") | dict.fromkeys(self.unset, "unset")
        for update, operands in self.updates.items():
            if self.op != "observe":
                raise Invalid(f"Only an observe can {update}. Send that in a write of its own.")
            for name, operand in operands.items():
                if (first := named_in.setdefault(name, update)) != update:
                    raise Invalid(
                        f"The field {name!r:.80} is in both {first} and {update}. "
                        "Keep one of them, or send two writes in one array."
                    )
                if update == "increment" and (isinstance(operand, bool) or not isinstance(operand, int | float)):
                    raise Invalid(f"increment takes a number for {name!r:.80}. Give one, such as 1 or -0.5.")
                if update == "append" and not isinstance(operand, list | tuple):
                    raise Invalid(f"append takes a list of items for {name!r:.80}. Write a single one as [item].")

    def _check_op(self) -> None:
        if (self.op == "fork") != (self.source is not None):
            raise Invalid('The op "fork" and the key "from" go together. Give both, or neither.')
        if (self.op in ("link", "unlink")) != (self.link is not None):
            raise Invalid('The ops "link" and "unlink" and the key "link" go together. Give both, or neither.')
        if self.cascade and self.op != "erase":
            raise Invalid("Only an erase can cascade. Leave the key out.")
        if not self.scrub and self.op != "erase":
            raise Invalid("Only an erase can put off its scrub. Leave the key out.")
        if self.source and self.source.version and self.source.observation:
            raise Invalid("A fork starts from a version or from an observation. Give one of them.")
        if self.source and names.type_of(self.source.entity) != names.type_of(self.entity):
            raise Invalid(f"A fork keeps its source's type. Name it {names.type_of(self.source.entity)}/<id>.")
        if self.op == "correct" and not (self.fields or self.unset):
            raise Invalid("A correction pins the fields that it names. Give fields or unset.")
        if self.op == "unpin" and (self.fields or not self.unset):
            raise Invalid("An unpin takes no fields. Name the pinned fields in unset.")
        if self.op in ("delete", "restore", "link", "unlink", "erase") and (self.fields or self.unset):
            raise Invalid(f"The op {self.op} changes no fields. Send them in a write of their own.")


WriteLike = Write | Mapping[str, Any]


def check_writes(given: Sequence[WriteLike], limits: StoreLimits) -> list[Write]:
    """Validate an array of writes. A refusal says which write it is about."""
    if not isinstance(given, list | tuple) or not given:
        raise Invalid("Give a list of at least one write.")
    if len(given) > limits.array_writes:
        raise TooLarge(f"The array has {len(given):,} writes; the limit is {limits.array_writes:,}. Split it.")
    writes = []
    for index, item in enumerate(given):
        try:
            writes.append(_check_write(item, limits))
        except SubstrateError as error:
            raise locate(error, index, len(given)) from None
    return writes


def check_guest_writes(given: Sequence[WriteLike], limits: StoreLimits) -> list[tuple[Write, bool]]:
    """Each write, and whether it named a bare type. Such a write's id stands in for the one that the store assigns."""
    if not isinstance(given, list | tuple):
        raise Invalid("Give a list of at least one write.")
    bare = [
        isinstance(item, dict) and isinstance(item.get("entity"), str) and "/" not in item["entity"] for item in given
    ]
    named = [
        {**item, "entity": f"{item['entity']}/new"} if is_bare else item
        for item, is_bare in zip(given, bare, strict=True)
    ]
    return list(zip(check_writes(named, limits), bare, strict=True))


def locate(error: SubstrateError, index: int, count: int) -> SubstrateError:
    """The same error, naming its place in an array."""
    if count == 1:
        return error
    return type(error)(f"Write {index + 1} of {count}: {error}", **{**error.details, "index": index})


def _check_write(given: WriteLike, limits: StoreLimits) -> Write:
    write = Write.of(given)
    jsontext.check(write.fields, "fields", limits.depth)
    if write.body is not None:
        jsontext.check(write.body, "body", limits.depth)
    if write.unset:
        jsontext.check(write.unset, "unset", limits.depth)
    if write.expect:
        jsontext.check(write.expect.fields, "expect.fields", limits.depth)
        if write.expect.where:
            Where.of(write.expect.where)
    for update, operands in write.updates.items():
        # A result is no deeper than its operand or the value that was there, so it needs no check of its own.
        jsontext.check(operands, update, limits.depth)
    return write
