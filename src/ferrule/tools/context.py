"""What a tool may ask to be given besides its arguments."""

from collections.abc import Awaitable, Callable
from typing import Any, Generic

from typing_extensions import TypeVar

Deps = TypeVar("Deps", default=Any)
Reporter = Callable[[str, float | None, float | None], None]


class Context(Generic[Deps]):
    """Annotate a tool's parameter with this to have it filled in. The model does not see the parameter."""

    # Outside a run, asks a person about an agent's call, given the tool, the agent, the arguments and the reason.
    approver: Callable[[str, str, dict[str, Any], str], Awaitable[bool]] | None = None

    def __init__(
        self,
        deps: Deps = None,  # type: ignore[assignment]
        *,
        call_key: str = "",
        call_id: str = "",
        thread: str = "",
        turn: str = "",
        approved: bool = False,
        on_progress: Reporter | None = None,
    ) -> None:
        self.deps = deps
        self.call_id = call_id  # as in the call's events
        self.thread = thread
        self.approved = approved  # a person approved this very call
        self._call_key = call_key
        self._turn = turn
        self._on_progress = on_progress

    @property
    def call_key(self) -> str:
        """Unique to this call and the same after a resume, so it can serve as an idempotency key."""
        return self._call_key

    @property
    def turn(self) -> str:
        """The same for every call since the user last spoke, those of child agents included."""
        return self._turn

    def progress(self, message: str = "", done: float | None = None, total: float | None = None) -> None:
        """Tell whoever streams the run how the call is going. Safe to call from any thread."""
        if self._on_progress:
            self._on_progress(message, done, total)
