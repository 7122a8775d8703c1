"""Two agents that settle a price in the thread that their run's context names."""

from harness import Agent, Limits
from harness.toolkit import thread_tools

buyer = Agent(
    name="buyer",
    model="claude-sonnet-5-6",
    prompt="Ask the seller for a quote, wait for the answer, and report it.",
    tools=thread_tools(context="thread", seconds=600),
    limits=Limits(turns=6, output_tokens=500),
)

seller = Agent(
    name="seller",
    model="claude-sonnet-5-6",
    prompt="Wait for a question, and reply to it once. A chair costs 30 euros.",
    tools=thread_tools(context="thread", seconds=600),
    limits=Limits(turns=6, output_tokens=500),
)
