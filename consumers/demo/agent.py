"""The demo's agent. Each effect adds a line to a file in the current folder, so one that happened twice would show."""

from harness import Agent, tool

LEDGER, OUTBOX = "ledger.txt", "outbox.txt"


@tool(effect="read")
def hours_worked(month: str) -> int:
    """The hours worked for the customer in a month. This is sample data."""
    return {"November": 9, "December": 12}[month]


@tool
def book_hours(hours: int) -> str:
    """Enter hours in the ledger."""
    return _append(LEDGER, f"Booked {hours} hours.")


@tool(approval=True)
def send_invoice(dollars: int) -> str:
    """Put an invoice in the outbox."""
    return _append(OUTBOX, f"Invoiced ${dollars}.")


def _append(name: str, line: str) -> str:
    with open(name, "a", encoding="utf-8") as file:
        print(line, file=file)
    return line


billing = Agent(
    name="billing",
    model="claude-sonnet-5-6",
    prompt="Look up the hours, book them, and invoice them at $100 an hour. (In this demo a script answers.)",
    tools=[hours_worked, book_hours, send_invoice],
)
