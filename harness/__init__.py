"""Runs one agent durably: each turn and tool result is recorded once, and a run continues wherever it was cut."""

from harness.agent import Agent, Limits
from harness.errors import AgentMismatch, LeaseLost, NoCredentials
from harness.model import Model, ModelFailure
from harness.runs import Runs
from harness.status import Run
from harness.tools import Tool, ToolContext, tool

__all__ = [
    "Agent",
    "AgentMismatch",
    "LeaseLost",
    "Limits",
    "Model",
    "ModelFailure",
    "NoCredentials",
    "Run",
    "Runs",
    "Tool",
    "ToolContext",
    "tool",
]
