"""Writing checked rows. Only what differs from the store is written, so an import can be run again at any point."""

import asyncio
from collections.abc import Iterable
from typing import Any

from substrate.errors import (
    Conflict,
    EntityDeleted,
    Forbidden,
    Gone,
    Invalid,
    NotFound,
    SubstrateError,
    TooLarge,
    Unavailable,
)
from substrate.model import jsontext
from substrate.model.records import Snapshot
from substrate.store import Store
from substrate.transfer.report import Progress, Report
from substrate.transfer.rows import Options, Row
from substrate.transfer.staging import Staged

_READS_AT_ONCE = 8
_ABOUT_THE_ROW = (Conflict, Forbidden, Invalid, NotFound, TooLarge)  # anything else stops the import

_Stored = Snapshot | SubstrateError | None  # None if the entity does not exist


async def load(store: Store, staged: Staged, options: Options, report: Report, progress: Progress) -> None:
    importer = _Importer(store, options, report, (await store.info()).origin)
    for batch in staged.batches():
        await importer.write(await importer.needed(batch))
        progress("Writing", report.written + report.unchanged + report.refused.count, report.rows)


class _Importer:
    def __init__(self, store: Store, options: Options, report: Report, origin: str) -> None:
        self._store, self._options, self._report = store, options, report
        self._own_history = f"import:{origin}-"
        self._reads_many = True

    async def needed(self, batch: list[Row]) -> list[Row]:
        """The rows that have something to write, each cut down to that."""
        stored = await self._read([row.write["entity"] for row in batch if "idempotency_key" not in row.write])
        needed = []
        for row in batch:
            if key := row.write.get("idempotency_key"):
                write = None if key.startswith(self._own_history) else row.write
            elif isinstance(found := stored[row.write["entity"]], SubstrateError):
                self._report.refused.add(row.line, found)
                continue
            else:
                write = self._difference(row, found)
            if write is None:
                self._report.unchanged += 1
            else:
                needed.append(row._replace(write=write))
        return needed

    async def write(self, rows: list[Row]) -> None:
        if self._options.dry_run or not rows:
            self._report.written += len(rows)
            return
        try:
            receipts = await self._store.write_all([row.write for row in rows])
        except _ABOUT_THE_ROW as error:
            if len(rows) == 1:
                self._report.refused.add(rows[0].line, str(error).replace("Nothing was", "This row was not"))
            else:  # an array is refused whole, so halve it until the refused rows stand alone
                await self.write(rows[: len(rows) // 2])
                await self.write(rows[len(rows) // 2 :])
            return
        for row, receipt in zip(rows, receipts, strict=True):
            self._report.unchanged += receipt.replayed
            self._report.written += not receipt.replayed
            self._shadowed(row, receipt.shadowed)

    async def _read(self, entities: list[str]) -> dict[str, _Stored]:
        stored: dict[str, _Stored] = {}
        while entities and self._reads_many:
            try:
                found = await self._store.get_many(entities)
            except Unavailable:
                raise
            except SubstrateError:  # An earlier release lacks the route. Any other refusal recurs below, for each row.
                self._reads_many = False
                break
            stored |= dict.fromkeys(found.missing) | {snapshot.entity: snapshot for snapshot in found.items}
            entities = [entity for entity in entities if entity not in stored]
            if not found.items:  # Otherwise the page may have been full.
                break
        for start in range(0, len(entities), _READS_AT_ONCE):
            some = entities[start : start + _READS_AT_ONCE]
            outcomes = await asyncio.gather(*map(self._read_one, some), return_exceptions=True)
            for entity, outcome in zip(some, outcomes, strict=True):
                if isinstance(outcome, BaseException) and not isinstance(outcome, _ABOUT_THE_ROW):
                    raise outcome
                stored[entity] = outcome
        return stored

    async def _read_one(self, entity: str) -> Snapshot | None:
        try:
            return await self._store.get(entity)
        except Gone as error:
            raise EntityDeleted(f"{error} This row was not written.") from None
        except NotFound:
            return None

    def _difference(self, row: Row, snapshot: Snapshot | None) -> dict[str, Any] | None:
        entity = row.write["entity"]
        if snapshot is None:
            if row.pinned:
                self._report.notes.add(row.line, f"{entity} had pins. Only an export with --history carries them.")
            return {**row.write, "kind": "import"}
        now, given = snapshot.fields, row.write.get("fields", {})
        differing = [name for name in given if name not in now or not jsontext.same(now[name], given[name])]
        unset = [name for name in row.write.get("unset", ()) if name in now]
        blank = [name for name in row.blank if name in now]
        if self._options.unset_blank:
            unset += blank
        elif blank:
            self._report.notes.add(
                row.line, f"{entity} keeps its {', '.join(blank)}, blank here. --unset-blank removes such fields."
            )
        self._shadowed(row, (name for name in differing + unset if name in snapshot.pinned))
        fields = {name: given[name] for name in differing if name not in snapshot.pinned}
        unset = [name for name in unset if name not in snapshot.pinned]
        return {"entity": entity, "kind": "import", "fields": fields, "unset": unset} if fields or unset else None

    def _shadowed(self, row: Row, names: Iterable[str]) -> None:
        if listed := ", ".join(names):
            self._report.shadowed.add(row.line, f"Pinned in {row.write['entity']}, so not changed: {listed}.")
