"""The CPU time of MCP and skills on large inputs, beside the bare SDK where it does the same job. Linux only.

    python bench/mcp_scale.py [WORD]

With WORD, only the cases that have it in their name are run. A client's figure is this process's CPU time, on all
its threads, and a server's is that server's.
"""

import asyncio
import gc
import json
import os
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from mcp import Client, StdioServerParameters
from mcp_calls import cpu, over_http, piped, request

from ferrule import Agent, Skills
from ferrule.mcp import MCPServer, load
from ferrule.testing import ScriptedModel, call

TOOLS, SERVERS, SKILLS, RUNS, RESULT_SIZE = 10_000, 50, 2_000, 20, 10_000_000

# What the tools of every server here do.
WORK = f"""
import json, os, sys
def definition(number):
    properties = {{
        "kind": {{"type": "string", "enum": ["text", "rows", "image"], "description": "What to send back."}},
        f"filter_{{number}}": {{"type": "array", "items": {{"type": "string"}}, "description": "Labels to match."}},
        "limit": {{"type": "integer", "minimum": 1, "default": 20}},
    }}
    schema = {{"type": "object", "properties": properties}}
    return {{"name": f"report_{{number}}", "description": f"Fetch report {{number}}. " * 8, "inputSchema": schema}}
definitions = [definition(number) for number in range(int(os.environ.get("TOOLS", 1)))]
def rows():
    return {{"rows": [{{"id": n, "name": f"Zoë {{n}}", "note": "x" * 60}} for n in range({RESULT_SIZE // 100})]}}
def text():
    return "A line of a log, and what it says.\\n" * {RESULT_SIZE // 35}
"""
SDK_SERVER = f"""{WORK}
import asyncio, uvicorn
from mcp import types
from mcp.server import Server
from mcp.server.stdio import stdio_server
async def list_tools(*_):
    return types.ListToolsResult(tools=[types.Tool.model_validate(each) for each in definitions])
async def call_tool(_, params):
    kind = params.arguments.get("kind")
    if kind == "image":
        image = types.ImageContent(data="AAAA" * {RESULT_SIZE // 4}, mime_type="image/png")
        return types.CallToolResult(content=[image])
    value = rows() if kind == "rows" else None
    said = json.dumps(value) if value else text() if kind else "Done."
    return types.CallToolResult(content=[types.TextContent(text=said)], structured_content=value)
server = Server("bench", on_list_tools=list_tools, on_call_tool=call_tool)
async def main():
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())
if sys.argv[1:]:
    uvicorn.run(server.streamable_http_app(), port=int(sys.argv[1]), log_level="error")
else:
    asyncio.run(main())
"""
FERRULE_SERVER = f"""{WORK}
from ferrule import Tool
from ferrule.mcp import serve
async def handle(arguments):
    return {{"rows": rows, "text": text}}.get(arguments.get("kind"), lambda: "Done.")()
port = int(sys.argv[1]) if sys.argv[1:] else None
serve([Tool.define(each, handle) for each in definitions], result_size=10**8, port=port)
"""
# Of the handshake era, and quick to start, since there are many of it.
PLAIN_SERVER = f"""{WORK}
info = {{"name": "bench", "version": "1"}}
results = {{
    "initialize": {{"protocolVersion": "2025-11-25", "capabilities": {{"tools": {{}}}}, "serverInfo": info}},
    "tools/list": {{"tools": definitions}},
    "tools/call": {{"content": [{{"type": "text", "text": "Done."}}]}},
}}
for line in sys.stdin:
    if "id" in (asked := json.loads(line)):
        result = results.get(asked["method"])
        reply = {{"result": result}} if result else {{"error": {{"code": -32601, "message": "Unknown."}}}}
        print(json.dumps({{"jsonrpc": "2.0", "id": asked["id"], **reply}}), flush=True)
"""


@contextmanager
def timed(case, side="Ferrule", repeats=1, clock=time.process_time):
    gc.collect()  # so that no case pays for the garbage of another
    before = clock()
    yield
    print(f"| {case} | {side} | {(clock() - before) / repeats * 1e3:,.2f} |", flush=True)


async def run(tools, *steps):
    reply = await Agent("bench", config=ScriptedModel(*steps, "Done."), tools=tools).ask("Fetch report 7.")
    assert all(getattr(message, "status", "ok") == "ok" for message in reply.messages), reply.messages


async def short_runs(case, tools):
    with timed(f"{case}: a run by a new agent", repeats=RUNS):
        for _ in range(RUNS):
            await run(tools)
    agent = Agent("bench", config=ScriptedModel(then="Done."), tools=tools)
    await agent.ask("Fetch report 7.")
    with timed(f"{case}: a run by the same agent", repeats=RUNS):
        for _ in range(RUNS):
            await agent.ask("Fetch report 7.")


async def compare_clients(transport, sdk_target, server):
    async with Client(sdk_target) as client, server:
        with timed(f"{transport}: list {TOOLS:,} tools", "Bare SDK"):
            await client.list_tools()
        with timed(f"{transport}: list {TOOLS:,} tools"):
            await server.open()
        kinds = ("text", "rows", "image")
        steps = [step for kind in kinds for step in (call("report_0", kind=kind), "Done.")]
        agent = Agent("bench", config=ScriptedModel("Done.", *steps), tools=[server])
        with timed(f"{transport}: the first run with them"):
            await agent.ask("Fetch report 7.")
        for kind in kinds:
            with timed(f"{transport}: 10 MB of {kind}", "Bare SDK"):
                await client.call_tool("report_0", {"kind": kind})
            with timed(f"{transport}: 10 MB of {kind}"):
                await agent.ask("Fetch report 7.")
        if transport == "stdio":
            await short_runs(f"{TOOLS:,} tools", [server])


