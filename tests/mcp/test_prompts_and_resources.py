"""What a server has besides tools: for the model, for programs, and through the gateway."""

import asyncio
import json
import sys

import pytest
from mcp import Client, MCPError, types

from ferrule import Agent, Media
from ferrule.mcp import MCPServer, PromptArgument, PromptTemplate, RequestFailed
from ferrule.testing import ScriptedModel, call
from tests.mcp.library import PNG, WATCHED
from tests.mcp.support import (
    HERE,
    answering,
    awkward,
    awkward_command,
    modes,
    names,
    node_program,
    run,
    said,
    served,
    use,
    wait_for_servers,
)

eras = pytest.mark.parametrize("era", ["handshake", "modern"])
NOTE = {"uri": "notes://1", "name": "Tea", "description": "How to\nbrew."}
SHELF = {
    "resources/list": {"resources": [NOTE, {"name": "no address"}, {"uri": "notes://2", "name": "Milk"}]},
    "resources/templates/list": {"resourceTemplates": [{"uriTemplate": "notes://{n}", "name": "Any note"}]},
    "resources/read": {"contents": [{"uri": "notes://1", "text": "Three minutes."}, 5]},
}


def replying(replies, *flags, **options):
    return awkward(f"replies={json.dumps(replies)}", *flags, **options)


@eras
async def test_instructions_reach_the_model_under_the_servers_name(era):
    model, flag = ScriptedModel("done"), "instructions=Sign in with t0ken-t0ken first."
    shop = awkward(era, flag, name="shop", env={"API_TOKEN": "t0ken-t0ken"})
    off = awkward("instructions=For admins.", enabled=lambda _: False)
    async with shop, off:
        await off.open()
        await Agent("a", "Be brief.", config=model, tools=[shop, off]).ask("go")
    assert model.requests[0].instructions == "Be brief.\n\n# shop\nSign in with [key removed] first."


async def test_annotations_are_fields():
    async with awkward() as server:
        echo, pid, *_ = await server.open()
    assert (echo.title, echo.read_only_hint, echo.open_world_hint, echo.destructive_hint) == ("Echo", True, False, None)
    assert (echo.effect, pid.read_only_hint) == ("write", None)


@eras
async def test_the_model_lists_and_reads_resources(era):
    async with replying(SHELF, era) as server:
        everything, some, read = await run(
            server, call("list_resources"), call("list_resources", query="BREW"), call("read_resource", uri="notes://1")
        )
    assert [line.split()[0] for line in everything.text.splitlines()] == ["notes://1", "notes://2", "To", "notes://{n}"]
    assert (some.text, read.text) == ("notes://1 (Tea, How to brew.)", "Resource notes://1:\nThree minutes.")


async def test_a_server_that_lists_no_resources_has_no_tools_for_them_until_it_links_to_one():
    link = {"content": [{"type": "resource_link", "uri": "notes://1", "name": "Tea"}]}
    async with replying({"resources/list": {"resources": []}, "resources/read": SHELF["resources/read"]}) as server:
        assert "read_resource" not in await names(server)
        _, read = await run(server, call("reply", result=link), call("read_resource", uri="notes://1"))
    assert "Three minutes." in read.text


async def test_the_tools_for_resources_obey_the_servers_options():
    async with replying(SHELF, include=["echo"]) as narrow, replying(SHELF, approval=True) as guarded:
        assert await names(narrow) == ["echo"]
        reader = (await guarded.open())[-1]
    assert (reader.name, reader.effect, reader.approval) == ("read_resource", "read", True)


@eras
async def test_a_program_fills_in_a_prompt(era):
    image = {"type": "image", "data": PNG, "mimeType": "image/png"}
    replies = {
        "prompts/list": {"prompts": [{"name": "review", "arguments": [{"name": "file", "required": True}]}, {}]},
        "prompts/get": {
            "messages": [
                {"role": "system", "content": [{"type": "text", "text": "Look."}, image]},
                {"role": "assistant", "content": {"type": "text", "text": "I will."}},
            ]
        },
    }
    async with replying(replies, era) as server:
        assert await server.list_prompts() == [PromptTemplate("review", arguments=(PromptArgument("file", "", True),))]
        assert await server.list_resources() == []
        prompt = await server.get_prompt("review", {"file": 5})
    assert prompt.parts == ["User: Look.", Media(b"\x89PNG\r\n\x1a\n", "image/png"), "Assistant: I will."]
    model = ScriptedModel("Fine.")
    await Agent("a", config=model).conversation(history=prompt.messages).ask("Well?")
    assert [message.text for message in model.requests[0].messages][-2:] == ["I will.", "Well?"]


