"""Ready-made tools: shared memory, and the tools of MCP servers. The MCP SDK is imported only once it is needed."""

from harness.toolkit.mcp import mcp_tools
from harness.toolkit.memory import memory_tools

__all__ = ["mcp_tools", "memory_tools"]
