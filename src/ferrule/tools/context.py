"""What a tool may ask to be given besides its arguments."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Protocol

from ferrule.core.context import Deps, RunContext
from ferrule.core.errors import ConfigError
from ferrule.core.messages import ToolResult
from ferrule.core.schemas import Schema
from ferrule.core.text import head_and_tail
from ferrule.tools.returns import outcome_of
from ferrule.tools.serialization import describe

Reporter = Callable[[str, float | None, float | None], None]


class PreparedCall(Protocol):
    """A composite tool's call that has its id, and so its place in the journal, but need not have run."""

    @property
    def is_new(self) -> bool:
        """Whether the journal has yet to hear of it."""

    @property
    def has_waited(self) -> bool:
        """Whether it has ever waited for an approval or for a result from outside."""

    @property
    def result(self) -> ToolResult | None:
        """Its result, once it has one."""

    async def run(self) -> None:
        """Take it as far as it can go: to its result, or to a question."""

    def value(self) -> Any:
        """Return or raise what `Context.call` would."""


class _NamedTool(Protocol):
    """A `Tool`, whose module imports this one."""

    name: str
    parameters: Schema


class _ToolMaker(Protocol):
    """An agent."""

    def as_tool(self) -> _NamedTool: ...


Callee = str | Callable[..., Any] | _NamedTool | _ToolMaker  # what a composite tool may call


class CallMaker(Protocol):
    """The loop's side of a composite call."""

    @property
    def unrepeated(self) -> Collection[str]: ...

    def prepare(self, given: Callee, arguments: Mapping[str, Any]) -> PreparedCall: ...


class Context(RunContext[Deps]):
    """Annotate a tool's parameter with this to have it filled in. The model does not see the parameter."""

    call_maker: CallMaker | None = None  # set while a composite call runs
    # A tool may set it. If the call is cancelled or times out, the model is shown what it returns.
    partial_result: Callable[[], str] | None = None

    def __init__(
        self,
        deps: Deps = None,  # type: ignore[assignment]
        *,
        call_key: str = "",
        call_id: str = "",
        thread: str = "",
        owner: str | None = None,
        turn: str = "",
        approved: bool = False,
        on_progress: Reporter | None = None,
    ) -> None:
        super().__init__(deps, thread=thread, owner=owner)
        self.call_id = call_id  # as in the call's events
        self.approved = approved  # a person approved this very call
        self._call_key = call_key
        self._turn = turn
        self._on_progress = on_progress

    @property
    def call_key(self) -> str:
        """An idempotency key: unique to this call, and the same when it is resumed or repeated while in doubt."""
        return self._call_key

    @property
    def turn(self) -> str:
        """The same for every call since the user last spoke, those of child agents included."""
        return self._turn

    @property
    def made_at(self) -> float:
        """When the call was made, as `time.time()` gave it. It is the same when the call is resumed."""
        return 0.0

    @property
    def is_replaying(self) -> bool:
        """Whether this composite call was resumed, and has yet to repeat some of its earlier calls."""
        return bool(self.call_maker and self.call_maker.unrepeated)

    @property
    def inner_results(self) -> Sequence[ToolResult]:
        """Those of the calls that this composite call has made so far."""
        return ()

    @property
    def timed_out(self) -> bool:
        """Whether the call has run out of time."""
        return False

    def progress(self, message: str = "", done: float | None = None, total: float | None = None) -> None:
        """Tell whoever streams the run how the call is going. Safe to call from any thread."""
        if self._on_progress:
            self._on_progress(message, done, total)

    async def call(self, tool: Callee, arguments: Mapping[str, Any] | None = None, /) -> Any:
        """In a composite tool, call a `Tool` or a function as a model would, and return its value as plain JSON.

        Raises `ToolError` unless it succeeds, and `Suspended` if it must wait for a person.
        """
        call = self.prepare(tool, arguments)
        await call.run()
        return call.value()

    def prepare(self, tool: Callee, arguments: Mapping[str, Any] | None = None, /) -> PreparedCall:
        """The first step of `call`, for a tool that decides for itself when its calls run and when it pauses."""
        if not self.call_maker:
            raise ConfigError('Context.call works only within a run, in a tool with effect="composite".')
        return self.call_maker.prepare(tool, arguments or {})

    def text_of(self, value: Any) -> str:
        """A tool's value or exception as a model is shown it: without secrets, and cut to size."""
        if isinstance(value, BaseException):
            text = self.redact(describe(value), error=True)
        else:
            text = self.redact(outcome_of(value).text)
        return head_and_tail(text, self.limits.result_size)
