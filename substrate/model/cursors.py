"""A cursor as it travels between a server and its clients."""

from substrate.model.records import Record


class SavedPosition(Record):
    """The position saved under a name."""

    name: str
    position: int
