"""A group of tools that is added to an agent as one."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

from ferrule.core.errors import DefinitionError
from ferrule.tools.adapters import ForeignTool
from ferrule.tools.tool import Enabled, Options, Tool, check_options

Approval = bool | Iterable[str] | Callable[..., bool | str]


class Toolset:
    """A fixed group of tools. `include` and `exclude` take names or patterns such as "git_*".

    A subclass whose tools come from elsewhere sets `fixed = False` and overrides `open` and `close`.
    """

    fixed = True
    enabled: Enabled | None = None
    secrets: tuple[str, ...] = ()  # to keep out of results, if its tools are not fixed
    yields = False  # if its tools are not fixed: one whose name another tool has is left out, and none is renamed
    follows_handoffs = False  # if its tools are not fixed: an agent that takes the thread over gets them too
    ordered = False  # whether the calls of one batch must reach it in the model's order

    def __init__(
        self,
        tools: Iterable[Tool | Callable[..., Any] | ForeignTool] = (),
        *,
        name: str = "",
        include: Iterable[str] | None = None,
        exclude: Iterable[str] = (),
        enabled: Enabled | None = None,
    ) -> None:
        if not (enabled is None or callable(enabled)):
            raise DefinitionError(f"enabled must be a function of the RunContext, not {enabled!r}.")
        self.enabled = enabled  # asked once in each run; if it says no, the toolset is not even opened
        self.name = name  # goes in front of a tool's name when another toolset has the same one
        self.include = None if include is None else as_patterns(include)
        self.exclude = as_patterns(exclude)
        offered = [tool if isinstance(tool, Tool) else Tool(tool) for tool in tools]
        if self.fixed:
            self._check_patterns([tool.name for tool in offered])
        self.tools: Sequence[Tool] = self.select(offered)

    def select(self, tools: Iterable[Tool]) -> tuple[Tool, ...]:
        """Apply `include` and `exclude`."""
        return tuple(
            tool
            for tool in tools
            if (self.include is None or matches(tool.name, self.include)) and not matches(tool.name, self.exclude)
        )

    @property
    def identity(self) -> str:
        """Where its calls go. A call that was begun or approved with one identity is not resumed with another."""
        return self.name or ("" if self.fixed else type(self).__qualname__)

    async def open(self) -> Sequence[Tool]:
        """The tools as they are now. An override may take one parameter, which gets the `RunContext`.

        One that holds other tools also takes `verdicts` and `needed` (a resumed call waits for it), to pass on.

        It is called before every model request, from any event loop, so it must be quick once connected and
        return the same object until the tools change.
        """
        return self.tools

    @property
    def guidance(self) -> str:
        """What the model is told of the toolset as a whole, after the agent's instructions. It is read after `open`."""
        return ""

    @property
    def error(self) -> str | None:
        """Why its tools could not be had, if they could not."""
        return None

    def ready(self) -> bool:
        """Whether `open` would return at once. Toolsets that are not ready are opened side by side."""
        return self.fixed

    def stop_waiting(self) -> None:
        """Called when `open` holds up a run that has other tools. It may then return the tools that it has so far."""

    async def close(self) -> None:
        """Free what `open` took. The toolset may be opened again."""

    def _check_patterns(self, names: list[str]) -> None:
        """A misspelt `exclude` would leave a dangerous tool in."""
        for pattern in (*(self.include or ()), *self.exclude):
            if not any(fnmatchcase(name, pattern) for name in names):
                raise DefinitionError(f"No tool matches {pattern!r}. The tools are: {', '.join(names)}.")


def as_patterns(given: Iterable[str]) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given)


def matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def option_rules(
    timeout: float | None, approval: Approval, pinned: bool | Iterable[str], tool_options: Mapping[str, Options] | None
) -> list[tuple[str, Options]]:
    """For tools that are defined elsewhere: patterns with their options, checked now. A later one overrides."""
    rules: list[tuple[str, Any]] = [("*", {"timeout": timeout})]
    for option, given in ("approval", approval), ("pinned", pinned):
        if isinstance(given, Iterable):
            rules += [(pattern, {option: True}) for pattern in as_patterns(given)]
        else:
            rules.append(("*", {option: given}))
    rules += (tool_options or {}).items()
    for pattern, options in rules:
        check_options(pattern, options)
    return rules
