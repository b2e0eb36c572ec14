"""How a run ended, as its journal had it at that moment. A `Reply` adds the ways to go on."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from itertools import takewhile
from typing import Any, Generic

from typing_extensions import TypeVar

from ferrule.core.entries import CANCELLED, Asked, Ending, Entry, unnest
from ferrule.core.errors import Abort, Cancelled, ConfigError, FerruleError, NotFinished, ResumeError, RunFailed
from ferrule.core.events import Pending
from ferrule.core.lasting_events import pending
from ferrule.core.messages import Assistant, Citation, Message, Text, is_prompt
from ferrule.core.text import clip
from ferrule.core.usage import Totals
from ferrule.loop.journal import Journal
from ferrule.loop.outputs import Answer, answer_of
from ferrule.loop.run import Run, Setup

Out = TypeVar("Out", default=str)


class RunResult(Generic[Out]):
    """`setup` is that of the agent that was asked, and `run` is given if it took place in this process."""

    def __init__(self, journal: Journal, setup: Setup, run: Run | None = None) -> None:
        state, ending = journal.state, journal.state.ending
        self.thread = journal.thread
        self.agent = state.handed_to or setup.name  # the one that has the conversation now
        self.status: Ending = ending.status if ending else "failed"
        self.reason = ending.detail if ending else CANCELLED  # the limit or the failure
        self.messages: tuple[Message, ...] = state.history
        self.pending: list[Pending] = pending(state)
        self.usage = Totals(state.usage)  # since the user last spoke, child agents included
        if run:
            setup = run.setup
        elif state.handed_to:
            from ferrule.loop.handoffs import setup_after_handoff

            with suppress(ConfigError):  # a client of workers need not know the other agents
                setup = setup_after_handoff(setup, state.handed_to)
        self._ending = ending
        self._answer = answer_of(state, setup.output, run.final if run else {})
        self._entries = journal.entries
        self._known = _known_length(journal)

    @property
    def text(self) -> str:
        """The answer. Raises `NotFinished` unless the status is "done"."""
        return self._require_answer().text

    @cached_property
    def output(self) -> Out:
        """The answer as the agent's `output` type. Raises `NotFinished` unless the status is "done"."""
        return self._require_answer().value()  # type: ignore[no-any-return]

    @property
    def citations(self) -> list[Citation]:
        """The sources that the provider has named since the user last spoke, each once."""
        turn = takewhile(lambda each: not is_prompt(each), reversed(self.messages))
        parts = [part for each in reversed(list(turn)) if isinstance(each, Assistant) for part in each.parts]
        return list(dict.fromkeys(cited for part in parts if isinstance(part, Text) for cited in part.citations))

    @property
    def entries(self) -> list[Entry]:
        """The thread's whole journal up to this reply. That of a long thread is read from its store now."""
        return self._entries[:]

    def _require_answer(self) -> Answer:
        if self.status != "done" or not self._answer:
            raise NotFinished(f"There is no answer yet. {self}")
        return self._answer

    def __str__(self) -> str:
        if self.status == "done":
            return self.text
        if self.status == "paused":
            wanted = "a result for" if all(call.kind == "result" for call in self.pending) else "a decision on"
            calls = (f"\n  {call.id}: {call.name}({clip(repr(call.arguments), 200)})" for call in self.pending)
            return f"Paused. Resume with {wanted}:{''.join(calls)}"
        return f"Stopped at {self.reason}. Resume to go on." if self.status == "limit" else f"Failed: {self.reason}"

    def __repr__(self) -> str:
        return f"Reply({self.status}, {clip(str(self), 200)!r})"


def raise_if_failed(result: RunResult[Any], if_unfinished: str = "Resume it to go on.") -> None:
    """Raise the error of a run that took place elsewhere, as far as its journal tells."""
    if result.status != "failed":
        return
    error: FerruleError
    if not result._ending:
        error = RunFailed(f"The run is unfinished, and nobody is carrying it out. {if_unfinished}")
    elif result._ending.aborted:
        error = Abort(result.reason)
    elif result._ending.is_cancelled:
        error = Cancelled("The run was cancelled.")
    else:
        error = RunFailed(f"The run failed: {result.reason}")
    error.reply = result  # type: ignore[assignment]
    raise error


def require_latest(result: RunResult[Any], journal: Journal) -> None:
    """Since this result, people may have made decisions, but nothing may have been said or run."""
    known, known_now = result._known, _known_length(journal)
    since: Sequence[Entry]
    if journal.start < known <= known_now:
        last, *since = journal.entries[known - 1 : known_now]
        is_same_thread = last.at == result._entries[known - 1].at
    else:
        is_same_thread, since = not known, journal.recent[:known_now]
    if not is_same_thread or any(isinstance(unnest(entry)[1], Message | Asked) for entry in since):
        raise ResumeError(
            "This reply has been resumed or answered already. To go on from the conversation's end, use "
            "reply.conversation; to go on from this reply in a new one, use reply.fork()."
        )


def _known_length(journal: Journal) -> int:
    """How many of its entries others can know of."""
    return journal.saved if journal.store else journal.length
