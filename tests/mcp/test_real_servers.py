"""Servers that other people wrote, and tool definitions collected from many more."""

import json
import socket
import subprocess
from contextlib import contextmanager

import pytest

from ferrule import Agent
from ferrule.events import Progress
from ferrule.mcp import MCPServer, load
from ferrule.testing import ScriptedModel, call
from tests.mcp.support import awkward, node_program, python_program, run, until, use
from tests.support import shared

pytestmark = pytest.mark.slow


async def test_everything():
    questions = []

    def answer(question):
        questions.append(question)
        return {"name": "Ada"}

    async with MCPServer([*node_program("mcp-server-everything"), "stdio"], on_question=answer) as server:
        assert "5" in (await use(server, "get-sum", a=2, b="3")).text
        assert (await use(server, "get-tiny-image")).media[0].data.startswith(b"\x89PNG")
        assert "humidity" in json.loads((await use(server, "get-structured-content", location="Chicago")).text)
        assert (await use(server, "get-resource-links", count=2)).text.count("Resource demo://") == 2
        link = (await use(server, "get-resource-links", count=2)).text.splitlines()[-1].split()[1]
        assert "plaintext resource" in (await use(server, "read_resource", uri=link)).text
        assert "architecture.md" in (await use(server, "list_resources")).text and "Everything" in server.guidance
        assert "Oslo" in (await server.get_prompt("args-prompt", {"city": "Oslo"})).parts[0]
        assert "This is a plaintext resource" in (await use(server, "get-resource-reference")).text
        assert "Ada" in (await use(server, "trigger-elicitation-request")).text
        assert questions[0].schema["required"] == ["name"]
        model = ScriptedModel(call("trigger-long-running-operation", duration=0.2, steps=2), "done")
        async with Agent("a", config=model, tools=[server]).stream("go") as stream:
            assert [event.done async for event in stream if isinstance(event, Progress)] == [1, 2]


async def test_files_time_and_git_from_one_config(tmp_path):
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    commands = {
        "files": [*node_program("mcp-server-filesystem"), "${workspaceFolder}"],
        "time": python_program("mcp-server-time"),
        "git": [*python_program("mcp-server-git"), "--repository", "."],
    }
    entries = {name: {"command": command[0], "args": command[1:]} for name, command in commands.items()}
    (tmp_path / ".mcp.json").write_text(json.dumps({"mcpServers": entries}))
    files, time, git = load(tmp_path / ".mcp.json", required=True)
    note = str(tmp_path / "note.txt")
    async with files, time, git:
        _, read, status, converted, refused = await run(
            [files, time, git],
            call("write_file", path=note, content="héllo"),
            call("read_text_file", path=note),
            call("git_status", repo_path=str(tmp_path)),
            call("convert_time", source_timezone="UTC", time="12:00", target_timezone="Asia/Tokyo"),
            call("get_current_time", timezone="Nowhere"),
        )
    assert read.text == "héllo" and "note.txt" in status.text and "21:00" in converted.text
    assert refused.status == "error" and "Nowhere" in refused.text


@contextmanager
def everything_on(port, transport):
    command = [*node_program("mcp-server-everything"), transport]
    env = {"PORT": str(port)}
    with subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        try:
            next(line for line in process.stderr if f"port {port}" in line)
            yield
        finally:
            process.kill()


@pytest.mark.parametrize(("transport", "path"), [("streamableHttp", "mcp"), ("sse", "sse")])
async def test_everything_over_http_through_restarts(transport, path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    async with MCPServer(url=f"http://127.0.0.1:{port}/{path}") as server:
        for word in ("one", "two"):
            with everything_on(port, transport):
                assert (await use(server, "echo", message=word)).text == f"Echo: {word}"
        if transport == "sse":  # a call that is being posted just as the stream breaks rightly counts as unknown
            await until(lambda: not server._supervisor._live())
        down = await use(server, "echo", message="three")
        assert down.status == "error" and "Not run" in down.text


@pytest.mark.parametrize("era", ["handshake", "modern"])
async def test_real_definitions_survive_the_list(era, tmp_path):
    rows = map(json.loads, shared("real-tools/real-tools.jsonl").read_text().splitlines())
    tools = [{"name": f"tool{index}", "inputSchema": row["parameters"]} for index, row in enumerate(rows)]
    (tmp_path / "tools.json").write_text(json.dumps(tools))
    async with awkward(era, f"tools={tmp_path}/tools.json", "page=100") as server:
        listed = {tool.name: tool.parameters for tool in await server.open()}
    assert listed == {tool["name"]: {**tool["inputSchema"], "type": "object"} for tool in tools}
