"""The journal's entries: the messages, and the facts about a run that the model does not see."""

from typing import Literal

from ferrule.core.messages import Assistant, Attempt, Record, ToolResult, ToolsLoaded, Usage, User

# "agent" is a child agent: after a crash it goes on from its own journal, yet it is never started twice.
Effect = Literal["read", "idempotent", "write", "agent"]
Ending = Literal["done", "paused", "limit", "failed"]

CHILD_CALL = "/"  # a child's pending call is known to its parent as PARENT_CALL/CHILD_CALL
CHILD_THREAD = "~>"  # a child's journal is the thread PARENT_THREAD~>PARENT_CALL


class Started(Record, frozen=True):
    """Written before a tool begins. `arguments` is the JSON that it runs with."""

    call_id: str
    name: str
    arguments: str
    effect: Effect
    source: str = ""
    repairs: tuple[str, ...] = ()
    at: float = 0.0

    @property
    def attempts(self) -> tuple[Attempt, ...]:
        """This call, if doing it twice could do harm."""
        return (Attempt(self.name, self.arguments, self.source),) if self.effect in ("write", "agent") else ()


class Asked(Record, frozen=True):
    """A call waits for a person. `version` identifies the tool and the schema that they are shown."""

    call_id: str
    name: str
    arguments: str
    reason: str = ""
    version: str = ""
    at: float = 0.0


class Decided(Record, frozen=True):
    """A person's answer. `arguments` is set when they edited them."""

    call_id: str
    approved: bool
    arguments: str | None = None
    reason: str = ""
    at: float = 0.0


class Offered(Record, frozen=True):
    """The tools that requests declare from here on, so that a resumed run declares the same ones."""

    names: tuple[str, ...]
    outline: str | None = None  # of the tools left out; set only when there are too many to send
    tools_size: int = 0  # in characters, like the next
    instructions_size: int = 0
    at: float = 0.0


class Compacted(Record, frozen=True):
    """The first `count` messages shrink: to `summary` if there is one, else by clearing their results."""

    count: int
    summary: str | None = None
    usage: tuple[Usage, ...] = ()  # of writing the summary
    window: int | None = None  # the true context size of `model`, if an overflow has shown it
    model: str = ""
    at: float = 0.0
    reader: str = "read_result"  # the tool that a cleared result points to


class Finished(Record, frozen=True):
    """A run stopped here. `detail` names the limit or the failure."""

    status: Ending
    detail: str = ""
    at: float = 0.0


Entry = User | Assistant | Started | Asked | Decided | ToolResult | ToolsLoaded | Offered | Compacted | Finished
