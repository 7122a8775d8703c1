"""`POST /mcp` as an ordinary route: authenticated, bounded and parsed like the others. The SDK loads on first use."""

import asyncio
import importlib
import re
import sys
from contextlib import nullcontext
from dataclasses import dataclass, field

from starlette.types import Scope, Send

from substrate.access.options import Access
from substrate.errors import Forbidden
from substrate.http.inputs import header
from substrate.http.replies import Reply
from substrate.http.route import Call
from substrate.http.waits import while_connected
from substrate.model import jsontext

_LOOPBACK = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(:\d+)?")


@dataclass(slots=True)
class _Exchange(Reply):
    call: Call = field(kw_only=True)

    async def send(self, send: Send) -> None:
        from substrate.mcp.tools import TOOLS, Caller
        from substrate.mcp.transports import answer_http

        call = self.call
        caller = Caller(call.store, lambda: call.waits.interruptible(call.receive))
        tool = TOOLS.get(_tool_name(call))
        only_reads = tool and tool.effect == "reads" and not waits(call)
        async with while_connected(call.receive) if only_reads else nullcontext():
            await answer_http(caller, call.scope, jsontext.encode(call.body), send)


def check_origin(scope: Scope, access: Access) -> None:
    """Refuse a web page that the operator has not named, as the protocol demands."""
    if (given := header(scope, b"origin")) is None or "*" in access.cors_origins:
        return
    origin = given.decode("latin-1").lower()
    own = ["/".join(access.public_url.split("/")[:3])] if access.public_url else []
    # Another name in Host proves nothing, since a page can have its own name resolve to this server.
    if _LOOPBACK.fullmatch(host := (header(scope, b"host") or b"").decode("latin-1")):
        own.append(f"http://{host}")
    if origin not in (*access.cors_origins, *own):
        raise Forbidden(
            f"Pages from {origin!r:.80} may not use /mcp. Ask the operator for `substrate serve --cors-origin ORIGIN`."
        )


def waits(call: Call) -> bool:
    """Whether the message keeps its request open until something happens."""
    listens = isinstance(call.body, dict) and call.body.get("method") == "subscriptions/listen"
    return listens or _tool_name(call) == "wait_for_changes"


def _tool_name(call: Call) -> str:
    match call.body:
        case {"method": "tools/call", "params": {"name": str(name)}}:
            return name
    return ""


async def mcp(call: Call) -> Reply:
    """The Model Context Protocol, over streamable HTTP. The reply is JSON or server-sent events."""
    if not hasattr(sys.modules.get("substrate.mcp.transports"), "answer_http"):
        # In a thread, since it takes about a second, which other requests should not wait for.
        await asyncio.to_thread(importlib.import_module, "substrate.mcp.transports")
    return _Exchange(None, call=call)
