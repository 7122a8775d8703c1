"""Ready-made tools: files in one folder, shared memory, and the tools of MCP servers. The MCP SDK is loaded late."""

from harness.toolkit.files import file_tools
from harness.toolkit.mcp import mcp_tools
from harness.toolkit.memory import memory_tools

__all__ = ["file_tools", "mcp_tools", "memory_tools"]
