"""JSON objects with typed members. Unlike a dataclass, one keeps the difference between absent and null."""

from typing import Any, dataclass_transform


@dataclass_transform(kw_only_default=True)
class Members:
    """A subclass is declared like a dataclass, and the type checker treats it as one.

    An instance holds only the members that it was given, in that order, so `vars` of it is exactly what is stored.
    Reading a member that it lacks gives the class's default. Nothing is validated, which keeps a replay quick.
    """

    def __init__(self, /, **members: Any) -> None:
        self.__dict__ = members

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({vars(self)})"
