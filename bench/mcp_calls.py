"""The CPU time of an MCP call, as client and as server, beside the bare SDK and FastMCP. Linux only.

    python bench/mcp_calls.py [FOLDER]

FastMCP is installed in a virtual environment under FOLDER. The sides take turns every 20 calls, so that they meet
the same machine. Each figure is the median of the rounds, and each ratio the median of the rounds' ratios.
"""

import asyncio
import json
import os
import random
import socket
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack, asynccontextmanager, contextmanager
from operator import truediv
from pathlib import Path
from statistics import median

FASTMCP = "fastmcp==4.1.6"
ROUNDS, CALLS = 40, 20  # a turn's calls
STARTS = 5
SIZES = {"10 B": 10, "25 KB": 25_000}

TOOL = '''
async def echo(text: str) -> str:
    """Say a text back."""
    return text
'''
# Neither peer is asked for an output schema or for structured content, which would cost both sides more.
SDK_SERVER = f"""{TOOL}
import sys
from mcp.server import MCPServer
server = MCPServer("bench", log_level="ERROR")
server.tool(structured_output=False)(echo)
server.run("streamable-http", port=int(sys.argv[1])) if sys.argv[1:] else server.run()
"""
FASTMCP_SERVER = f"""{TOOL}
from fastmcp import FastMCP
server = FastMCP("bench")
server.tool(echo, output_schema=None)
server.run(show_banner=False, log_level="ERROR")
"""


@asynccontextmanager
async def sdk_client(target):
    from mcp import Client, StdioServerParameters

    server = target[0] if len(target) == 1 else StdioServerParameters(command=target[0], args=target[1:])
    async with Client(server) as client:
        await client.list_tools()

        async def echo(text):
            return (await client.call_tool("echo", {"text": text})).content[0].text

        yield one_by_one(echo)


@asynccontextmanager
async def fastmcp_client(target):
    from fastmcp import Client
    from fastmcp.client.transports import StdioTransport

    async with Client(target[0] if len(target) == 1 else StdioTransport(target[0], target[1:], keep_alive=False)) as c:
        await c.list_tools()

        async def echo(text):
            return (await c.call_tool("echo", {"text": text})).content[0].text

        yield one_by_one(echo)


@asynccontextmanager
async def ferrule_client(target):
    """What the loop does for a call: it checks the raw arguments, and runs the tool under its timeout."""
    from msgspec.json import encode

    from ferrule import Context
    from ferrule.mcp import MCPServer
    from ferrule.tools.executor import Timer, invoke, supervise

    async with MCPServer(url=target[0]) if len(target) == 1 else MCPServer(target) as server:
        (tool,) = await server.open()

        async def echo(text):
            values = tool.check(encode({"text": text}).decode()).values
            return (await supervise(tool, lambda: invoke(tool, values, Context()), Timer(tool.timeout))).text

        yield one_by_one(echo)


