"""What the MCP tests share."""

import asyncio
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters, types

from ferrule import Agent
from ferrule.mcp import MCPServer
from ferrule.messages import ToolResult
from ferrule.testing import ScriptedModel, call
from tests.cli.support import COMMAND, environment
from tests.support import ROOT, need

HERE = Path(__file__).parent
SERVICES = ROOT / ".services/mcp"
modes = pytest.mark.parametrize("mode", ["legacy", "auto"])  # the SDK client's names for the two eras


def awkward_command(*flags):
    return [sys.executable, "-IS", str(HERE / "awkward.py"), *flags]


def awkward(*flags, **options):
    return MCPServer(awkward_command(*flags), **options)


def node_program(name):
    node, program = SERVICES / "node/bin/node", SERVICES / "node_modules/.bin" / name
    need(node.exists() and program.exists(), f"{name} (see .ci/setup/30-mcp.sh)")
    return [str(node), "--require", str(HERE / "loopback.cjs"), str(program)]


def python_program(name):
    program = SERVICES / "python/bin" / name
    need(program.exists(), f"{name} (see .ci/setup/30-mcp.sh)")
    return [str(program)]


def results(reply):
    return [message for message in reply.messages if isinstance(message, ToolResult)]


async def run(tools, *steps, **options):
    """The results that a model gets for these calls."""
    return results(await Agent("test", config=ScriptedModel(*steps, "done"), tools=[tools], **options).ask("go"))


async def use(tools, name, /, **arguments):
    (result,) = await run(tools, call(name, **arguments))
    return result


async def names(server):
    return [tool.name for tool in await server.open()]


def running(pid):
    """A zombie has ended too: in a container, nobody may collect it."""
    try:
        os.kill(pid, 0)
        return not Path("/proc/self").exists() or ") Z " not in Path(f"/proc/{pid}/stat").read_text()
    except (ProcessLookupError, FileNotFoundError):
        return False


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.01)


@contextmanager
def served(*arguments, env=None):
    """The URL of `ferrule serve` over HTTP."""
    command = [COMMAND, "serve", "--port", "0", *map(str, arguments)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment(**env or {})) as process:
        try:
            line = next(line for line in process.stderr if line.startswith("Serving"))
            yield line.split()[-1]
        finally:
            process.terminate()
            process.communicate(timeout=30)
        assert process.returncode == 143  # a clean exit on SIGTERM


async def wait_for_servers(url):
    """A call, unlike a list, waits for all the required servers behind a gateway."""
    async with Client(url, mode="legacy") as client:
        await client.call_tool("any", {})


def stdio(*arguments):
    return StdioServerParameters(command=COMMAND, args=["serve", *map(str, arguments)], env=environment())


def answering(action, content=None, asked=None):
    async def callback(context, params):
        if asked is not None:
            asked.append(params.message)
        return types.ElicitResult(action=action, content=content)

    return callback


async def said(client, name, /, **arguments):
    return (await client.call_tool(name, arguments)).content[0].text
