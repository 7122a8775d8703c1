"""`POST /mcp` as an ordinary route: authenticated, bounded and parsed like the others. The SDK loads on first use."""

import asyncio
import importlib
import sys
from dataclasses import dataclass, field

from starlette.types import Send

from substrate.http.replies import Reply
from substrate.http.route import Call
from substrate.model import jsontext


@dataclass(slots=True)
class _Exchange(Reply):
    call: Call = field(kw_only=True)

    async def send(self, send: Send) -> None:
        from substrate.mcp.tools import Caller
        from substrate.mcp.transports import answer_http

        call = self.call
        caller = Caller(call.store, lambda: call.waits.interruptible(call.receive))
        await answer_http(caller, call.scope, jsontext.encode(call.body), send)


async def mcp(call: Call) -> Reply:
    """The Model Context Protocol, over streamable HTTP. The reply is JSON or server-sent events."""
    if not hasattr(sys.modules.get("substrate.mcp.transports"), "answer_http"):
        # In a thread, since it takes about a second, which other requests should not wait for.
        await asyncio.to_thread(importlib.import_module, "substrate.mcp.transports")
    return _Exchange(None, call=call)
