"""What a tool may ask to be given besides its arguments."""

from collections.abc import Callable, Mapping
from typing import Any

from ferrule.core.context import Deps, RunContext
from ferrule.core.errors import ConfigError
from ferrule.core.text import head_and_tail
from ferrule.tools.returns import outcome_of
from ferrule.tools.serialization import describe

Reporter = Callable[[str, float | None, float | None], None]


class Context(RunContext[Deps]):
    """Annotate a tool's parameter with this to have it filled in. The model does not see the parameter."""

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
    def timed_out(self) -> bool:
        """Whether the call has run out of time."""
        return False

    def progress(self, message: str = "", done: float | None = None, total: float | None = None) -> None:
        """Tell whoever streams the run how the call is going. Safe to call from any thread."""
        if self._on_progress:
            self._on_progress(message, done, total)

    async def call(self, tool: Any, arguments: Mapping[str, Any] | None = None, /) -> Any:
        """In a composite tool, call a `Tool` or a function as a model would, and return its value as plain JSON.

        Raises `ToolError` unless it succeeds, and `Suspended` if it must wait for a person.
        """
        raise ConfigError('Context.call works only within a run, in a tool with effect="composite".')

    def text_of(self, value: Any) -> str:
        """A tool's value or exception as a model is shown it: without secrets, and cut to size."""
        if isinstance(value, BaseException):
            text = self.redact(describe(value), error=True)
        else:
            text = self.redact(outcome_of(value).text)
        return head_and_tail(text, self.limits.result_size)
