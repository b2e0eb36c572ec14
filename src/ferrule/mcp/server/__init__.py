"""Serving tools to MCP clients."""
