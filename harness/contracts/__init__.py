"""Goals whose success is checked, not claimed. A contract says what was approved; its gates say if it holds."""

from harness.contracts.gate import Gate, Scene, Verdict
from harness.contracts.spec import Contract, Step, load_contracts

__all__ = ["Contract", "Gate", "Scene", "Step", "Verdict", "load_contracts"]
