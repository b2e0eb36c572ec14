"""The journal's entries: the messages, and the facts about a run that the model does not see.

A thread has one journal. What happens under a call, such as a child agent's work, is in it as `Nested` entries.
"""

from collections.abc import Iterable
from typing import Any, Literal

from msgspec import Struct

from ferrule.core.canonical import digest, value_of
from ferrule.core.messages import Assistant, Call, Media, Record, Status, ToolResult, ToolsLoaded, Usage, User

# A "composite" call has no effects but the calls under it, so it can be entered again and go on from the journal.
Effect = Literal["read", "idempotent", "write", "composite"]
Ending = Literal["done", "paused", "limit", "failed"]
Path = tuple[str, ...]  # the ids of the calls above something, outermost first

CANCELLED = "cancelled"  # the detail of a run's ending
CHILD_CALL = "/"  # a pending call under another is known to the user as PARENT_CALL/CHILD_CALL
CHILD_THREAD = "~>"  # the work under a call is known as the thread PARENT_THREAD~>PARENT_CALL


class ToolId(Struct, frozen=True):
    """Which tool a call is bound to, in any process and under whatever name the model knows it by."""

    name: str
    source: str = ""  # the label of its toolset, if the name alone may not be unique
    origin: str = ""  # a digest of where its toolset sends calls

    def matches(self, present: "ToolId") -> bool:
        """Whether this journalled identity means that tool."""
        return (self.name, self.source) == (present.name, present.source) and self.origin in ("", present.origin)


class Called(Record, frozen=True, tag="Called"):
    """Code made a call, not a model."""

    call: Call
    at: float = 0.0


class Resolved(Record, frozen=True, tag="Resolved"):
    """Which tool and arguments a call meant, where its name might mean another by the time that it is resumed."""

    call_id: str
    name: str
    arguments: str
    source: str = ""
    origin: str = ""
    at: float = 0.0


class Asked(Record, frozen=True, tag="Asked"):
    """A call waits for a person's approval, or for its result from outside.

    `version` identifies the tool and the schema that they are shown.
    """

    call_id: str
    name: str
    arguments: str
    reason: str = ""
    version: str = ""
    at: float = 0.0
    source: str = ""
    origin: str = ""
    had_deps: bool = False
    kind: Literal["approval", "result"] = "approval"


class Supplied(Struct, frozen=True, omit_defaults=True):
    """A result from outside, as it was given."""

    status: Status
    text: str
    media: tuple[Media, ...] = ()
    is_json: bool = False
    data: Any = None
    final: bool = False
    internal: bool = False

    @property
    def value(self) -> Any:
        return value_of(self.text, self.is_json)


class Decided(Record, frozen=True, tag="Decided"):
    """A person's answer. `arguments` is set when they edited them."""

    call_id: str
    approved: bool
    arguments: str | None = None
    reason: str = ""
    at: float = 0.0
    result: Supplied | None = None  # if that is what the call waited for


class Reopened(Record, frozen=True, tag="Reopened"):
    """The call could not start, so its decision is not spent and its question stands again."""

    call_id: str
    at: float = 0.0


class Started(Record, frozen=True, tag="Started"):
    """Written before a tool begins. `arguments` is the JSON that it runs with, and `key` its `call_key`."""

    call_id: str
    name: str
    arguments: str
    effect: Effect | Literal["agent"]  # format 1's word for "composite"
    source: str = ""
    repairs: tuple[str, ...] = ()
    at: float = 0.0
    origin: str = ""
    key: str = ""
    trusted: bool = False  # the tool's label at the time
    builtin: bool = False  # the tool is one of Ferrule's own


class InDoubt(Record, frozen=True, tag="InDoubt"):
    """The call's latest attempt may have taken effect, whatever result the call goes on to get."""

    call_id: str
    at: float = 0.0
    succeeded: bool = False  # it did, but middleware made a failure of it


class Offered(Record, frozen=True, tag="Offered"):
    """The tools that requests declare from here on, so that a resumed run declares the same ones."""

    names: tuple[str, ...]
    outline: str | None = None  # of the tools left out; set only when there are too many to send
    tools_size: int = 0  # in characters, like the next
    instructions_size: int = 0
    at: float = 0.0


class Hidden(Record, frozen=True, tag="Hidden"):
    """The tools that middleware takes out of requests from here on. They cannot be called."""

    names: tuple[str, ...]
    at: float = 0.0


class Discarded(Record, frozen=True, tag="Discarded"):
    """A request that middleware made, and whose message it did not keep."""

    usage: Usage
    at: float = 0.0


