"""Runs one agent durably: each turn and tool result is recorded once, and a run continues wherever it was cut."""

from harness.agents.agent import Agent, Limits
from harness.agents.tools import Tool, ToolContext, tool
from harness.contracts import Contract, Gate, Scene, Step, Verdict, load_contracts
from harness.errors import AgentMismatch, LeaseLost, NoCredentials, ToolError
from harness.providers.model import Model, ModelFailure
from harness.providers.prices import Price
from harness.record.checkpoints import Checkpoint, Wait
from harness.runlog.run import Run
from harness.runs import Runs

__all__ = [
    "Agent",
    "AgentMismatch",
    "Checkpoint",
    "Contract",
    "Gate",
    "LeaseLost",
    "Limits",
    "Model",
    "ModelFailure",
    "NoCredentials",
    "Price",
    "Run",
    "Runs",
    "Scene",
    "Step",
    "Tool",
    "ToolContext",
    "ToolError",
    "Verdict",
    "Wait",
    "load_contracts",
    "tool",
]
