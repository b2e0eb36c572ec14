"""What may run unasked, what needs the user's approval, and what is refused."""

from collections.abc import Iterable
from typing import Any, Literal, get_args

from ferrule.core.errors import ConfigError, ToolError
from ferrule.workspace.command_rules import CommandRule, suggest_prefix
from ferrule.workspace.files.root import Root, escaped, within
from ferrule.workspace.sandbox.extra_access import ExtraAccess, absolute, requested_access
from ferrule.workspace.sandbox.launch import Sandbox

Mode = Literal["edit", "ask", "read-only"]
_READ_ONLY = "The workspace is in read-only mode. Tell the user what you would change."


class Permissions:
    """`mode` and `rules` may change between any two calls. A command is given as its call's arguments."""

    mode: Mode

    def __init__(
        self, root: Root, sandbox: Sandbox, allow_commands: bool, mode: Mode, rules: Iterable[str | CommandRule]
    ) -> None:
        self._root, self._sandbox, self._allow_commands = root, sandbox, allow_commands
        self.set_mode(mode)
        given = [rules] if isinstance(rules, str | CommandRule) else rules
        self.rules = [rule if isinstance(rule, CommandRule) else CommandRule(rule) for rule in given]

    def set_mode(self, mode: Mode) -> None:
        if mode not in get_args(Mode):
            raise ConfigError(f'mode must be "edit", "ask" or "read-only", not {mode!r}.')
        self.mode = mode

    def asks_before_edit(self) -> bool:
        if self.mode == "read-only":
            raise ToolError(f"Nothing was changed. {_READ_ONLY}")
        return self.mode == "ask"

    def access(self, arguments: dict[str, Any]) -> ExtraAccess:
        """What a command asks for beyond what it has anyway. Raises `ToolError` if no approval could give it."""
        if self._sandbox.unconfined:
            if self.mode == "read-only":
                raise ToolError(f"Not run: {self._sandbox.unconfined}, so nothing could stop a write. {_READ_ONLY}")
            return ExtraAccess()
        access = requested_access(self._root, self._sandbox.grants, arguments)
        if access.write and self.mode == "read-only":
            raise ToolError(f"Not run. {_READ_ONLY}")
        return access

    def is_confined(self, arguments: dict[str, Any]) -> bool:
        """Whether the command can reach nobody, and nothing beyond what every command may."""
        return not (self._sandbox.unconfined or self._sandbox.grants.network or self.access(arguments))

    def command_question(self, arguments: dict[str, Any]) -> str:
        """What the user must approve before a command runs. Empty if nothing."""
        access = self.access(arguments)
        if self._sandbox.unconfined:
            return f"This command will run unconfined, with all of your access, because {self._sandbox.unconfined}."
        if self._allow_commands and self.mode != "ask" and not access:  # or an edit could go unasked as a command
            return ""
        if any(rule.matches(arguments.get("command", "")) and self._covers(rule, access) for rule in self.rules):
            return ""
        if access and not arguments.get("reason", "").strip():
            raise ToolError("Not run: the user must approve network, read and write. Say why you need them in reason.")
        return self._describe(access, background=arguments.get("background", False))

    def suggest_rule(self, arguments: dict[str, Any]) -> CommandRule | None:
        try:
            access = self.access(arguments)
        except ToolError:
            return None
        if self._sandbox.unconfined or not (prefix := suggest_prefix(arguments.get("command", ""))):
            return None
        read, write = (tuple(map(self._short, paths)) for paths in (access.read, access.write))
        return CommandRule(prefix, access.network, read, write)

    def _covers(self, rule: CommandRule, access: ExtraAccess) -> bool:
        write = {absolute(self._root, path) for path in rule.write}
        read = {absolute(self._root, path) for path in rule.read} | write
        return (rule.network or not access.network) and read.issuperset(access.read) and write.issuperset(access.write)

    def _describe(self, access: ExtraAccess, background: bool) -> str:
        where = "in the background, in a sandbox" if background else "in a sandbox"
        has_network = access.network or self._sandbox.grants.network
        sentences = [f"This command will run {where} with {'network' if has_network else 'no network'}."]
        if access.network:
            sentences.append("It asks for the network, which includes this machine's own servers.")
        if access.read:
            sentences.append(f"It asks to read {', '.join(map(self._label, access.read))}.")
        if access.write:
            sentences.append(f"It asks to change {', '.join(map(self._label, access.write))}.")
        if any(not within(path, self._root.path) or ".git" in path.split("/") for path in access.write):
            sentences.append("Undo does not cover that.")
        return " ".join(sentences)

    def _label(self, path: str) -> str:
        is_secret = self._root.secrets.is_path(path)
        return f"{escaped(path)} (secrets)" if is_secret else escaped(path)

    def _short(self, path: str) -> str:
        """So that a saved rule still holds when the project is moved."""
        return ".git" if path == absolute(self._root, ".git") else path.removeprefix(self._root.prefix)