async def client_over_stdio(_):
    command, env = [sys.executable, "-c", SDK_SERVER], {"TOOLS": str(TOOLS)}
    parameters = StdioServerParameters(command=command[0], args=command[1:], env=env)
    await compare_clients("stdio", parameters, MCPServer(command, env=env))


async def client_over_http(_):
    with over_http([sys.executable, "-c", SDK_SERVER]) as (url, _):
        await compare_clients("HTTP", url, MCPServer(url=url))


async def server_over_stdio(_):
    for side, program in (("Bare SDK", SDK_SERVER), ("Ferrule", FERRULE_SERVER)):
        with piped([sys.executable, "-c", program]) as server:
            request(server, "tools/call", name="report_0", arguments={})
            with timed(f"Serve over stdio: a list of {TOOLS:,} tools", side, clock=lambda: cpu(server)):
                request(server, "tools/list")
            with timed("Serve over stdio: a small call among them", side, RUNS, lambda: cpu(server)):
                for _ in range(RUNS):
                    request(server, "tools/call", name="report_9999", arguments={})
            for kind in ("text", "rows"):
                with timed(f"Serve over stdio: 10 MB of {kind}", side, clock=lambda: cpu(server)):
                    request(server, "tools/call", name="report_0", arguments={"kind": kind})


async def server_over_http(_):
    for side, program in (("Bare SDK", SDK_SERVER), ("Ferrule", FERRULE_SERVER)):
        with over_http([sys.executable, "-c", program]) as (url, server):
            async with Client(url) as client:
                with timed(f"Serve over HTTP: a list of {TOOLS:,} tools", side, clock=lambda: cpu(server)):
                    await client.list_tools()
                with timed("Serve over HTTP: a small call among them", side, 5, lambda: cpu(server)):
                    for _ in range(5):
                        await client.call_tool("report_9999", {})
                for kind in ("text", "rows"):
                    with timed(f"Serve over HTTP: 10 MB of {kind}", side, clock=lambda: cpu(server)):
                        await client.call_tool("report_0", {"kind": kind})


async def connect_for_each_run(_):
    command, env = [sys.executable, "-IS", "-c", PLAIN_SERVER], {"TOOLS": "20"}
    parameters = StdioServerParameters(command=command[0], args=command[1:], env=env)
    with over_http(["env", "TOOLS=20", sys.executable, "-c", SDK_SERVER]) as (url, _):
        ways = (("stdio", parameters, {"command": command, "env": env}), ("HTTP", url, {"url": url}))
        for transport, sdk_target, options in ways:
            case = f"{transport}: connect, list 20 tools, call one and close"
            with timed(case, "Bare SDK", RUNS):
                for _ in range(RUNS):
                    async with Client(sdk_target) as client:
                        await client.list_tools()
                        await client.call_tool("report_0", {})
            with timed(case, repeats=RUNS):
                for _ in range(RUNS):
                    async with MCPServer(**options) as server:
                        await run([server], call("report_0"))


async def many_servers(folder):
    entry = {"command": sys.executable, "args": ["-IS", str(folder / "plain.py")], "env": {"TOOLS": "40"}}
    (folder / "plain.py").write_text(PLAIN_SERVER)
    (folder / "mcp.json").write_text(json.dumps({"mcpServers": {f"s{n}": entry for n in range(SERVERS)}}))
    with timed(f"{SERVERS} servers: read the config"):
        servers = load(folder / "mcp.json", required=True)
    with timed(f"{SERVERS} servers: start them, and the first run"):
        await run(servers)
    await short_runs(f"{SERVERS} servers", servers)
    with timed(f"{SERVERS} servers: close them"):
        await asyncio.gather(*(server.close() for server in servers))


async def skills(folder):
    for number in range(SKILLS):
        description = f"Fill in form {number}. Use it when the user asks for that form, or for help with it. " * 3
        head = f"name: form-{number}\ndescription: {description}\nlicense: MIT\nmetadata:\n  version: '1.0'"
        (skill := folder / f"skills/team-{number % 20}/form-{number}").mkdir(parents=True)
        (skill / "SKILL.md").write_text(f"---\n{head}\n---\n" + "A step to follow.\n" * 400)
    with timed(f"{SKILLS:,} skills: read them"):
        found = Skills(folder / "skills")
    with timed(f"{SKILLS:,} skills: the first run, which searches and loads"):
        await run([found], call("search_skills", query="form 77"), call("load_skill", name="form-77"))
    await short_runs(f"{SKILLS:,} skills", [found])


async def main(word):
    print("| Case | Side | CPU ms |\n|---|---|---:|")
    async with MCPServer([sys.executable, "-c", PLAIN_SERVER], env={"TOOLS": "1"}) as server:
        await run([server])  # so that no case pays for the imports
    clients = (client_over_stdio, client_over_http, connect_for_each_run, many_servers)
    for case in (*clients, server_over_stdio, server_over_http, skills):
        if word in case.__name__:
            with tempfile.TemporaryDirectory() as folder:
                await case(Path(folder))


if __name__ == "__main__":
    os.environ["TOOLS"] = str(TOOLS)
    asyncio.run(main(sys.argv[1] if sys.argv[1:] else ""))
