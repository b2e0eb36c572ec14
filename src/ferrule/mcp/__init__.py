"""MCP both ways: any server's tools are ordinary tools, and any tools are a server.

The SDK is slow to import, so it loads only when a server is first used or served.
"""

from ferrule.mcp.client.toolset import MCPServer
from ferrule.mcp.client.transport import RequestFailed
from ferrule.mcp.config.load import load
from ferrule.mcp.elicitation import Question, ask_user
from ferrule.mcp.prompts import FilledPrompt, PromptArgument, PromptTemplate
from ferrule.mcp.resources import Resource
from ferrule.mcp.server.serve import serve, serve_async

__all__ = [
    "FilledPrompt",
    "MCPServer",
    "PromptArgument",
    "PromptTemplate",
    "Question",
    "RequestFailed",
    "Resource",
    "ask_user",
    "load",
    "serve",
    "serve_async",
]
