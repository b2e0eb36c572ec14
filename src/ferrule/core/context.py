"""What a user's code may know of the run that it is called in."""

from collections.abc import Sequence
from typing import Any, Generic, Protocol

from typing_extensions import TypeVar

from ferrule.core.entries import Entry, Nested, Path
from ferrule.core.limits import Limits
from ferrule.core.messages import Message
from ferrule.core.secrets import redact, redact_error
from ferrule.core.state import State
from ferrule.core.usage import Totals

Deps = TypeVar("Deps", default=Any, covariant=True)


class ModelInfo(Protocol):
    name: str
    provider: str
    base_url: str


class RunFacts:
    """What a context reads. The loop's `Run` is one; as it stands, it is no run at all, as in a unit test."""

    agent = ""
    model: ModelInfo | None = None
    owner: str | None = None
    path: Path = ()
    parent: "RunFacts | None" = None
    secrets: tuple[str, ...] = ()
    limits = Limits()

    def __init__(self, deps: Any = None, thread: str = "", owner: str | None = None) -> None:
        self.deps, self.thread, self.owner, self.state = deps, thread, owner, State()

    @property
    def entries(self) -> Sequence[Entry]:
        """The whole thread's."""
        return ()

    async def read_entries(self, start: int) -> Sequence[Entry]:
        return ()

    @property
    def recent_entries(self) -> Sequence[Entry]:
        """At least those of the open batch."""
        return ()


class RunContext(Generic[Deps]):
    """A read-only view of a run. `RunContext(deps)` makes one for a unit test."""

    _run: RunFacts

    def __init__(self, deps: Deps = None, *, thread: str = "", owner: str | None = None) -> None:  # type: ignore[assignment]
        self._run = RunFacts(deps, thread, owner)

    @property
    def deps(self) -> Deps:
        """What was passed to `ask` or `resume`."""
        return self._run.deps  # type: ignore[no-any-return]

    @property
    def thread(self) -> str:
        """The conversation's name. A child agent's is its parent's with the call's id added."""
        return self._run.thread

    @property
    def owner(self) -> str | None:
        """The user whose thread it is, if it has one."""
        return self._run.owner

    @property
    def agent(self) -> str:
        """The name of the agent that is at work."""
        return self._run.agent

    @property
    def model(self) -> ModelInfo | None:
        """Its model, with `name`, `provider` and `base_url`."""
        return self._run.model

    @property
    def limits(self) -> Limits:
        return self._run.limits

    @property
    def messages(self) -> Sequence[Message]:
        """What this agent's model is shown, up to its latest message."""
        return self._run.state.history

    @property
    def entries(self) -> Sequence[Entry]:
        """This agent's journal so far, with the work under its calls as `Nested` entries."""
        path, depth = self._run.path, len(self._run.path)
        if not path:
            return self._run.entries
        own = (entry for entry in self._run.recent_entries if type(entry) is Nested and entry.path[:depth] == path)
        return tuple(Nested(each.path[depth:], each.entry) if each.path != path else each.entry for each in own)

    async def read_entries(self, start: int = 0) -> Sequence[Entry]:
        """`entries[start:]`, without blocking if the older ones of a long thread have to be read from the store."""
        return self.entries[start:] if self._run.path else await self._run.read_entries(start)

    @property
    def usage(self) -> Totals:
        """The requests since the user last spoke, those of child agents included."""
        return Totals(self._run.state.usage)

    @property
    def parent(self) -> "RunContext[Deps] | None":
        """The run whose call this one is under."""
        return context_of(self._run.parent) if self._run.parent else None

    @property
    def root(self) -> "RunContext[Deps]":
        """The run that the user began."""
        return self.parent.root if self.parent else self

    def redact(self, text: str, *, error: bool = False) -> str:
        """The text without the secrets that Ferrule keeps out of results, or with `error`, out of errors."""
        return redact_error(text, self._run.secrets) if error else redact(text, self._run.secrets)


def context_of(run: RunFacts) -> RunContext[Any]:
    context: RunContext[Any] = RunContext.__new__(RunContext)
    context._run = run
    return context
