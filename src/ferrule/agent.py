"""The facade: an agent is a model, its tools, and the rules of their use."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from os import urandom
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Self, TypeVar, Unpack, overload

from ferrule._runtime.sync_bridge import run_sync
from ferrule.config import ModelChoice, resolve
from ferrule.conversation import Conversation, Out, Reply
from ferrule.core.entries import CHILD_THREAD
from ferrule.core.errors import ConfigError, MissingExtra, MissingKey
from ferrule.core.limits import Limits
from ferrule.core.protocols import Model, Store
from ferrule.core.text import clip, legal_name, valid_unicode
from ferrule.loop.child_agents import AgentTool
from ferrule.loop.inputs import Approve, Deny, Prompt
from ferrule.loop.journal import Journal
from ferrule.loop.middleware import Middleware, Policy
from ferrule.loop.run import Setup
from ferrule.loop.stream import Stream, SyncStream
from ferrule.tools.output import Output
from ferrule.tools.registry import Registry, Tools
from ferrule.tools.tool import Options, Tool

if TYPE_CHECKING:
    from typing_extensions import TypeForm

    from ferrule.search import Embedder

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")


class Agent(Generic[Out]):
    """One agent serves many conversations, threads and event loops at once.

    `tools` takes functions, `Tool`s, toolsets and other agents. `async with agent:` closes what the agent
    opened; without it, that happens when the program ends.
    """

    # Set by `ferrule.testing`. Given an agent's name and a way to get its own model, it returns the one to use.
    stand_in: ClassVar[Callable[[str, Callable[[], Model]], Model] | None] = None

    def __init__(
        self,
        name: str,
        instructions: str = "",
        *,
        config: ModelChoice | None = None,
        tools: Tools = (),
        output: "TypeForm[Out]" = str,  # type: ignore[assignment]
        store: Store | None = None,
        policy: Policy | None = None,
        middleware: Iterable[Middleware] = (),
        limits: Limits = Limits(),  # noqa: B008 - it is frozen
        tool_search: "bool | Embedder" = True,
    ) -> None:
        self.name = name
        self.instructions = instructions
        self.store = store
        self.policy = policy
        self.middleware = list(middleware)
        self.limits = limits
        self.tool_search = tool_search
        self.registry = tools if isinstance(tools, Registry) else Registry(tools)
        self._output_type = output
        self._output = None if output is str else Output(output)
        self._config = config
        self._model: Model | None = None
        if config is not None:
            with suppress(MissingKey, MissingExtra):  # raised on first use: a replayed test needs neither
                self._own_model()
        self._check_settings()

    def _check_settings(self) -> None:
        """A wrong type would otherwise fail deep inside the first run."""
        checks = [
            ("instructions", isinstance(self.instructions, str), "text"),
            ("store", self.store is None or hasattr(self.store, "claim"), "a store, such as SQLiteStore(path)"),
            ("policy", self.policy is None or callable(self.policy), "a function"),
            ("limits", isinstance(self.limits, Limits), "Limits(…)"),
        ]
        for name, right, wanted in checks:
            if not right:
                raise ConfigError(f"{name} must be {wanted}, not {type(getattr(self, name)).__name__}.")
        for layer in self.middleware:
            if isinstance(layer, type):
                raise ConfigError(f"The middleware {layer.__name__} is a class. Pass an instance: {layer.__name__}().")
            if not any(hasattr(layer, hook) for hook in ("on_run", "on_request", "on_call")):
                raise ConfigError(f"The middleware {layer!r} has no on_run, on_request or on_call method.")

    @property
    def config(self) -> ModelChoice | None:
        """As it was passed. To change it, use `replace`."""
        return self._config

    @property
    def model(self) -> Model:
        """The default model is looked for only on first use, so an agent can be defined without one."""
        return Agent.stand_in(self.name, self._own_model) if Agent.stand_in else self._own_model()

    def _own_model(self) -> Model:
        self._model = self._model or resolve(self._config)
        return self._model

    @overload
    def tool(self, function: F, /, **options: Unpack[Options]) -> F: ...
    @overload
    def tool(self, /, **options: Unpack[Options]) -> Callable[[F], F]: ...
    def tool(self, function: Any = None, /, **options: Unpack[Options]) -> Any:
        """Add a function as a tool, and return it as it was. Use it bare or with options."""
        if function is None:
            return lambda function: self.tool(function, **options)
        self.registry.add(Tool(function, **options))
        return function

    def add(self, *tools: Tools) -> None:
        """Add whatever `tools=` takes. A run that is under way offers it from its next request."""
        self.registry.add(tools)

    def as_tool(self, **options: Unpack[Options]) -> Tool:
        """This agent as a tool for another. Naming it in `tools=` does the same with the default options."""
        role = f" Its instructions: {clip(self.instructions, 500)}" if self.instructions else ""
        options.setdefault("name", legal_name(self.name))
        options.setdefault("description", f"Hand a task to the agent {self.name} and get its answer.{role}")
        tool = AgentTool(self.setup, self.close, **options)
        tool.secrets = self.registry.secrets + (self._model.secrets if self._model else ())
        return tool

    @overload
    def replace(self, *, output: "TypeForm[T]", **changes: Any) -> "Agent[T]": ...
    @overload
    def replace(self, **changes: Any) -> "Agent[Out]": ...
    def replace(self, **changes: Any) -> "Agent[Any]":
        """A new agent with some of the constructor's arguments changed."""
        names = ("name", "instructions", "store", "policy", "middleware", "limits", "tool_search")
        same = {name: getattr(self, name) for name in names}
        same |= {
            "config": self._config and (self._model or self._config),
            "tools": self.registry.copy(),
            "output": self._output_type,
        }
        return Agent(**same | changes)

    def conversation(self, thread: str | None = None) -> Conversation[Out]:
        """A new conversation, or with a store, the one named `thread`."""
        if thread is None:
            thread = urandom(8).hex()
        elif not self.store:
            raise ConfigError(
                "A named thread needs a store: Agent(…, store=SQLiteStore(path)). "
                "Without one, go on with reply.ask() or reply.resume()."
            )
        elif not isinstance(thread, str) or not thread.isprintable() or not thread or CHILD_THREAD in thread:
            raise ConfigError(f"A thread's name is printable text without {CHILD_THREAD!r}, which {thread!r} is not.")
        return Conversation(self.setup, Journal(thread, self.store))

    async def ask(self, prompt: Prompt, *, thread: str | None = None, deps: Any = None) -> Reply[Out]:
        """Run to an answer, a pause or a limit. A failed call never raises; a failed provider does."""
        return await self.conversation(thread).ask(prompt, deps=deps)

    async def resume(self, thread: str, *, approve: Approve = (), deny: Deny = (), deps: Any = None) -> Reply[Out]:
        """Go on with a stored thread after a pause, a limit or a crash.

        `approve` and `deny` take ids from `reply.pending`, or map them to edited arguments and to reasons.
        """
        return await self.conversation(thread).resume(approve=approve, deny=deny, deps=deps)

    def stream(self, prompt: Prompt, *, thread: str | None = None, deps: Any = None) -> Stream[Reply[Out]]:
        """Like `ask`, with events as they happen: `async with agent.stream(prompt) as run`."""
        return self.conversation(thread).stream(prompt, deps=deps)

    def ask_sync(self, prompt: Prompt, *, thread: str | None = None, deps: Any = None) -> Reply[Out]:
        return run_sync(self.ask(prompt, thread=thread, deps=deps))

    def resume_sync(self, thread: str, *, approve: Approve = (), deny: Deny = (), deps: Any = None) -> Reply[Out]:
        return run_sync(self.resume(thread, approve=approve, deny=deny, deps=deps))

    def stream_sync(self, prompt: Prompt, *, thread: str | None = None, deps: Any = None) -> SyncStream[Reply[Out]]:
        return SyncStream(self.stream(prompt, thread=thread, deps=deps))

    def setup(self, parent_model: Model | None = None) -> Setup:
        """The settings as the loop takes them. A child with no `config` uses its parent's model."""
        borrowed = parent_model if self._config is None else None
        return Setup(
            self.name,
            borrowed or self.model,
            self.registry,
            valid_unicode(self.instructions),
            self._output,
            self.policy,
            self.middleware,
            self.limits,
            self.tool_search,
            borrowed is not None,
        )

    async def close(self) -> None:
        """Close the toolsets and the model. They open again if the agent is used again."""
        await self.registry.close()
        if self._model:
            await self._model.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        run_sync(self.close())

    def __repr__(self) -> str:
        return f"Agent({self.name!r})"
