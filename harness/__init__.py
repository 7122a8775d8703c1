"""Runs one agent durably: each turn and tool result is recorded once, and a run continues wherever it was cut."""

from harness.agent import Agent, Limits
from harness.checkpoints import Checkpoint, Wait
from harness.contracts import Contract, Gate, Scene, Step, Verdict, load_contracts
from harness.errors import AgentMismatch, LeaseLost, NoCredentials, ToolError
from harness.model import Model, ModelFailure
from harness.prices import Price
from harness.runs import Runs
from harness.status import Run
from harness.tools import Tool, ToolContext, tool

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
