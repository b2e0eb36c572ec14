"""The keys by which clients leave out a server or a tool, or ask before a call. None is ever ignored."""

import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Any, Literal

from msgspec import Struct

from ferrule.core.errors import ConfigError
from ferrule.mcp.client.toolset import Permission, PermissionRule
from ferrule.mcp.config.document import Section
from ferrule.tools.toolset import matches

_VERBS = "allow|den[iy]|block|includ|exclud|[ed](n|is)abl|forbid|restrict|filter|whitelist|blacklist|hid(e|den)"
# A key that is not known is taken for a restriction by its words. A file's other settings are about much else.
IN_ENTRY = re.compile(f"{_VERBS}|tools|only|permission|sandbox|approval|confirm|^(in)?active$|^isactive$")
IN_SETTINGS = re.compile(
    rf"^(({_VERBS})[a-z]{{0,4}}(mcp|mcpjson)?(servers|tools)|(mcp|mcpservers|servers)({_VERBS})[a-z]*)$"
)
# These only spare the user a question in another client.
_LOOSENING = ("alwaysAllow", "autoApprove", "autoApprovedTools", "trust")

_ApprovalMode = Literal["auto", "approve", "prompt", "writes"]
_Names = list[str] | str


class _CodexTool(Struct, forbid_unknown_fields=True):
    enabled: bool = True
    approval_mode: _ApprovalMode | None = None
    output_token_limit: int | None = None


class _NamedServer(Struct, rename="camel", forbid_unknown_fields=True):
    server_name: str


class _ClaudePermissions(Struct):
    deny: list[str] = []
    ask: list[str] = []


class _ZedServer(Struct):
    tools: dict[str, bool] = {}


class _ZedProfile(Struct):
    enable_all_context_servers: bool = False
    context_servers: dict[str, _ZedServer] = {}


class _ZedAgent(Struct):
    default_profile: str = "write"
    profiles: dict[str, _ZedProfile] = {}
    tool_permissions: dict[str, Any] = {}


def is_disabled(entry: Section) -> bool:
    return any(entry.all(bool, "disabled")) or not all(entry.all(bool, "enabled", "isActive", "active"))


def includes(entry: Section) -> list[list[str]]:
    """A tool must be in each of these."""
    lists = entry.all(_Names, "includeTools", "enabledTools", "allowedTools")
    lists += [found for found in entry.all(_Names | dict[str, Any], "tools") if not isinstance(found, dict)]
    return [_names(found) for found in lists]


def excludes(entry: Section) -> list[str]:
    return [name for found in entry.all(_Names, "excludeTools", "disabledTools") for name in _names(found)]


def _names(given: _Names) -> list[str]:
    """Gemini CLI allows "name(arguments)"."""
    return [name.partition("(")[0].strip() for name in (given.split(",") if isinstance(given, str) else given)]


def entry_rule(entry: Section) -> PermissionRule:
    """What Codex says of each tool."""
    entry.ignore(*_LOOSENING)
    if entry.get(bool, "sandboxEnabled"):
        raise ConfigError("It asks for VS Code's sandbox, and would run here without one.")
    default = entry.get(_ApprovalMode, "default_tools_approval_mode")
    given = entry.get(_Names | dict[str, _CodexTool], "tools")
    tools: dict[str, _CodexTool] = given if isinstance(given, dict) else {}

    def permission(name: str) -> Permission:
        tool = tools.get(name, _CodexTool())
        if not tool.enabled:
            return "deny"
        return "ask" if (tool.approval_mode or default) in ("prompt", "writes") else "allow"

    return permission


