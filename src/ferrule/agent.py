"""The facade: an agent is a model, its tools, and the rules of their use."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Self, TypedDict, TypeVar, Unpack, overload

from ferrule._runtime.sync_bridge import run_sync
from ferrule.config import ModelChoice, names_a_model, resolve
from ferrule.conversation import Conversation, Deps, Out, Reply
from ferrule.core.errors import ConfigError, MissingExtra, MissingKey
from ferrule.core.limits import Limits
from ferrule.core.messages import Message
from ferrule.core.protocols import Model, Store
from ferrule.core.text import clip, legal_name, valid_unicode
from ferrule.loop.decisions import Approve, Deny, Results
from ferrule.loop.middleware import Check, Instructions, Middleware, Policy
from ferrule.loop.prompts import Prompt
from ferrule.loop.run import Setup
from ferrule.loop.runner import Runner
from ferrule.loop.stream import Stream, SyncStream
from ferrule.tools.registry import Registry, Tools
from ferrule.tools.tool import Options, Tool

if TYPE_CHECKING:
    from typing_extensions import TypeForm

    from ferrule.search.embedders import ToolSearch
    from ferrule.tools.output import Output

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")


class Turn(TypedDict, total=False):
    thread: str | None
    owner: str | None  # a thread that is begun with an owner is theirs alone
    request_id: str | None  # sending the same one again adds no turn


class Decisions(TypedDict, total=False):
    owner: str | None
    approve: Approve  # ids from `reply.pending`, or a map from them to edited arguments
    deny: Deny  # the same, or a map to reasons
    results: Results | None  # for calls that wait for one; an exception makes an error result


class AgentSettings(TypedDict, total=False):
    config: ModelChoice | None
    tools: Tools
    check: Check[Any, Any] | None
    store: Store | None
    policy: Policy | Sequence[Policy] | None
    middleware: Iterable[Middleware]
    limits: Limits
    tool_search: "ToolSearch"


class AgentChanges(AgentSettings, total=False):
    name: str
    instructions: Instructions[Any]


class Agent(Generic[Out, Deps]):
    """One agent serves many conversations, threads and event loops at once.

    `tools` takes functions, `Tool`s, toolsets and other agents. `async with agent:` closes what the agent
    opened; without it, that happens when the program ends. `Agent[Out, Deps]` makes a type checker insist on `deps`.
    """

    # Set by `ferrule.testing`. Given an agent's name and a way to get its own model, it returns the one to use.
    stand_in: ClassVar[Callable[[str, Callable[[], Model]], Model] | None] = None

    @overload
    def __init__(
        self,
        name: str,
        instructions: Instructions[Deps] = "",
        *,
        config: ModelChoice | None = None,
        tools: Tools = (),
        output: "TypeForm[Out]" = ...,
        check: Check[Out, Deps] | None = None,
        store: Store | None = None,
        policy: Policy | Sequence[Policy] | None = None,
        middleware: Iterable[Middleware] = (),
        limits: Limits = ...,
        tool_search: "ToolSearch" = True,
    ) -> None: ...
    @overload
    def __init__(
        self: "Agent[Any, Deps]",  # pyright: ignore[reportInvalidTypeVarUse]
        name: str,
        instructions: Instructions[Deps] = "",
        *,
        output: dict[str, Any],  # a JSON Schema
        **settings: Unpack[AgentSettings],
    ) -> None: ...
    def __init__(
        self,
        name: str,
        instructions: Instructions[Deps] = "",
        *,
        config: ModelChoice | None = None,
        tools: Tools = (),
        output: Any = str,
        check: Check[Out, Deps] | None = None,
        store: Store | None = None,
        policy: Policy | Sequence[Policy] | None = None,
        middleware: Iterable[Middleware] = (),
        limits: Limits = Limits(),  # noqa: B008 - it is frozen
        tool_search: "ToolSearch" = True,
    ) -> None:
        self.name = name
        self.instructions = instructions
        self.check = check
        self.store = store
        self.policy = policy
        self.middleware = list(middleware)
        self.limits = limits
        self.tool_search = tool_search
        self.registry = tools if isinstance(tools, Registry) else Registry(tools)
        self._output = None if output is str else _typed_output(output)
        self._config = config
        self._model: Model | None = None
        if config is not None:
            with suppress(MissingKey, MissingExtra):  # raised on first use: a replayed test needs neither
                self._own_model()
        self._check_settings()

    def _check_settings(self) -> None:
        """A wrong type would otherwise fail deep inside the first run."""
        checks = [
            ("name", isinstance(self.name, str), "text"),
            (
                "instructions",
                isinstance(self.instructions, str) or _takes(self.instructions, 1),
                "text or a function of the RunContext",
            ),
            ("check", self.check is None or _takes(self.check, 2), "a function of the output and the RunContext"),
            ("store", self.store is None or hasattr(self.store, "claim"), "a store, such as SQLiteStore(path)"),
            ("policy", all(map(callable, self._policies)), "a function or a list of them"),
            ("limits", isinstance(self.limits, Limits), "Limits(…)"),
        ]
        for name, right, wanted in checks:
            if not right:
                raise ConfigError(f"{name} must be {wanted}, not {type(getattr(self, name)).__name__}.")
        if isinstance(self.tool_search, str):
            from ferrule.search.finder import embedder_for

            if not embedder_for(self.tool_search):
                raise ConfigError(f'tool_search must be True, False, "local" or an embedder, not {self.tool_search!r}.')
        if self._config is None and names_a_model(self.name):
            raise ConfigError(
                f'The first argument is the agent\'s name. For a model, write Agent("helper", config={self.name!r}).'
            )
        for layer in self.middleware:
            if isinstance(layer, type):
                raise ConfigError(f"The middleware {layer.__name__} is a class. Pass an instance: {layer.__name__}().")
            if not any(hasattr(layer, hook) for hook in ("on_run", "on_request", "on_call")):
                raise ConfigError(f"The middleware {layer!r} has no on_run, on_request or on_call method.")

    @property
    def _policies(self) -> tuple[Policy, ...]:
        if isinstance(self.policy, list | tuple):
            return tuple(self.policy)
        return () if self.policy is None else (self.policy,)  # type: ignore[return-value]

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

    def as_tool(self, *, input: Any = str, **options: Unpack[Options]) -> Tool:
        """This agent as a tool for another. It takes a task in words, or with `input`, arguments of that type.

        Naming it in `tools=` does the same with the default options.
        """
        from ferrule.loop.child_agents import AgentTool

        options.setdefault("name", legal_name(self.name))
        options.setdefault("description", f"Hand a task to the agent {self.name} and get its answer.{self._role}")
        tool = AgentTool(self.setup, self.close, input, **options)
        tool.returns = self._output.value_schema if self._output else {"type": "string"}
        return self._with_secrets(tool)

    def as_handoff(self, **options: Unpack[Options]) -> Tool:
        """A tool that passes the thread to this agent, with its history, for this turn and later ones."""
        from ferrule.loop.handoffs import HandoffTool

        options.setdefault("name", legal_name(f"transfer_to_{self.name}"))
        options.setdefault(
            "description", f"Pass this conversation to the agent {self.name}, who takes over.{self._role}"
        )
        return self._with_secrets(HandoffTool(self.name, self.registry, self.setup, self.close, **options))

    @property
    def _role(self) -> str:
        is_fixed = isinstance(self.instructions, str) and self.instructions
        return f" Its instructions: {clip(str(self.instructions), 500)}" if is_fixed else ""

    def _with_secrets(self, tool: Tool) -> Tool:
        tool.secrets = self.registry.secrets + (self._model.secrets if self._model else ())
        return tool

    @overload
    def replace(self, *, output: "TypeForm[T]", **changes: Unpack[AgentChanges]) -> "Agent[T, Deps]": ...
    @overload
    def replace(self, *, output: dict[str, Any], **changes: Unpack[AgentChanges]) -> "Agent[Any, Deps]": ...
    @overload
    def replace(self, **changes: Unpack[AgentChanges]) -> "Agent[Out, Deps]": ...
    def replace(self, **changes: Any) -> "Agent[Any, Any]":
        """A new agent with some of the constructor's arguments changed."""
        names = ("name", "instructions", "check", "store", "policy", "middleware", "limits", "tool_search")
        same = {name: getattr(self, name) for name in names}
        same |= {
            "config": self._config and (self._model or self._config),
            "tools": self.registry.copy(),
            "output": self._output or str,
        }
        return Agent(**same | changes)

    def conversation(
        self, thread: str | None = None, *, owner: str | None = None, history: Iterable[Message] = ()
    ) -> Conversation[Out, Deps]:
        """A new conversation, or with a store, the one named `thread`. `history` is a new one's past."""
        return Conversation(Runner.of_thread(self.setup, self.store, thread, owner, history))

    # Each comes in two forms for a type checker: `deps` may be left out only if `Deps` takes `None`.

    @overload
    async def ask(self: "Agent[Any, None]", prompt: Prompt, **options: Unpack[Turn]) -> Reply[Out, Deps]: ...
    @overload
    async def ask(self, prompt: Prompt, *, deps: Deps, **options: Unpack[Turn]) -> Reply[Out, Deps]: ...
    async def ask(
        self,
        prompt: Prompt,
        *,
        deps: Any = None,
        thread: str | None = None,
        owner: str | None = None,
        request_id: str | None = None,
    ) -> Reply[Out, Any]:
        """Run to an answer, a pause or a limit. A failed call never raises; a failed provider does."""
        return await self.conversation(thread, owner=owner).ask(prompt, deps=deps, request_id=request_id)

    @overload
    async def resume(self: "Agent[Any, None]", thread: str, **options: Unpack[Decisions]) -> Reply[Out, Deps]: ...
    @overload
    async def resume(self, thread: str, *, deps: Deps, **options: Unpack[Decisions]) -> Reply[Out, Deps]: ...
    async def resume(
        self,
        thread: str,
        *,
        deps: Any = None,
        owner: str | None = None,
        approve: Approve = (),
        deny: Deny = (),
        results: Results | None = None,
    ) -> Reply[Out, Any]:
        """Go on with a stored thread after a pause, a limit or a crash."""
        conversation = self.conversation(thread, owner=owner)
        return await conversation.resume(approve=approve, deny=deny, results=results, deps=deps)

    @overload
    def stream(self: "Agent[Any, None]", prompt: Prompt, **options: Unpack[Turn]) -> Stream[Reply[Out, Deps]]: ...
    @overload
    def stream(self, prompt: Prompt, *, deps: Deps, **options: Unpack[Turn]) -> Stream[Reply[Out, Deps]]: ...
    def stream(
        self,
        prompt: Prompt,
        *,
        deps: Any = None,
        thread: str | None = None,
        owner: str | None = None,
        request_id: str | None = None,
    ) -> Stream[Reply[Out, Any]]:
        """Like `ask`, with events as they happen: `async with agent.stream(prompt) as run`."""
        return self.conversation(thread, owner=owner).stream(prompt, deps=deps, request_id=request_id)

    @overload
    def ask_sync(self: "Agent[Any, None]", prompt: Prompt, **options: Unpack[Turn]) -> Reply[Out, Deps]: ...
    @overload
    def ask_sync(self, prompt: Prompt, *, deps: Deps, **options: Unpack[Turn]) -> Reply[Out, Deps]: ...
    def ask_sync(self, prompt: Prompt, *, deps: Any = None, **options: Unpack[Turn]) -> Reply[Out, Any]:
        return run_sync(self.ask(prompt, deps=deps, **options))

    @overload
    def resume_sync(self: "Agent[Any, None]", thread: str, **options: Unpack[Decisions]) -> Reply[Out, Deps]: ...
    @overload
    def resume_sync(self, thread: str, *, deps: Deps, **options: Unpack[Decisions]) -> Reply[Out, Deps]: ...
    def resume_sync(self, thread: str, *, deps: Any = None, **options: Unpack[Decisions]) -> Reply[Out, Any]:
        return run_sync(self.resume(thread, deps=deps, **options))

    @overload
    def stream_sync(
        self: "Agent[Any, None]", prompt: Prompt, **options: Unpack[Turn]
    ) -> SyncStream[Reply[Out, Deps]]: ...
    @overload
    def stream_sync(self, prompt: Prompt, *, deps: Deps, **options: Unpack[Turn]) -> SyncStream[Reply[Out, Deps]]: ...
    def stream_sync(self, prompt: Prompt, *, deps: Any = None, **options: Unpack[Turn]) -> SyncStream[Reply[Out, Any]]:
        return SyncStream(self.stream(prompt, deps=deps, **options))

    def setup(self, parent_model: Model | None = None) -> Setup:
        """The settings as the loop takes them. A child with no `config` uses its parent's model."""
        borrowed = parent_model if self._config is None else None
        return Setup(
            self.name,
            borrowed or self.model,
            self.registry,
            valid_unicode(self.instructions) if isinstance(self.instructions, str) else self.instructions,
            self._output,
            (self.check,) if self.check else (),
            self._policies,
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

    def close_sync(self) -> None:
        run_sync(self.close())

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close_sync()

    def __repr__(self) -> str:
        return f"Agent({self.name!r})"


def _typed_output(output: Any) -> "Output":
    from ferrule.tools.output import Output

    return output if isinstance(output, Output) else Output(output)


def _takes(function: Any, count: int) -> bool:
    """Whether it can be called with that many arguments."""
    try:
        inspect.signature(function).bind(*range(count))
    except TypeError:
        return False
    except ValueError:  # a built-in that does not say
        return True
    return True
