"""Reading the config files that people already have."""

import json
from pathlib import Path

import pytest

from ferrule.errors import ConfigError
from ferrule.mcp import load
from ferrule.mcp.config.load import load_usable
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
    monkeypatch.setenv("WORDS", 'a "quoted" ${HOME}')
    program, *args = awkward_command()
    file = write(
        f"""\ufeff{{ // as VS Code saves it\r
        "servers": {{\r
            /* one server */\r
            "shop": {{"command": {json.dumps(program)}, "args": {json.dumps(args)},\r
                "env": {{"WORDS": "${{WORDS}}", "SITE": "http://a/*b*/", "PORT": 80, "ON": true, "NONE": null,}},}},\r
        }}}}"""
    )
    (server,) = load(file)
    async with server:
        env = json.loads((await use(server, "env")).text)
    assert server.name == "shop" and "NONE" not in env
    assert [env[name] for name in ("WORDS", "SITE", "PORT", "ON")] == [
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
    assert found.command[1:] == ("set", "other", "from-env", "given", str(tmp_path / "a"), "set")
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
        ({"command": "a", "args": "-y"}, '"args" is not valid'),
        ({"command": "a", "env": {"A": "${NOT_SET}"}}, "NOT_SET is not set"),
        ({"command": "a", "envFile": "absent.env"}, "absent.env"),
        ({"command": "a", "sandboxEnabled": True}, "sandbox"),
        ({"command": "a", "ferrule": {"aproval": True}}, "aproval"),
        ({"command": "a", "toolFilter": {"block": ["b"]}}, '"toolFilter" may restrict'),
        ({"command": "a", "disabled": "perhaps"}, '"disabled" is not valid'),
        ({"command": "a", "env": {"A": "$NOT_SET"}}, "NOT_SET is not set"),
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
        ('{"mcpserver": {}}', '"mcpServers"'),
        ('{"servers": {"a": {"command": "a", "env": {"N": NaN}}}}', "mcp.json .*NaN is not a finite number"),
        ('{"servers": {"a": {"command": "a"}}, "blockedMcpServers": ["a"]}', '"blockedMcpServers" may restrict'),
        ('{"servers": {"a": {"command": "a"}}, "mcp": {"denyList": ["a"]}}', '"mcp.denyList" may restrict'),
        ('{"servers": {"a": {"command": "a"}}, "mcp": {"excluded": {"a": 1}}}', '"mcp.excluded" is not valid'),
        ('{"servers": {"a": {"command": "a"}}, "permissions": [{"effect": "deny"}]}', '"permissions" is not valid'),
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


@pytest.mark.parametrize(
    ("entry", "settings", "expected"),
    [
        ({"includeTools": ["read", "drop(table)"], "excludeTools": ["drop"]}, {}, "read"),
        ({"includeTools": []}, {}, ""),
        ({"type": "local", "tools": ["read"]}, {}, "read"),
        ({"tools": ["*"], "autoApprove": ["read"]}, {}, "read drop"),
        ({"tools": "read"}, {}, "read"),
        ({"Exclude-Tools": ["drop"]}, {}, "read"),
        ({"enabled_tools": ["read"], "ferrule": {"include": ["*"]}}, {}, "read"),
        ({"tools": {"drop": {"approval_mode": "prompt"}}}, {}, "read drop?"),
        ({"default_tools_approval_mode": "prompt", "tools": {"read": {"enabled": False}}}, {}, "drop?"),
        ({}, {"tools": {"exclude": ["run_shell_command", "db__drop"], "sandbox": False}}, "read"),
        ({}, {"excludeTools": ["drop"]}, "read"),
        ({}, {"tools": {"db_*": False, "db_read": True}}, "read"),
        ({}, {"agent": {"build": {"tools": {"db_drop": False}}, "plan": {"tools": {"db_read": False}}}}, "read"),
        ({}, {"tools": ["@db/read"]}, "read"),
        ({}, {"permission": {"bash": {"git *": "allow"}, "db_drop": "ask"}}, "read drop?"),
        ({}, {"permissions": {"deny": ["mcp__db__drop"], "ask": ["mcp__db"]}}, "read?"),
        (
            {},
            {
                "context_servers": {},
                "agent": {"profiles": {"write": {"context_servers": {"db": {"tools": {"read": True}}}}}},
            },
            "read",
        ),
    ],
)
async def test_a_key_that_restricts_tools_is_honoured(write, entry, settings, expected):
    program, *args = awkward_command("names=read,drop")
    file = write({"mcpServers": {"db": {"command": program, "args": args, **entry}}, **settings})
    async with load(file, include=["*"])[0] as server:
        assert " ".join(tool.name + "?" * tool.approval for tool in await server.open()) == expected


@pytest.mark.parametrize(
    ("entry", "settings"),
    [
        ({"disabled": "true"}, {}),
        ({"Disabled": "TRUE"}, {}),
        ({"enabled": 0}, {}),
        ({}, {"mcp": {"excluded": ["db"]}}),
        ({}, {"mcp": {"allowed": ["other"]}}),
        ({}, {"excludeMCPServers": ["db"]}),
        ({}, {"deniedMcpServers": [{"serverName": "db"}]}),
        ({}, {"projects": {".": {"disabledMcpServers": ["db"]}}}),
    ],
)
def test_a_key_that_leaves_a_server_out_is_honoured(write, entry, settings):
    if "projects" in settings:
        settings = {"projects": {str(Path.cwd()): settings["projects"]["."]}}
    file = write({"mcpServers": {"db": {"command": "${UNSET}", **entry}, "other": {"command": "a"}}, **settings})
    assert [server.name for server in load(file)] == ["other"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        (
            "config.toml",
            '\ufeffmodel = "x"\r\n[mcp_servers.db]\r\ncommand = "node"\r\nargs = ["a b.js"]\r\nenv_vars = ["A"]',
        ),
        (
            "opencode.json",
            {"mcp": {"db": {"type": "local", "command": ["node", "a b.js"], "environment": {"A": "{env:A}"}}}},
        ),
        ("zed.json", {"context_servers": {"db": {"command": "node", "args": ["a b.js"], "env": {"A": "$A"}}}}),
        ("zed.json", {"context_servers": {"db": {"command": {"path": "node", "args": ["a b.js"], "env": {"A": 1}}}}}),
        ("plugin.json", {"db": {"command": "node 'a b.js'", "env": {"A": "1"}}}),
        (
            "code.json",
            {
                "inputs": [{"id": "script", "default": "a b.js"}],
                "servers": {"db": {"command": "node", "args": ["${input:script}"], "env": {"A": "${A}"}}},
            },
        ),
    ],
)
def test_each_clients_form(write, monkeypatch, name, content):
    monkeypatch.setenv("A", "1")
    (server,) = load(write(content, name))
    assert (server.name, server._parameters.command, server._parameters.env) == ("db", ("node", "a b.js"), {"A": "1"})