def is_left_out(server: str, settings: Section) -> bool:
    """Whether the settings leave the server out, by a list of servers or by turning MCP off."""
    kind = list[str | _NamedServer] | str

    def named_in(given: Any) -> bool:
        names = _names(given) if isinstance(given, str) else [getattr(each, "server_name", each) for each in given]
        return any(server.lower() == name.lower() or fnmatchcase(server, name) for name in names)

    settings.ignore("enabledMcpjsonServers", "enabledMcpServers", "allowedTools")  # these only loosen
    allowed = settings.all(kind, "mcp.allowed", "allowMCPServers", "allowedMcpServers")
    denied = settings.all(
        kind, "mcp.excluded", "excludeMCPServers", "deniedMcpServers", "disabledMcpServers", "disabledMcpjsonServers"
    )
    switches = settings.all(dict[str, Any], "admin.mcp")
    is_off = any(is_disabled(Section(switch)) for switch in switches) or not all(settings.all(bool, "mcp.enabled"))
    return is_off or not all(map(named_in, allowed)) or any(map(named_in, denied))


def settings_rules(server: str, settings: Section) -> Iterator[PermissionRule]:
    """What a file says of tools outside their server's entry, where each client has its own way to name them."""
    label = re.sub(r"[^\w-]", "_", server)

    def is_among(tool: str, patterns: list[str]) -> bool:
        if not patterns:
            return False
        gemini = (tool, f"{label}__{tool}", f"mcp_{label}_{tool}")
        claude = (f"mcp__{label}", f"mcp__{label}__{tool}")
        amazon = (f"@{server}", f"@{server}/{tool}")
        return any(matches(name, patterns) for name in (*gemini, *claude, *amazon))

    lists = settings.all(_Names, "tools.exclude", "excludeTools", "disabledTools", "disallowedTools")
    claude = settings.get(_ClaudePermissions, "permissions") or _ClaudePermissions()
    denied = _names([*claude.deny, *(name for found in lists for name in _names(found))])
    asked = _names(claude.ask)
    yield lambda tool: "deny" if is_among(tool, denied) else "allow"
    yield lambda tool: "ask" if is_among(tool, asked) else "allow"

    tools = settings.get(list[str] | dict[str, Any], "tools")
    if isinstance(tools, list):
        allowed = _names(tools)
        yield lambda tool: "allow" if is_among(tool, allowed) else "deny"
    yield _opencode_rule(label, settings)
    if "context_servers" in settings.values:
        yield _zed_rule(server, settings.get(_ZedAgent, "agent") or _ZedAgent())


def _opencode_rule(label: str, settings: Section) -> PermissionRule:
    """The last pattern that matches decides, and those of the default agent come last."""
    agents = settings.get(Any, "agent")
    agent = agents.get(settings.get(str, "default_agent") or "build") if isinstance(agents, dict) else None
    rules: list[tuple[str, Permission]] = []
    for section in (settings, Section(agent if isinstance(agent, dict) else {})):
        if isinstance(switches := section.get(Any, "tools"), dict):
            rules += [(pattern, "allow" if on else "deny") for pattern, on in switches.items() if isinstance(on, bool)]
        given = section.get(Permission | dict[str, Permission | dict[str, Permission]], "permission") or {}
        by_pattern: dict[str, Any] = {"*": given} if isinstance(given, str) else given
        for pattern, permission in by_pattern.items():
            rules.append((pattern, permission.get("*", "allow") if isinstance(permission, dict) else permission))

    def last_match(tool: str) -> Permission:
        for pattern, permission in reversed(rules):
            if fnmatchcase(f"{label}_{tool}", pattern):
                return permission
        return "allow"

    return last_match


def _zed_rule(server: str, agent: _ZedAgent) -> PermissionRule:
    guarded: dict[str, Any] = Section(agent.tool_permissions).get(dict[str, dict[str, Any]], "tools") or {}
    profile = agent.profiles.get(agent.default_profile, _ZedProfile(enable_all_context_servers=True))
    switches = profile.context_servers.get(server, _ZedServer()).tools

    def permission(tool: str) -> Permission:
        mode = guarded.get(f"mcp:{server}:{tool}", {}).get("default", agent.tool_permissions.get("default"))
        if mode == "deny" or not switches.get(tool, profile.enable_all_context_servers):
            return "deny"
        return "ask" if mode == "confirm" else "allow"

    return permission
