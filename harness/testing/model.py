"""A model whose reply depends on the request alone, so that a resumed or forked run gets what it would have got."""

import asyncio
from collections.abc import Callable

from harness.testing import wire
from harness.testing.prefix import tokens
from harness.testing.rules import Refusal
from harness.testing.script import Json, Reply, ReplyLike, as_reply
from harness.testing.server import ScriptedServer


class ScriptedModel:
    """Takes one reply for each turn, or one function from the request to its reply."""

    def __init__(self, *script: ReplyLike | Callable[[Json], ReplyLike], context_window: int = 1_000_000) -> None:
        self._script = [step if callable(step) else as_reply(step) for step in script]
        self._context_window = context_window

    def serve(self, *, port: int = 0, record: bool = True) -> ScriptedServer:
        """A strict Messages server on loopback, for a `with` block. With `record=False` it keeps no requests."""
        return ScriptedServer(self._choose, self._context_window, port, record)

    async def respond(self, request: Json) -> Json:
        """The message for a request, in process and without checks or faults.

        Of earlier messages it reads only the roles, unless it has a thinking block to sign. So input tokens count
        the last message alone.
        """
        turn = wire.turn_of(request)
        reply = self._choose(request, turn)
        if reply.delay_seconds:
            await asyncio.sleep(reply.delay_seconds)
        return wire.message(request, turn, reply, fresh=tokens(request["messages"][-1]))

    def _choose(self, request: Json, turn: int) -> Reply:
        if len(self._script) == 1 and callable(self._script[0]):
            return as_reply(self._script[0](request))
        if turn > len(self._script):
            raise Refusal(f"The request asks for turn {turn}, but the script ends at turn {len(self._script)}.")
        step = self._script[turn - 1]
        return as_reply(step(request)) if callable(step) else step