def test_a_path_with_spaces_is_not_split(endpoint, write):
    program = str(write("", "My Programs/server"))
    assert endpoint({"command": program}).command == (program,)


def test_a_dollar_that_is_not_ours_stays(endpoint):
    env = {"PASSWORD": "pa$HOME $ecret", "AUTH": "Bearer a"}
    found = endpoint({"command": "sh", "args": ["-c", "echo $HOME", "Authorization:${AUTH}"], "env": env})
    assert found.command[2:] == ("echo $HOME", "Authorization:${AUTH}") and found.env == env


def test_other_clients_addresses_and_keys(endpoint, monkeypatch):
    monkeypatch.setenv("KEY", "k")
    gemini = endpoint({"httpUrl": "http://localhost", "headers": {"Authorization": "Bearer $KEY"}})
    codex = endpoint({"url": "http://localhost", "bearer_token_env_var": "KEY"})
    assert gemini.transport == "http" and gemini.headers == codex.headers == {"Authorization": "Bearer k"}
    assert endpoint({"type": "remote", "url": "http://localhost", "oauth": False}).auth is None


@pytest.mark.parametrize(
    ("entry", "seconds"),
    [
        ({"timeout": 30000}, 30),
        ({"timeout": 500, "trust": False}, 0.5),
        ({"timeout": 60}, 60),
        ({"timeout": 1800, "autoApprove": []}, 1800),
        ({"tool_timeout_sec": 7}, 7),
    ],
)
async def test_a_timeout_in_its_clients_unit(write, entry, seconds):
    async with load(write({"mcpServers": {"db": {"command": awkward_command(), **entry}}}))[0] as server:
        assert (await server.open())[0].timeout == seconds


def test_an_env_file_in_another_encoding_is_named(endpoint, tmp_path):
    (tmp_path / "keys.env").write_text("A=1", encoding="utf-16")
    with pytest.raises(ConfigError, match=r"keys\.env is not UTF-8"):
        endpoint({"command": "a", "envFile": "keys.env"}, ".mcp.json")


def test_the_command_line_goes_on_without_an_entry_that_cannot_be_used(write, caplog):
    good, bad = load_usable(write({"mcpServers": {"good": {"command": "a"}, "bad": {"command": "${UNSET}"}}}))
    assert good.error is None and "UNSET is not set" in bad.error and "'bad'" in caplog.text


def test_a_comment_among_the_servers(write):
    file = write({"mcpServers": {"_comment": "Ours.", "//": "Keep it.", "a": {"command": "a"}}})
    assert [server.name for server in load(file)] == ["a"]
