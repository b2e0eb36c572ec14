"""Many servers behind a search, for any client."""

import asyncio
import json

import pytest
from mcp import Client, types

from ferrule.mcp import MCPServer
from tests.mcp.support import answering, awkward_command, modes, names, running, said, served, stdio, until, use


def config(folder, **servers):
    entries = {}
    for name, (flags, options) in servers.items():
        command, *args = awkward_command(*flags)
        entries[name] = {"command": command, "args": args, "ferrule": options}
    (folder / "mcp.json").write_text(json.dumps({"mcpServers": entries}))
    return folder / "mcp.json"


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    file = config(
        tmp_path_factory.mktemp("gateway"),
        shop=([], {"approval": ["record"], "pinned": ["pid"]}),
        north=(["modern", "names=lookup,search_tools", "label=north:"], {}),
        south=(["names=lookup", "label=south:"], {}),
        broken=(["needs=/nonexistent"], {}),
    )
    with served("--mcp", file) as url:
        yield url


async def dispatch(client, name, /, **arguments):
    return await said(client, "call_tool", name=name, arguments=arguments)


@modes
async def test_search_and_call(url, mode):
    async with Client(url, mode=mode) as client:
        found = await said(client, "search_tools", query="say a text")
        tools = (await client.list_tools()).tools
        assert [tool.name for tool in tools] == ["search_tools", "call_tool", "pid"]
        assert "north_lookup" in tools[0].description
        assert json.loads(found.splitlines()[1])["name"] == "echo"
        assert await dispatch(client, "echo", text="hi") == await said(client, "echo", text="hi") == "hi"
        assert await dispatch(client, "south_lookup") == "south:lookup"
        assert await dispatch(client, "search_tools") == "north:search_tools"
        assert "not running: broken" in await said(client, "search_tools", query="zzzz")


async def test_a_dispatched_call_gets_the_real_checks_and_approval(url, tmp_path):
    log, asked = tmp_path / "log", []
    async with Client(url) as client:
        assert "text: expected string" in await dispatch(client, "echo", text=1)
        assert "name: required" in await said(client, "call_tool")
        assert "nearest names are: echo" in await dispatch(client, "ecko")
        assert (await dispatch(client, "record", path=str(log), n=1)).startswith("Denied: ")
        assert (await said(client, "record", path=str(log), n=1)).startswith("Denied: ")
    async with Client(url, elicitation_callback=answering("accept", asked=asked)) as client:
        assert await dispatch(client, "record", path=str(log), n=2) == "2"
    assert log.read_text() == "2\n" and asked[0].startswith("Run record of shop with ")


@modes
async def test_questions_and_progress_pass_through(url, mode):
    asked, seen = [], []

    async def on_progress(*report):
        seen.append(report)

    async with Client(url, mode=mode, elicitation_callback=answering("accept", {"age": 7}, asked)) as client:
        assert json.loads(await dispatch(client, "question"))["content"] == {"age": 7, "city": "Oslo"}
        await client.call_tool("call_tool", {"name": "steps"}, progress_callback=on_progress)
    assert asked == ["shop: How old?"] and seen == [(1, 2, "step 1"), (2, 2, "step 2")]


async def test_a_change_behind_it_is_passed_on_and_its_servers_end_with_it(tmp_path):
    changed = asyncio.Event()

    async def on_message(message):
        if isinstance(message, types.ToolListChangedNotification):
            changed.set()

    file = config(tmp_path, shop=([], {}))
    async with Client(stdio("--mcp", file, "--no-search"), mode="legacy", message_handler=on_message) as client:
        assert client.server_capabilities.tools.list_changed
        pid = int(await said(client, "pid"))
        await said(client, "grow")
        await changed.wait()
        assert (await client.list_tools()).tools[-1].name == "grown"
    assert not running(pid)


@pytest.mark.slow
async def test_a_slow_server_does_not_hold_up_the_list(tmp_path):
    file = config(tmp_path, slow=([f"after={tmp_path}/go"], {"pinned": ["pid"]}))
    with served("--mcp", file) as url:
        async with MCPServer(url=url) as gateway:
            assert await names(gateway) == ["search_tools", "call_tool"]
            (tmp_path / "go").touch()
            await until(lambda: not gateway.ready())
            pid = int((await use(gateway, "pid")).text)
    await until(lambda: not running(pid))
