"""A clerk that can read the sales figures and write two files. It cannot say whether it has succeeded."""

from pathlib import Path
from typing import Literal

from harness import Agent, tool

WORK = Path(__file__).with_name("work")


@tool(effect="read")
def read_sales() -> str:
    """The sales, as CSV."""
    return (WORK / "sales.csv").read_text(encoding="utf-8")


@tool(effect="idempotent")
def write_file(name: Literal["total.txt", "report.md"], text: str) -> str:
    """Replace a file's text."""
    (WORK / name).write_text(text, encoding="utf-8")
    return f"Wrote {name}."


clerk = Agent(name="clerk", model="claude-sonnet-5-6", prompt="Do the work with tools.", tools=[read_sales, write_file])
