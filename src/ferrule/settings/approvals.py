"""Which calls need a person's approval, and the rules that spare them the same question twice."""

import json
import shlex
from collections.abc import Iterable
from copy import copy
from functools import cached_property
from typing import TYPE_CHECKING

from msgspec import Struct, structs

from ferrule.core.canonical import digest
from ferrule.core.entries import CHILD_CALL, CHILD_THREAD
from ferrule.core.events import Pending
from ferrule.loop.middleware import Invocation, Ruling
from ferrule.settings.project import Settings
from ferrule.settings.records import CallRule, HintRule, Rule, ToolRule
from ferrule.tools.tool import Tool
from ferrule.tools.toolset import matches

if TYPE_CHECKING:
    from ferrule.guard import Guard
    from ferrule.workspace import Workspace


class Offer(Struct, frozen=True):
    """What "always" would mean for a call. `hints` is a wider rule, where its server says that it only reads."""

    rule: Rule
    hints: HintRule | None = None

    @property
    def can_be_saved(self) -> bool:
        return not isinstance(self.rule, CallRule)


class Approvals:
    """A policy: a tool of an MCP server or an API asks unless it is allowed or only reads, and a `Guard` watches it.

    `tools` holds patterns of SERVER:TOOL, and `hints` the servers whose read-only hints count. Both add to the
    settings'. Rules for commands go to `workspace`.
    """

    def __init__(
        self,
        settings: Settings,
        workspace: "Workspace | None" = None,
        *,
        tools: Iterable[str] = (),
        hints: Iterable[str] = (),
    ) -> None:
        self._records, self._workspace = settings.records, workspace
        self._patterns = [each if ":" in each else f"*:{each}" for each in (*settings.allow.tools, *tools)]
        self._hints = (*settings.allow.hints, *hints)
        self.typed_by_user: str | None = None  # the id of a call that no model made, as in `ferrule tools call`
        self.saved = self._records.rules()
        self.for_now: list[Rule] = []
        self._give_workspace(self.saved)
        self._seen: dict[tuple[str, str], Tool | None] = {}  # by source and name; None if those fit two tools

    async def __call__(self, call: Invocation) -> Ruling:
        tool = call.tool
        self.notice([tool])
        if not tool.server or (call.id == self.typed_by_user and CHILD_THREAD not in call.context.thread):
            return "allow"
        if tool.read_only_hint and self._trusts_hints(tool):
            tool = copy(tool)
            tool.effect = "read"
        ruling = await self._guard(structs.replace(call, tool=tool))
        if self._is_allowed(tool):
            return ruling
        if ruling == "allow":
            return "ask", _question(tool)
        return "ask", f"{_question(tool)} {ruling[1]}"

    def knows(self, call: Pending) -> bool:
        """Whether it has seen the call's tool. If not, `notice` it first."""
        return (call.source, call.name) in self._seen

    def notice(self, tools: Iterable[Tool]) -> None:
        """Learn of tools whose calls may have waited since before this process began."""
        for tool in tools:
            key = tool.source, tool.name
            known = self._seen.get(key, tool)
            self._seen[key] = tool if known and known.origin == tool.origin else None

    def covers(self, call: Pending) -> bool:
        """Whether the user has answered this question before with "always"."""
        if CHILD_CALL in call.id:  # its tool may only share the name
            return False
        if self._has(_call_rule(call)):
            return True
        # Where a rule allows a server's tool, the question is the guard's or another policy's, and is still asked.
        tool = self._seen.get((call.source, call.name))
        return tool is not None and not tool.server and self._has(_tool_rule(tool, call.reason))

    def offer(self, call: Pending) -> Offer | None:
        """`None` where each call must be asked about, as an unconfined command must."""
        tool = self._seen.get((call.source, call.name))
        if not tool:
            return None
        exact = None if CHILD_CALL in call.id else Offer(_call_rule(call))
        if tool.server:
            if tool.approval or self._is_allowed(tool):
                return exact
            return Offer(_tool_rule(tool), HintRule(tool.server, tool.origin) if tool.read_only_hint else None)
        if tool.name == "run_command":
            workspace = self._workspace
            if not workspace or workspace.unconfined or all(own.function != tool.function for own in workspace.tools):
                return None
            rule = workspace.suggest_rule(call.arguments)
            return Offer(rule) if rule else exact
        return Offer(_tool_rule(tool, call.reason)) if exact and tool.approval else exact

    def asks(self, tool: Tool) -> bool:
        """Whether it is a server's tool that needs approval for every call."""
        return bool(tool.server) and not self._is_allowed(tool)

    def add(self, rule: Rule, *, save: bool = False) -> None:
        """Follow a rule from now on. With `save`, in later runs in this folder too."""
        if save:
            self._records.save(rule)
        rules = self.saved if save else self.for_now
        if rule not in rules:
            rules.append(rule)
        self._give_workspace([rule])

    def forget(self, rule: Rule) -> None:
        self._records.forget(rule)
        for rules in (self.saved, self.for_now, self._workspace.rules if self._workspace else []):
            rules[:] = [each for each in rules if each != rule]  # type: ignore[misc]

    @cached_property
    def _guard(self) -> "Guard":
        from ferrule.guard import Guard

        return Guard()

    def _give_workspace(self, rules: list[Rule]) -> None:
        if self._workspace:
            self._workspace.rules.extend(each for each in rules if not isinstance(each, ToolRule | HintRule | CallRule))

    def _has(self, rule: Rule) -> bool:
        return rule in self.for_now or rule in self.saved

    def _trusts_hints(self, tool: Tool) -> bool:
        return matches(tool.server, self._hints) or self._has(HintRule(tool.server, tool.origin))

    def _is_allowed(self, tool: Tool) -> bool:
        if tool.effect == "read" or (tool.read_only_hint and self._trusts_hints(tool)):
            return True
        return matches(f"{tool.server}:{tool.name}", self._patterns) or self._has(_tool_rule(tool))


def in_words(rule: Rule) -> str:
    """What a rule covers."""
    match rule:
        case CallRule():
            return f"{rule.name} with exactly {rule.arguments}"
        case HintRule():
            return f"every tool that the server {rule.server} marks as read-only"
        case ToolRule() if rule.server:
            return f"any call of {rule.name} on the server {rule.server}"
        case ToolRule():
            return f"any call of {rule.name}" + (f' that asks "{rule.reason}"' if rule.reason else "")
    grants = ["use the network"] if rule.network else []
    grants += [f"read {shlex.quote(path)}" for path in rule.read]
    grants += [f"change {shlex.quote(path)}" for path in rule.write]
    return f"commands that start with `{rule.prefix}`" + (f", which may {' and '.join(grants)}" if grants else "")


def _question(tool: Tool) -> str:
    claim = ", which says that it only reads" if tool.read_only_hint else ""
    return f"This call goes to the server {tool.server}{claim}."


def _tool_rule(tool: Tool, reason: str = "") -> ToolRule:
    identity = digest([tool.origin, tool.version])[:16]
    return ToolRule(tool.name, tool.server, identity, reason)


def _call_rule(call: Pending) -> CallRule:
    arguments = dict(call.arguments)
    if call.name == "run_command":
        arguments.pop("timeout", None)
    return CallRule(call.name, call.source, call.reason, json.dumps(arguments, sort_keys=True))
