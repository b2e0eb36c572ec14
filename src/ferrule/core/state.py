"""What a journal amounts to: the messages, the open calls, and the work under each. `fold` builds it."""

from collections.abc import Iterator

from msgspec import Struct, field

from ferrule.core.doubts import Doubts
from ferrule.core.entries import (
    CHILD_CALL,
    Asked,
    Decided,
    Finished,
    Offered,
    Path,
    Resolved,
    Started,
)
from ferrule.core.messages import Assistant, Call, Message, ToolResult, Usage, User


class Question(Struct):
    asked: Asked
    rewritten: bool  # it is about arguments that middleware made
    decision: Decided | None = None


class CallState(Struct):
    """One call of the open batch."""

    call: Call
    made_at: float
    by_model: bool = True
    resolved: Resolved | None = None
    questions: tuple[Question, ...] = ()
    attempts: tuple[Started, ...] = ()
    running: bool = False  # nothing is known yet of how the latest attempt ended
    in_doubt: bool = False  # an attempt may have taken effect
    inner: "State | None" = None
    result: ToolResult | None = None

    @property
    def started(self) -> Started | None:
        return self.attempts[-1] if self.attempts else None

    @property
    def decision(self) -> Decided | None:
        return self.questions[-1].decision if self.questions else None

    @property
    def waiting(self) -> bool:
        return bool(self.questions) and not self.decision and not self.result

    @property
    def binding(self) -> Resolved | Asked | Started | None:
        """The entry that says which tool it means, once one does."""
        return self.started or (self.questions[-1].asked if self.questions else self.resolved)

    @property
    def name(self) -> str:
        """The tool's own, even if the model called it by another."""
        return (self.result or self.binding or self.call).name


class Spending(Struct):
    """What counts against `Limits`, the work under calls included."""

    steps: int = 0
    tokens: int = 0
    requests: list[Usage] = []


class State(Struct):
    """One agent's conversation, or the calls that one tool has made."""

    doubts: Doubts = field(default_factory=Doubts)  # one for the whole tree
    nested: bool = False
    owner: str | None = None
    agent: str = ""
    messages: list[Message] = []
    batch: dict[str, CallState] = {}
    unanswered: int = 0
    results: dict[str, ToolResult] = {}  # of every call so far, by id, as they first were
    request: User | None = None  # the user's latest message
    last: Assistant | None = None  # the model's latest message, until something answers it
    finished: Finished | None = None  # set while that is the latest entry
    effects: list[Started] = []  # if nested, the calls that took effect, in case the call above never reports them
    # What the model is shown.
    offered: Offered | None = None
    hidden: frozenset[str] = frozenset()
    loaded: set[str] = set()  # the tools in `ToolsLoaded` messages
    held: list[Message] = []  # those that came during the open batch, and follow its results
    size: int = 0  # of the messages, in bytes
    counted: tuple[int, int] = (0, 0)  # the provider's last count of input tokens, and `size` at that time
    windows: dict[str, int] = {}  # by model, as overflows have shown them
    handles: bool = False  # whether some result was cut or cleared
    kept: int = 0  # characters of whole results
    # The rest is about the current turn: it starts afresh when the user speaks.
    usage: list[Usage] = []
    spent: Spending = field(default_factory=Spending)  # also starts afresh when a limit has stopped a run
    failures: dict[tuple[str, str], int] = {}  # by tool name and raw arguments
    corrections: int = 0  # notes to the model about its answer
    malformed: int = 0  # messages in a row that the provider rejected

    @property
    def searching(self) -> bool:
        return self.offered is not None and self.offered.outline is not None

    def under(self, path: Path) -> "State":
        """The state of the work under the open call at `path`."""
        state = self
        for call_id in path:
            call = state.batch[call_id]
            assert call.inner
            state = call.inner
        return state


def open_calls(state: State, path: Path = ()) -> Iterator[tuple[Path, CallState]]:
    """The calls with no result at any depth, each after those under it."""
    for call in list(state.batch.values()):
        if not call.result:
            if call.inner:
                yield from open_calls(call.inner, (*path, call.call.id))
            yield path, call


def waiting_calls(state: State) -> dict[str, tuple[Path, CallState]]:
    """The calls that wait for a person, by the id that answers them."""
    return {question_id(path, call): (path, call) for path, call in open_calls(state) if call.waiting}


def question_id(path: Path, call: CallState) -> str:
    """A call's second question has an id of its own, so that an answer sent twice does not decide it unseen."""
    call_id = CHILD_CALL.join((*path, call.call.id))
    return call_id if len(call.questions) == 1 else f"{call_id}~{len(call.questions)}"
