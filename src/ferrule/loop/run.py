"""What the driver works with: an agent's settings, and one run of it."""

import asyncio
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from ferrule._runtime.futures import awaited
from ferrule.core.context import RunContext, RunFacts, context_of
from ferrule.core.entries import Entry, PlainEntry, thread_under
from ferrule.core.errors import ConfigError
from ferrule.core.events import ChildEvent, Event
from ferrule.core.limits import Limits
from ferrule.core.messages import Assistant
from ferrule.core.planner import Scope
from ferrule.core.protocols import Model, Request, Sink
from ferrule.core.state import CallState
from ferrule.core.text import valid_unicode
from ferrule.loop.journal import Journal
from ferrule.loop.middleware import Check, Instructions, Middleware, Policy
from ferrule.prompt.tool_selection import ToolView
from ferrule.tools.context import Reporter
from ferrule.tools.listing import Listing, Verdicts
from ferrule.tools.registry import Registry

if TYPE_CHECKING:
    from ferrule.loop.retry_guard import RetryGuard
    from ferrule.tools.output import Output


class NoModel(Model):
    """For work that asks no model, such as serving a tool. `secrets` are still kept out of its results."""

    def __init__(self, secrets: tuple[str, ...] = (), why: ConfigError | None = None) -> None:
        self.secrets = secrets
        self._why = why or ConfigError("There is no model to ask here.")

    async def generate(self, request: Request, sink: Sink | None) -> Assistant:
        raise self._why


class Setup(Struct, frozen=True):
    """An agent's settings at the start of a run."""

    name: str
    model: Model
    registry: Registry
    instructions: Instructions[Any] = ""
    output: "Output | None" = None
    checks: tuple[Check[Any, Any], ...] = ()
    policies: tuple[Policy, ...] = ()
    middleware: Sequence[Middleware] = ()
    limits: Limits = Limits()
    tool_search: Any = False  # True, False, "local" or an embedder
    borrowed: bool = False  # the model is the parent agent's


class Run(RunFacts):
    """All that belongs to one run and is not journalled. Make it inside `journal.writing()`.

    `sink` takes the transient events. The lasting ones come from the journal.
    """

    parent: "Run | None"
    model: Model

    def __init__(
        self,
        setup: Setup,
        journal: Journal,
        deps: Any = None,
        sink: Sink | None = None,
        under: "tuple[Run, CallState] | None" = None,
        by_code: bool = False,
    ) -> None:
        self.by_code = by_code  # it holds a composite tool's calls, and no conversation
        self.journal, self.deps, self.sink = journal, deps, sink
        self.first_setup, self.limits = setup, setup.limits  # of the agent that was asked, whoever has taken over
        self.verdicts = Verdicts()
        self.is_detached = False  # whether it has a task of its own, which only `cancel` may end
        self.has_asked = False  # whether a model has been sent anything
        self.final: dict[str, Any] = {}  # what tools returned as `Final`, by their calls' ids
        self.seconds_spent = 0.0  # by workers that had the run before this one
        self.on_progress: Reporter | None = None  # takes it in place of the sink, from any thread
        self.lineage: tuple[Run, ...] = ()  # the runs above this one, the root first
        self.scopes: tuple[Scope, ...] = ()
        if under:
            parent, call = under
            assert call.inner
            self.parent, self.lineage, self.scopes = parent.agent_run, (*parent.lineage, parent), parent.scopes
            self.path, self.state = (*parent.path, call.call.id), call.inner
            self.secrets = parent.secrets
            self.queues: dict[str, asyncio.Lock] = parent.queues  # for calls that code makes and that take turns
            self._check_depth()
        else:
            self.state, self.queues = journal.state, {}
        self.thread = thread_under(journal.thread, self.path)
        self.scopes += (Scope(self.state, setup.limits),)
        self.record: Callable[[PlainEntry], None] = _recorder(journal, self.path)
        self.use(setup)

    def use(self, setup: Setup) -> None:
        """Go on as this agent."""
        self.setup, self.agent, self.model = setup, setup.name, setup.model
        self.secrets += setup.model.secrets + setup.registry.secrets
        self.instructions = setup.instructions if isinstance(setup.instructions, str) else None  # None until it is made
        self.memo: dict[Any, Any] = {}
        self.tools = ToolView(self.state, setup.model, setup.tool_search, self.record)

    @property
    def owner(self) -> str | None:  # type: ignore[override]
        return self.journal.state.owner

    @cached_property
    def retry_guard(self) -> "RetryGuard":
        """Made once some call is in doubt."""
        from ferrule.loop.retry_guard import RetryGuard

        return self.lineage[0].retry_guard if self.lineage else RetryGuard(self.state.doubts)

    @property
    def entries(self) -> Sequence[Entry]:
        return self.journal.entries

    async def read_entries(self, start: int) -> Sequence[Entry]:
        return await self.journal.read(start)

    @property
    def recent_entries(self) -> Sequence[Entry]:
        return self.journal.recent

    @property
    def context(self) -> RunContext[Any]:
        return context_of(self)

    @property
    def agent_run(self) -> "Run":
        """The run of the agent that is at work."""
        return self.parent if self.by_code and self.parent else self

    def under(self, call: CallState, setup: Setup, name: str, by_code: bool = False) -> "Run":
        """The run of the work under one of this run's calls. Its events are wrapped, with `name`."""
        sink = _ChildSink(self.sink, call.call.id, name, by_code) if self.sink else None
        return Run(setup, self.journal, self.deps, sink, (self, call), by_code)

    def count_in_flight(self, requests: int) -> None:
        for scope in self.scopes:
            scope.in_flight += requests

    async def open_tools(self) -> Listing:
        """Ask the toolsets what they offer now."""
        needed = [call.binding.source for call in self.state.batch.values() if call.binding and not call.result]
        self.tools.listing = await self.setup.registry.open(self.context, self.verdicts, needed)
        return self.tools.listing

    async def make_instructions(self) -> str:
        """Only once, so that all the run's requests begin alike."""
        if self.instructions is None:
            assert callable(self.setup.instructions)
            text = await awaited(self.setup.instructions(self.context))
            if not isinstance(text, str):
                raise ConfigError(f"The instructions of {self.agent} must be text, not {type(text).__name__}.")
            self.instructions = valid_unicode(text)
        return self.instructions

    def _check_depth(self) -> None:
        level, below = 0, self
        for above in reversed(self.lineage):
            if above.by_code or not below.by_code:  # an agent's own tools may always make calls
                level += 1
            below = above
            if level > above.limits.depth:
                raise ConfigError(f"Agents are nested more than {above.limits.depth} deep (Limits.depth).")


def _recorder(journal: Journal, path: tuple[str, ...]) -> Callable[[PlainEntry], None]:
    """Not a method of the run, which its view of the tools would then keep in a cycle."""
    return (lambda entry: journal.append(entry, path)) if path else journal.append


class _ChildSink:
    def __init__(self, sink: Sink, call_id: str, agent: str, by_code: bool) -> None:
        self._sink, self._call_id, self._agent, self._by_code = sink, call_id, agent, by_code

    def emit(self, event: Event) -> None:
        self._sink.emit(ChildEvent(self._call_id, self._agent, event, self._by_code))

    async def drain(self) -> None:
        await self._sink.drain()
