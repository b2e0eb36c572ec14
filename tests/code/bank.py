"""A server made with the MCP SDK, whose tools have output schemas."""

from mcp.server import MCPServer
from pydantic import BaseModel

server = MCPServer("bank")


class Account(BaseModel):
    id: int
    cents: int


@server.tool()
def accounts() -> list[Account]:
    return [Account(id=id, cents=100 * id) for id in (1, 2)]


@server.tool()
def account(id: int) -> Account:
    return Account(id=id, cents=100 * id)


@server.tool()
def branch() -> str:
    return "007"


if __name__ == "__main__":
    server.run()
