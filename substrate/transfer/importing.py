"""Writing checked rows. Only what differs from the store is written, so an import can be run again at any point."""

import asyncio
from collections.abc import Iterable
from typing import Any

from substrate.errors import Conflict, EntityDeleted, Forbidden, Gone, Invalid, NotFound, TooLarge
from substrate.model import jsontext
from substrate.store import Store
from substrate.transfer.report import Progress, Report
from substrate.transfer.rows import Options, Row
from substrate.transfer.staging import Staged

_READS_AT_ONCE = 8
_ABOUT_THE_ROW = (Conflict, Forbidden, Invalid, NotFound, TooLarge)  # anything else stops the import


async def load(store: Store, staged: Staged, options: Options, report: Report, progress: Progress) -> None:
    importer = _Importer(store, options, report, (await store.info()).origin)
    for batch in staged.batches():
        await importer.write(await importer.needed(batch))
        progress("Writing", report.written + report.unchanged + report.refused.count, report.rows)


class _Importer:
    def __init__(self, store: Store, options: Options, report: Report, origin: str) -> None:
        self._store, self._options, self._report = store, options, report
        self._own_history = f"import:{origin}-"

    async def needed(self, batch: list[Row]) -> list[Row]:
        """The rows that have something to write, each cut down to that."""
        needed = []
        for start in range(0, len(batch), _READS_AT_ONCE):
            some = batch[start : start + _READS_AT_ONCE]
            writes = await asyncio.gather(*map(self._difference, some), return_exceptions=True)
            for row, write in zip(some, writes, strict=True):
                if isinstance(write, _ABOUT_THE_ROW):
                    self._report.refused.add(row.line, write)
                elif isinstance(write, BaseException):
                    raise write
                elif write is None:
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

    async def _difference(self, row: Row) -> dict[str, Any] | None:
        if key := row.write.get("idempotency_key"):
            return None if key.startswith(self._own_history) else row.write
        entity = row.write["entity"]
        try:
            snapshot = await self._store.get(entity)
        except Gone as error:
            raise EntityDeleted(f"{error} This row was not written.") from None
        except NotFound:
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
