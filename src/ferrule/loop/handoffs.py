"""Hand-offs: a tool that passes the thread to another agent, and the setup that the run goes on with."""

from collections.abc import Awaitable, Callable
from typing import Any, Unpack
from weakref import WeakKeyDictionary

from msgspec.structs import replace

from ferrule.core.errors import ConfigError, ToolError
from ferrule.core.protocols import Model
from ferrule.loop.job import Job
from ferrule.loop.middleware import combined
from ferrule.loop.run import Setup
from ferrule.tools.context import Context
from ferrule.tools.registry import Registry
from ferrule.tools.returns import Transfer
from ferrule.tools.tool import Options, Tool


class HandoffTool(Tool):
    def __init__(
        self,
        agent: str,
        registry: Registry,
        setup_for: Callable[[Model | None], Setup],
        close: Callable[[], Awaitable[None]],
        **options: Unpack[Options],
    ) -> None:
        async def transfer(context: Context[Any]) -> Transfer:
            if not (isinstance(context, Job) and context.call_state.by_model):
                raise ToolError("Only a model can hand its conversation to another agent.")
            batch = context.run.state.batch.values()
            if taken := next((call.result.handoff for call in batch if call.result and call.result.handoff), None):
                raise ToolError(f"Not run: {taken} has taken over this conversation already.")
            setup_after_handoff(context.run.first_setup, agent)  # so that a later process will find it too
            return Transfer(agent)

        defaults: Options = {"effect": "read", "pinned": True, "exclusive": True}
        super().__init__(transfer, **defaults | options)
        self.agent, self.registry, self.setup_for, self._close = agent, registry, setup_for, close
        self.leads_to_agent = self.hands_off = True
        self._joined = WeakKeyDictionary[Registry, Registry]()  # kept, since each has its own names and search index

    def registry_after(self, first: Registry) -> Registry:
        """The agent's own tools, with those of the first agent's toolsets that follow a hand-off."""
        own = {toolset.name for toolset in self.registry.toolsets if toolset.follows_handoffs}
        following = [toolset for toolset in first.toolsets if toolset.follows_handoffs and toolset.name not in own]
        if not following:
            return self.registry
        if first not in self._joined:
            joined = self.registry.copy()
            joined.add(following)
            self._joined[first] = joined
        return self._joined[first]

    async def close(self) -> None:
        await self._close()


def setup_after_handoff(first: Setup, agent: str) -> Setup:
    """The setup of `agent` within a run of the agent that was asked, whose rules still hold. Raises `ConfigError`."""
    if agent in ("", first.name):
        return first
    handoff = _find(first, agent)
    own = handoff.setup_for(first.model)
    return replace(
        own,
        registry=handoff.registry_after(first.registry),
        output=own.output or first.output,
        checks=(*own.checks, *(check for check in first.checks if not own.output and check not in own.checks)),
        policies=(*first.policies, *own.policies),
        middleware=combined(first.middleware, own.middleware),
        limits=first.limits,
    )


def _find(first: Setup, agent: str) -> HandoffTool:
    registries, found = [first.registry], dict[int, HandoffTool]()
    for registry in registries:
        for tool in registry.agent_tools:
            if isinstance(tool, HandoffTool):
                if tool.agent == agent:
                    found[id(tool.registry)] = tool
                if tool.registry not in registries:
                    registries.append(tool.registry)
    if len(found) > 1:
        raise ConfigError(f"Two agents that {first.name} can hand off to are named {agent!r}. Give each its own name.")
    if not found:
        raise ConfigError(f"This thread was handed to {agent!r}, and no hand-off leads there from {first.name}.")
    return next(iter(found.values()))
