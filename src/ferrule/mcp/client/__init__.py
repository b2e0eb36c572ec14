"""Using an MCP server's tools."""
