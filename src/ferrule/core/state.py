"""What a journal amounts to: the messages, the open calls, and the work under each. `fold` builds it."""

from collections.abc import Iterator
from typing import Any
from zlib import crc32

from msgspec import Struct, field
from msgspec.structs import replace

from ferrule.core.doubts import Doubts
from ferrule.core.entries import (
    CHILD_CALL,
    Asked,
    Decided,
    Detached,
    Finished,
    Offered,
    Path,
    Resolved,
    Started,
)
from ferrule.core.messages import Assistant, Call, Message, ToolResult, ToolsLoaded, Usage, User
from ferrule.core.tokens import BYTES_PER_TOKEN


class QuestionState(Struct):
    asked: Asked
    rewritten: bool  # it is about arguments that middleware made
    decision: Decided | None = None


class CallState(Struct):
    """One call of the open batch."""

    call: Call
    made_at: float
    by_model: bool = True
    resolved: Resolved | None = None
    questions: tuple[QuestionState, ...] = ()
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
    def is_outside(self) -> bool:
        """Whether it has been handed out, to get its result from outside."""
        return bool(self.questions) and self.questions[-1].asked.kind == "result"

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
    agent: str = ""  # if nested, the child's name
    handed_to: str = ""  # the agent that has taken the conversation over
    messages: list[Message] = []
    batch: dict[str, CallState] = {}
    unanswered: int = 0
    results: dict[str, ToolResult] = {}  # of every call since the checkpoint, by id, as they first were
    result_count: int = 0  # of those before it too
    request_ids: set[str] = set()  # of the prompts since the checkpoint
    past_ids: bytes = b""  # a checksum of each call's id and each request's before it
    data: dict[str, Any] = {}  # of the results among the messages, which are kept without it
    request: User | None = None  # the user's latest message
    last: Assistant | None = None  # the model's latest message, until something answers it
    final: ToolResult | None = None  # the result that is the turn's answer
    withdrawn: User | None = None  # the prompt that was stopped, until another comes
    finished: Finished | None = None  # set while nothing has happened since
    detached: Detached | None = None  # set until that run has an ending
    length: int = 0  # of the journal
    shown: int = 0  # how many entries the messages stand for; the results of an open batch are not among them
    turn_start: int = 0  # the index of the latest prompt
    effects: list[Started] = []  # if nested, the calls that took effect, in case the call above never reports them
    # What the model is shown.
    offered: Offered | None = None
    hidden: frozenset[str] = frozenset()
    loaded: set[str] = set()  # the tools in `ToolsLoaded` messages
    held: list[Message] = []  # those that came during the open batch, and follow its results
    size: int = 0  # of the messages, in bytes
    counted: tuple[int, int] = (0, 0)  # the provider's last count of input tokens, and `size` at that time
    bytes_per_token: float = BYTES_PER_TOKEN  # less while the provider's counts show that the text is dense
    has_media: bool = False  # among the messages
    new_media: bool = False  # whether any have come since that count, which then says nothing of the text
    stalled: bool = False  # a run has failed since the model's latest message
    uncompacted: list[Message] | None = None  # the messages, if they were compacted for a prompt that has no answer yet
    windows: dict[str, int] = {}  # by model, as overflows have shown them
    handles: bool = False  # whether some result was cut or cleared
    kept: int = 0  # characters of whole results
    # The rest is about the current turn: it starts afresh when the user speaks.
    usage: list[Usage] = []
    spent: Spending = field(default_factory=Spending)  # also starts afresh when a limit has stopped a run
    failures: dict[str, int] = {}  # by `failure_key`
    corrections: int = 0  # notes to the model about its answer
    malformed: int = 0  # messages in a row that the provider rejected

    @property
    def ending(self) -> Finished | None:
        """How the last run ended, unless another has been promised since."""
        return None if self.detached else self.finished

    @property
    def searching(self) -> bool:
        return self.offered is not None and self.offered.outline is not None

    @property
    def history(self) -> tuple[Message, ...]:
        """The messages as the application sees them, with each result's `data`."""
        if not self.data:
            return tuple(self.messages)
        return tuple(
            replace(each, data=self.data[each.call_id])
            if type(each) is ToolResult and each.call_id in self.data
            else each
            for each in self.messages
        )

    @property
    def awaits_first_answer(self) -> bool:
        """Whether nothing but tools' definitions has followed the user's latest words."""
        latest = next((message for message in reversed(self.messages) if type(message) is not ToolsLoaded), None)
        return isinstance(latest, User) and (latest is self.request or bool(latest.steered))

    def had(self, id: str) -> bool:
        """Whether a call or a request before the checkpoint may have had this id."""
        return bool(self.past_ids) and checksum(id) in self.past_ids

    def under(self, path: Path) -> "State":
        """The state of the work under the open call at `path`."""
        state = self
        for call_id in path:
            call = state.batch[call_id]
            assert call.inner
            state = call.inner
        return state


def checksum(id: str) -> bytes:
    return crc32(id.encode(errors="replace")).to_bytes(4)


def failure_key(call: Call) -> str:
    return f"{call.name}({call.arguments})"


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
    is_plain = len(call.questions) == 1 or call.questions[-1].asked.kind == "result"  # which no approval can answer
    return call_id if is_plain else f"{call_id}~{len(call.questions)}"
