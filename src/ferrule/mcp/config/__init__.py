"""Reading the server lists that other MCP clients keep."""
