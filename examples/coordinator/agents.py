"""A coordinator that hands one question about each city to a child run, and parks until all have finished."""

from harness import Agent, Limits, ToolContext, ToolError, Wait, tool

MOST_CITIES = 5


# Idempotent, since a repeated call with the same names finds the same children.
@tool(effect="idempotent")
async def survey(ctx: ToolContext, cities: list[str]) -> Wait:
    """Have a scout report on each city, five at most. Returns every scout's status and report."""
    if not 0 < len(cities) <= MOST_CITIES:
        raise ToolError(f"Give 1 to {MOST_CITIES} cities.")
    children = [await ctx.start_child("scout", f"Report on {city}.", name=str(n)) for n, city in enumerate(cities, 1)]
    return Wait("Collect the scouts' reports.", runs=children, seconds=3600)


coordinator = Agent(
    name="coordinator",
    model="claude-sonnet-5-6",
    prompt="Survey the cities that you are given, then compare the reports. Say which scouts did not finish.",
    tools=[survey],
    limits=Limits(turns=4, output_tokens=1000),
)

scout = Agent(
    name="scout",
    model="claude-sonnet-5-6",
    prompt="Say in one sentence how well the city suits a conference.",
    limits=Limits(turns=2, output_tokens=300),
)
