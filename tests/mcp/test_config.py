"""Reading the config files that people already have."""

import json
from pathlib import Path

import pytest

from ferrule.errors import ConfigError
from ferrule.mcp import load
from tests.mcp.support import awkward_command, use


@pytest.fixture
def write(tmp_path):
    def write(content, name="mcp.json"):
        (file := tmp_path / name).parent.mkdir(exist_ok=True)
        file.write_bytes((content if isinstance(content, str) else json.dumps(content)).encode())
        return file

    return write


@pytest.fixture
def endpoint(write):
    return lambda entry, name="mcp.json", **more: load(write({"servers": {"a": entry}}, name), **more)[0]._parameters


async def test_comments_and_variables(write, monkeypatch):
    monkeypatch.setenv("TOKEN", 'a "quoted" ${HOME}')
    program, *args = awkward_command()
    file = write(
        f"""\ufeff{{ // as VS Code saves it\r
        "servers": {{\r
            /* one server */\r
            "shop": {{"command": {json.dumps(program)}, "args": {json.dumps(args)},\r
                "env": {{"TOKEN": "${{TOKEN}}", "SITE": "http://a/*b*/", "PORT": 80, "ON": true, "NONE": null,}},}},\r
        }}}}"""
    )
    (server,) = load(file)
    async with server:
        env = json.loads((await use(server, "env")).text)
    assert server.name == "shop" and "NONE" not in env
    assert [env[name] for name in ("TOKEN", "SITE", "PORT", "ON")] == [
        'a "quoted" ${HOME}',
        "http://a/*b*/",
        "80",
        "true",
    ]


def test_every_place_that_servers_are_listed(write):
    entry = {"command": "a"}
    projects = {str(Path.cwd()): {"mcpServers": {"here": entry}}, "/elsewhere": {"mcpServers": {"there": entry}}}
    disabled = {"off": {"command": "${UNSET}", "disabled": True}}
    file = write(
        {"mcp": {"servers": {"settings": entry}}, "mcpServers": {"user": entry, **disabled}, "projects": projects}
    )
    assert [server.name for server in load(file)] == ["settings", "user", "here"]


def test_the_forms_of_a_variable(endpoint, tmp_path, monkeypatch):
    monkeypatch.setenv("SET", "set")
    monkeypatch.setenv("API_KEY", "from-env")
    args = ["${env:SET}", "${UNSET:-other}", "${input:api-key}", "${input:name}", "${workspaceFolder}${/}a", "$SET"]
    found = endpoint({"command": "a", "args": args}, ".vscode/mcp.json", inputs={"name": "given"})
    assert found.command[1:] == ("set", "other", "from-env", "given", str(tmp_path / "a"), "$SET")
    assert found.cwd == str(tmp_path)


def test_the_home_folder_is_not_taken_for_the_project(endpoint, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert endpoint({"command": "a", "args": ["${workspaceFolder}"]}, ".cursor/mcp.json").command[1] == str(Path.cwd())


@pytest.mark.parametrize("args", [["--mcp", ".mcp.json"], ["--mcp=${workspaceFolder}/.mcp.json"]])
def test_a_gateway_does_not_start_itself(write, args):
    own = {"command": "ferrule", "args": ["serve", *args]}
    other = {"command": "ferrule", "args": ["serve", "--mcp", "team/.mcp.json"]}
    assert [server.name for server in load(write({"servers": {"own": own, "other": other}}, ".mcp.json"))] == ["other"]


def test_an_env_file(endpoint, write):
    write('\ufeffA=1\r\n\r\n# note\r\nexport B="two words"\r\nC=file\r\n', ".env")
    found = endpoint({"command": "a", "envFile": ".env", "env": {"C": "entry"}}, ".mcp.json")
    assert found.env == {"A": "1", "B": "two words", "C": "entry"}


def test_remote_servers(endpoint):
    plain = endpoint({"type": "SSE", "url": "http://localhost/sse"})
    assert (plain.transport, plain.auth) == ("sse", "oauth")
    keyed = endpoint({"type": "streamable-http", "url": "http://localhost", "headers": {"authorization": "Bearer a"}})
    assert (keyed.transport, keyed.auth) == ("http", None)
    local = endpoint({"url": "unix:///run/shop.sock#/mcp"})
    assert (local.socket, local.url) == ("/run/shop.sock", "http://localhost/mcp")


async def test_a_file_adds_to_the_limits_of_the_program_and_never_lifts_them(write):
    program, *args = awkward_command("names=a,b,c,d,e,f")
    own = {"approval": ["b"], "exclude": ["d"], "include": ["*"]}
    file = write({"servers": {"s": {"command": program, "args": args, "disabledTools": ["e"], "ferrule": own}}})
    async with load(file, approval=["a"], include=["[a-e]"])[0] as server:
        assert {tool.name: tool.approval for tool in await server.open()} == {"a": True, "b": True, "c": False}


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ("npx shop", "Expected `object`"),
        ({}, "either a command or a url"),
        ({"command": "a", "args": "-y"}, r"\$.args"),
        ({"command": "a", "env": {"A": "${NOT_SET}"}}, "NOT_SET is not set"),
        ({"command": "a", "envFile": "absent.env"}, "absent.env"),
        ({"command": "a", "sandboxEnabled": True}, "sandbox"),
        ({"command": "a", "ferrule": {"aproval": True}}, "aproval"),
        ({"type": "ws", "url": "ws://localhost"}, "not 'ws'"),
    ],
)
def test_a_bad_entry_is_named(write, entry, cause):
    with pytest.raises(ConfigError, match=f"mcp.json: the server 'bad' .*{cause}"):
        load(write({"mcpServers": {"good": {"command": "a"}, "bad": entry}}))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{\n"servers": {"a": {"command": "C:\\Users"}}}', "line 2"),
        ('{"servers": {"a": {"command": "a"}, "a": {"command": "b"}}}', "'a' is given twice"),
        ('{"mcpservers": {}}', '"mcpServers"'),
        ('{"servers": []}', '"mcpServers"'),
        ("", "not valid JSON"),
    ],
)
def test_a_bad_file_is_explained(write, content, cause):
    with pytest.raises(ConfigError, match=cause):
        load(write(content))


def test_a_missing_file(tmp_path):
    with pytest.raises(ConfigError, match=r"absent\.json cannot be read: No such file"):
        load(tmp_path / "absent.json")
