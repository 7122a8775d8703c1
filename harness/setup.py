"""What a run fixes at its start. It is stored once and never read from code again, so a deploy changes no request."""

import dataclasses
import secrets
from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict

from harness.agent import Agent
from harness.model import Json
from harness.tools import Effect


class Setup(BaseModel):
    """The body of a run's first observation."""

    model_config = ConfigDict(frozen=True)

    agent: str
    request: str
    context: Json
    parameters: Json  # every key of a Messages request but `messages`
    effects: dict[str, Effect]
    limits: Json
    nonce: str  # keeps idempotency keys apart when two stores have a run of one name

    @classmethod
    def of(cls, agent: Agent, request: str, context: Mapping[str, Any]) -> Self:
        parameters: Json = {"model": agent.model, "max_tokens": agent.limits.output_tokens}
        if (prompt := agent.read_prompt()).strip():
            parameters["system"] = prompt
        if agent.tools:
            parameters["tools"] = [
                {"name": tool.name, "description": tool.description, "input_schema": tool.input_schema}
                for tool in agent.tools
            ]
        return cls(
            agent=agent.name,
            request=request,
            context=dict(context),
            parameters=parameters,
            effects={tool.name: tool.effect for tool in agent.tools},
            limits=dataclasses.asdict(agent.limits),
            nonce=secrets.token_hex(8),
        )

    def same_job(self, other: Self) -> bool:
        return (self.agent, self.request, self.context) == (other.agent, other.request, other.context)

    def misfit(self, agent: Agent) -> str | None:
        """Why today's code for the agent cannot continue this run, if it cannot."""
        effects = {tool.name: tool.effect for tool in agent.tools}
        for name, effect in self.effects.items():
            if name not in effects:
                return f"the agent {agent.name} no longer has the tool {name}"
            if effects[name] != effect:
                return f"the tool {name} was {effect} and is now {effects[name]}"
        return None
