"""Ready-made tools: files in one folder, shared memory, threads, and MCP servers' tools. The MCP SDK loads late."""

from harness.toolkit.files import file_tools
from harness.toolkit.mcp import mcp_tools
from harness.toolkit.memory import memory_tools
from harness.toolkit.threads import thread_tools

__all__ = ["file_tools", "mcp_tools", "memory_tools", "thread_tools"]
