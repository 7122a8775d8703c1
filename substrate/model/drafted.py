"""Writes that were checked and encoded ahead of the store, so that a server can have another process do it."""

from collections.abc import Sequence

from substrate.model.admission import Draft
from substrate.model.writes import Write


class Drafted(list[Write]):
    """Stands for its writes wherever a store takes some. Each body is in its draft alone, as bytes."""

    def __init__(self, drafts: Sequence[Draft], *, array: bool) -> None:
        self.drafts = [draft._replace(write=draft.write.model_copy(update={"body": None})) for draft in drafts]
        self.array = array  # whether the request was an array, as its reply must then be
        super().__init__(draft.write for draft in self.drafts)