@asynccontextmanager
async def agent_client(target):
    """Whole runs of ten steps, with a model that costs next to nothing."""
    from ferrule import Agent
    from ferrule.mcp import MCPServer
    from ferrule.testing import ScriptedModel, call

    async with MCPServer(url=target[0]) if len(target) == 1 else MCPServer(target) as server:

        async def run(text, calls):
            for _ in range(calls // 10):
                model = ScriptedModel(*[call("echo", text=text)] * 10, "done", context_window=10**6)
                assert (await Agent("bench", config=model, tools=[server]).ask("go")).messages[-2].text == text

        yield run


CLIENTS = {"Bare SDK": sdk_client, "Ferrule": ferrule_client, "Ferrule, whole step": agent_client}
CLIENTS["FastMCP"] = fastmcp_client


def one_by_one(echo):
    async def run(text, calls):
        for _ in range(calls):
            assert await echo(text) == text

    return run


async def work(name, target):
    """Take a turn for each size that is read, and print this process's CPU seconds for it, on all its threads."""
    async with CLIENTS[name](target) as run:
        for size in sys.stdin:
            before = time.process_time()
            await run("x" * int(size), CALLS)
            print(time.process_time() - before, flush=True)


def piped(command):
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def exchange(process, value):
    process.stdin.write(json.dumps(value).encode() + b"\n")
    process.stdin.flush()
    return json.loads(process.stdout.readline())


def request(server, method, **params):
    params["_meta"] = {
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": {},
    }
    return exchange(server, {"jsonrpc": "2.0", "id": time.monotonic_ns(), "method": method, "params": params})["result"]


def server_turn(server, size):
    text, before = "x" * size, cpu(server)
    for _ in range(CALLS):
        assert request(server, "tools/call", name="echo", arguments={"text": text})["content"][0]["text"] == text
    return cpu(server) - before


def cpu(process):
    return time.clock_gettime(~process.pid << 3 | 2)  # the id that clock_getcpuclockid(3) gives


def take_turns(commands, turn, samples, prefix=""):
    """Add each side's microseconds a call to `samples`, round by round."""
    with ExitStack() as stack:
        sides = [(name, stack.enter_context(piped(command))) for name, command in commands.items()]
        for label, size in SIZES.items():
            for round in range(-3, ROUNDS):  # the first three warm up
                for name, process in random.sample(sides, len(sides)):  # a fixed order favours some places
                    seconds = turn(process, size)
                    if round >= 0:
                        samples[name][f"{prefix}{label}, µs"].append(seconds / CALLS * 1e6)


def time_starts(commands, samples):
    """Up to the first list of tools."""
    for _ in range(STARTS):
        for name, command in commands.items():
            began = time.perf_counter()
            with piped(command) as server:
                request(server, "tools/list")
                samples[name]["Start, ms"].append((time.perf_counter() - began) * 1e3)
                samples[name]["Start, CPU ms"].append(cpu(server) * 1e3)


@contextmanager
def over_http(command):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = free.getsockname()
    with subprocess.Popen([*command, str(address[1])]) as process:
        try:
            while process.poll() is None and not listening(address):
                time.sleep(0.1)
            yield f"http://127.0.0.1:{address[1]}/mcp", process
        finally:
            process.kill()


def listening(address):
    with socket.socket() as probe:
        return probe.connect_ex(address) == 0


def table(title, samples, base):
    columns = list(samples[base])
    print(f"| {title} | {' | '.join(columns)} |\n|---|{'---:|' * len(columns)}")
    for name, row in samples.items():
        cells = (f"{median(row[c]):,.0f} ({median(map(truediv, row[c], samples[base][c])):.2f}x)" for c in columns)
        print(f"| {name} | {' | '.join(cells)} |")
    print()


def install(folder):
    python = folder / "fastmcp/bin/python"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", folder / "fastmcp"], check=True)
    subprocess.run([python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", FASTMCP], check=True)
    return str(python)


def main(folder):
    peer = install(folder)
    (folder / "echo_tool.py").write_text(TOOL)
    servers = {
        "Bare SDK": [sys.executable, "-c", SDK_SERVER],
        "Ferrule": [sys.executable, "-m", "ferrule", "serve", str(folder / "echo_tool.py")],
        "FastMCP": [peer, "-c", FASTMCP_SERVER],
    }
    calling, serving = (defaultdict(lambda: defaultdict(list)) for _ in range(2))
    with over_http(servers["Bare SDK"]) as (url, _):
        for transport, target in (("stdio", servers["Bare SDK"]), ("HTTP", [url])):
            pythons = dict.fromkeys(CLIENTS, sys.executable) | {"FastMCP": peer}
            workers = {name: [python, __file__, "--client", name, *target] for name, python in pythons.items()}
            take_turns(workers, exchange, calling, f"{transport}, ")
    time_starts(servers, serving)
    take_turns(servers, server_turn, serving)
    table("Client, a call", calling, "Bare SDK")
    table("Server, over stdio", serving, "FastMCP")


if __name__ == "__main__":
    os.environ["FASTMCP_CHECK_FOR_UPDATES"] = "off"
    if sys.argv[1:2] == ["--client"]:
        asyncio.run(work(sys.argv[2], sys.argv[3:]))
    else:
        main(Path(sys.argv[1] if sys.argv[1:] else Path(tempfile.gettempdir()) / "ferrule-bench").absolute())
