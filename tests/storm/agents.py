"""The storm's agent. Its one effect is a line in a ledger, and each model call costs exactly what it reserves."""

import asyncio
from pathlib import Path

from harness import Agent, Limits, Price, ToolContext, tool
from tests.storm.ledger import Ledger

OUTPUT_TOKENS = 1000
CALL_MICRODOLLARS = 10_000


@tool(effect="at_most_once")
async def pay(ctx: ToolContext) -> str:
    """Pay the invoice."""
    Ledger(".", "effect").note("effect", run=ctx.run_id)
    while Path(f"hold-{ctx.run_id}").exists():  # so that a fault can land between the effect and its record
        await asyncio.sleep(0.02)
    await asyncio.sleep(0.1)
    return "paid"


clerk = Agent(
    name="clerk",
    model="scripted",
    tools=[pay],
    price=Price(input=0, output=CALL_MICRODOLLARS / OUTPUT_TOKENS),
    limits=Limits(output_tokens=OUTPUT_TOKENS),
)
