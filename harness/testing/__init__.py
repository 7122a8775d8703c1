"""A scripted model, for testing agents without a key: in process, or as a strict Messages server on loopback."""

from harness.testing.model import ScriptedModel
from harness.testing.script import call, fail, reply, say, think

__all__ = ["ScriptedModel", "call", "fail", "reply", "say", "think"]