class Compacted(Record, frozen=True, tag="Compacted"):
    """The first `count` messages shrink: to `summary` if there is one, else by clearing their results."""

    count: int
    summary: str | None = None
    usage: tuple[Usage, ...] = ()  # of writing the summary
    window: int | None = None  # the true context size of `model`, if an overflow has shown it
    model: str = ""
    at: float = 0.0
    reader: str = "read_result"  # the tool that a cleared result points to
    cut_to: int | None = None  # characters that each result keeps, if they are cut shorter and not cleared


class Withdrawn(Record, frozen=True, tag="Withdrawn"):
    """The latest prompt was stopped before any model answered it. It leaves the messages, so it is not sent later."""

    at: float = 0.0


class Omitted(Record, frozen=True, tag="Omitted"):
    """A provider refused these media, results or messages. A note stands in for each from here on."""

    note: str
    media: tuple[int, ...] = ()  # by their checksums
    results: tuple[str, ...] = ()  # by their calls' ids
    at: float = 0.0
    messages: tuple[int, ...] = ()  # the user's or the model's, by their checksums


class Forked(Record, frozen=True, tag="Forked"):
    """The entries so far were copied from `source`, in which the calls of `in_doubt` were made after them."""

    source: str
    in_doubt: tuple[Started, ...] = ()
    at: float = 0.0


class Owned(Record, frozen=True, tag="Owned"):
    """The thread is this user's alone. It can only be a journal's first entry."""

    owner: str
    at: float = 0.0


class Assigned(Record, frozen=True, tag="Assigned"):
    """The agent that answers from here on."""

    agent: str
    at: float = 0.0


class Detached(Record, frozen=True, tag="Detached"):
    """The run that begins here is to go on without its caller. If it dies, an agent like this one may carry it on."""

    agent: str
    had_deps: bool = False
    had_tools: bool = False
    on_workers: bool = False  # they carry it on, and nobody else
    at: float = 0.0


class Retracted(Record, frozen=True, tag="Retracted"):
    """Watchers may have seen the start of a message that will not be finished."""

    at: float = 0.0


class Finished(Record, frozen=True, tag="Finished"):
    """A run stopped here. `detail` names the limit or the failure."""

    status: Ending
    detail: str = ""
    at: float = 0.0
    aborted: bool = False  # the user's code raised `Abort`
    by_user: bool = False  # it was cancelled on purpose, and not by a caller that went away

    @property
    def is_cancelled(self) -> bool:
        """A cancelled run's status is "failed"."""
        return self.detail == CANCELLED and not self.aborted


CallEntry = Called | Resolved | Asked | Decided | Reopened | Started | InDoubt | ToolResult
PromptEntry = ToolsLoaded | Offered | Hidden | Compacted | Withdrawn | Omitted
RunEntry = Owned | Forked | Assigned | Detached | Retracted | Finished
PlainEntry = User | Assistant | Discarded | RunEntry | CallEntry | PromptEntry


class Nested(Record, frozen=True, tag="Nested"):
    """An entry of the work under a call."""

    path: Path
    entry: PlainEntry

    @property
    def at(self) -> float:
        return self.entry.at


Entry = PlainEntry | Nested


def unnest(entry: Entry) -> tuple[Path, PlainEntry]:
    return (entry.path, entry.entry) if isinstance(entry, Nested) else ((), entry)


def usage_in(entry: Entry) -> tuple[Usage, ...]:
    """The model requests that an entry stands for."""
    plain = entry.entry if isinstance(entry, Nested) else entry
    if isinstance(plain, Assistant | Discarded):
        return (plain.usage,)
    return plain.usage if isinstance(plain, Compacted) else ()


def thread_under(thread: str, path: Path) -> str:
    return CHILD_THREAD.join((thread, *path))


def root_thread(thread: str) -> str:
    """The conversation that a child agent's thread is part of."""
    return thread.partition(CHILD_THREAD)[0]


def by_thread(thread: str, entries: Iterable[Entry]) -> dict[str, list[PlainEntry]]:
    """The thread's own entries, and those under each of its calls as a thread of their own."""
    family: dict[str, list[PlainEntry]] = {thread: []}
    for path, entry in map(unnest, entries):
        family.setdefault(thread_under(thread, path), []).append(entry)
    return family


def tool_id(entry: Resolved | Asked | Started) -> ToolId:
    return ToolId(entry.name, entry.source, entry.origin)


def call_key(thread: str, made_at: float, call_id: str) -> str:
    """The time sets it apart from a call of the same id in a deleted thread of the same name."""
    return digest([thread, made_at, call_id])
