"""What an import did and did not do. Every finding is counted, and the first of each kind are kept with their lines."""

from collections.abc import Callable
from dataclasses import dataclass, field

MAX_SHOWN = 50

Progress = Callable[[str, int, int | None], None]  # the stage, how much is done, and of how much


@dataclass
class Findings:
    count: int = 0
    first: list[str] = field(default_factory=list)

    def add(self, line: int, message: object) -> None:
        self.count += 1
        if len(self.first) < MAX_SHOWN:
            self.first.append(f"Line {line}: {message}")


@dataclass
class Report:
    """`rows` is `written` + `unchanged` + `refused.count`."""

    rows: int = 0
    written: int = 0
    unchanged: int = 0
    refused: Findings = field(default_factory=Findings)
    shadowed: Findings = field(default_factory=Findings)
    notes: Findings = field(default_factory=Findings)
