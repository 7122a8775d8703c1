"""The store as an MCP server. It uses the `Store` interface alone, so a caller can do here what it can do anywhere."""