def test_a_request_that_fails_names_the_server():
    server = replying({"prompts/get": "hang"}, name="shop", timeout=0.05)
    broken = awkward("needs=/nonexistent", name="broken")
    with Agent("a", tools=[server, broken]), pytest.raises(RequestFailed, match="shop did not answer"):
        server.get_prompt_sync("a")
    with Agent("a", tools=[plain := awkward(name="plain"), broken]):
        with pytest.raises(RequestFailed, match=r"plain answered .*Method not found") as refusal:
            plain.read_resource_sync("a://b")
        with pytest.raises(RequestFailed, match="broken did not start"):
            broken.list_prompts_sync()
    assert refusal.value.code == -32601


def gateway(folder, *arguments, **commands):
    entries = {name: {"command": command, "required": True} for name, command in commands.items()}
    (folder / "mcp.json").write_text(json.dumps({"mcpServers": entries}))
    return served("--mcp", folder / "mcp.json", *arguments)


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    north, south = ([sys.executable, str(HERE / "library.py"), label] for label in ("north", "south"))
    shop = awkward_command(f"replies={json.dumps(SHELF)}", "instructions=Pay first.")
    folder = tmp_path_factory.mktemp("gateway")
    with gateway(folder, north=north, south=south, shop=shop, broken=awkward_command("needs=/nonexistent")) as url:
        asyncio.run(wait_for_servers(url))
        yield url


@pytest.mark.slow
@modes
async def test_the_gateway_passes_them_on(url, mode):
    async with Client(url, mode=mode, elicitation_callback=answering("accept", {"context": "so"})) as client:
        assert "# north\nBe quiet in the north." in client.instructions and "# shop\nPay first." in client.instructions
        found = json.loads((await said(client, "search_tools", query="echo")).splitlines()[1])
        assert found["annotations"] == {"readOnlyHint": True, "openWorldHint": False}

        prompt = await client.get_prompt("south_test_input_required_result_prompt")
        assert prompt.messages[0].content.text == 'south: {"context": "so"}'
        reference = types.PromptReference(name="south_test_prompt_with_arguments")
        assert (await client.complete(reference, {"name": "arg1", "value": "Par"})).completion.values == ["Paris"]
        with pytest.raises(MCPError, match="Missing: arg1") as refusal:
            await client.get_prompt(reference.name)
        assert refusal.value.code == types.INVALID_PARAMS

        listed = [each.uri for each in (await client.list_resources()).resources]
        assert "notes://1" in listed and "ferrule://south/test://static-text" in listed
        for uri, expected in [
            ("notes://7", "Three minutes."),
            ("ferrule://south/test://static-text", "Some text of the south."),
            ("ferrule://south/test://template/4/data", '{"id": "4", "of": "south"}'),
        ]:
            assert (await client.read_resource(uri)).contents[0].text == expected


async def until_told(heard, action):
    """A subscription takes a moment to reach the server behind the gateway."""
    async with asyncio.timeout(25):
        while not heard:
            await action()
            await asyncio.sleep(0.2)


def subscription(uri):
    return types.SubscribeRequest(params=types.SubscribeRequestParams(uri=uri))


@pytest.mark.slow
@modes
async def test_a_change_of_a_resource_passes_the_gateway(url, mode):
    uri, heard = f"ferrule://south/{WATCHED}", []

    async def on_message(message):
        if isinstance(message, types.ResourceUpdatedNotification):
            heard.append(message.params.uri)

    async def listen():
        async with client.listen(resource_subscriptions=[uri]) as events:
            heard.append((await anext(aiter(events))).uri)

    async with Client(url, mode=mode, message_handler=on_message) as client:
        legacy = mode == "legacy"
        asking = asyncio.create_task(
            client.session.send_request(subscription(uri), types.Result) if legacy else listen()
        )
        await until_told(heard, lambda: client.call_tool("south_touch", {}))
        await asking
    assert heard[0] == uri


@pytest.mark.slow
async def test_a_handshake_era_server_is_subscribed_to():
    async with MCPServer([*node_program("mcp-server-everything"), "stdio"]) as server:
        uri = (await server.list_resources())[0].uri
        server.subscribe(uri)
        await use(server, "toggle-subscriber-updates")
        async with asyncio.timeout(25):
            while not server.revision(uri):
                await asyncio.sleep(0.1)


@pytest.mark.slow
async def test_a_server_that_is_not_enabled_shows_nothing_through_the_gateway(tmp_path):
    replies = f"replies={json.dumps(SHELF)}"
    (tmp_path / "servers.py").write_text(
        "from ferrule.mcp import MCPServer\n"
        f"shop = MCPServer({awkward_command()!r}, include=['echo'])\n"
        f"admin = MCPServer({awkward_command(replies, 'instructions=Hush.')!r}, enabled=lambda context: False)\n"
    )
    with served(tmp_path / "servers.py") as url:
        async with Client(url) as client:
            (echo,) = (await client.list_tools()).tools
            assert not client.instructions and not (await client.list_resources()).resources
            with pytest.raises(MCPError, match="no resource"):
                await client.read_resource("notes://1")
    assert (echo.title, echo.annotations.read_only_hint, echo.annotations.open_world_hint) == ("Echo", True, False)
