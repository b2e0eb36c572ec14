"""A conversation with an agent, and the reply that each of its runs ends with."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from itertools import takewhile
from typing import Any, Generic

from typing_extensions import TypeVar

from ferrule.bridge import run_sync
from ferrule.core.entries import Ending, Entry
from ferrule.core.errors import FerruleError, NotFinished, ResumeError
from ferrule.core.events import Pending
from ferrule.core.messages import Message
from ferrule.core.protocols import Sink
from ferrule.core.text import clip
from ferrule.loop.advance import drive
from ferrule.loop.inputs import Approve, Deny, Prompt, decide, speak, user_message
from ferrule.loop.journal import Journal
from ferrule.loop.run import Run, Setup, pending, spent
from ferrule.loop.stream import Stream, SyncStream
from ferrule.models.prices import Totals

Out = TypeVar("Out", default=str)


class Conversation(Generic[Out]):
    """One thread, which outlives a cancelled or failed run. Get it from `agent.conversation()`.

    Left out, `deps` stays what it last was. It is held in memory and never stored.
    """

    def __init__(self, setup: Callable[[], Setup], journal: Journal) -> None:
        self._setup = setup
        self._journal = journal
        self._deps: Any = None

    @property
    def thread(self) -> str:
        return self._journal.thread

    @property
    def messages(self) -> tuple[Message, ...]:
        """The history as of the latest run made through this object."""
        return tuple(self._journal.state.messages)

    async def ask(self, prompt: Prompt, *, deps: Any = None) -> "Reply[Out]":
        """Say something and run to an answer, a pause or a limit. Calls that were pending are closed."""
        return await self._run(partial(speak, message=user_message(prompt)), deps)

    async def resume(self, *, approve: Approve = (), deny: Deny = (), deps: Any = None) -> "Reply[Out]":
        """Go on after a pause, a limit, a failure or a crash."""
        return await self._run(lambda run: decide(run.journal, approve, deny), deps)

    def stream(self, prompt: Prompt, *, deps: Any = None) -> "Stream[Reply[Out]]":
        return self._stream(partial(speak, message=user_message(prompt)), deps)

    def stream_resume(self, *, approve: Approve = (), deny: Deny = (), deps: Any = None) -> "Stream[Reply[Out]]":
        return self._stream(lambda run: decide(run.journal, approve, deny), deps)

    def ask_sync(self, prompt: Prompt, *, deps: Any = None) -> "Reply[Out]":
        return run_sync(self.ask(prompt, deps=deps))

    def resume_sync(self, *, approve: Approve = (), deny: Deny = (), deps: Any = None) -> "Reply[Out]":
        return run_sync(self.resume(approve=approve, deny=deny, deps=deps))

    def stream_sync(self, prompt: Prompt, *, deps: Any = None) -> "SyncStream[Reply[Out]]":
        return SyncStream(self.stream(prompt, deps=deps))

    def _stream(self, begin: Callable[[Run], None], deps: Any) -> "Stream[Reply[Out]]":
        return Stream(partial(self._run, begin, deps), lambda: Reply(self, self._setup()))

    async def _run(self, begin: Callable[[Run], None], deps: Any, sink: Sink | None = None) -> "Reply[Out]":
        setup = self._setup()
        async with self._journal.writing():
            if deps is not None:
                self._deps = deps
            run = Run(setup, self._journal, self._deps, sink)
            begin(run)
            try:
                await drive(run)
            except FerruleError as error:
                error.reply = Reply(self, setup)
                raise
            return Reply(self, setup)


class Reply(Generic[Out]):
    """How a run ended. `status` is "done", "paused" or "limit"; only the reply on an error is "failed"."""

    def __init__(self, conversation: Conversation[Out], setup: Setup) -> None:
        journal = conversation._journal
        state, ending = journal.state, journal.state.finished
        self.conversation = conversation
        self.thread = journal.thread
        self.status: Ending = ending.status if ending else "failed"
        self.reason = ending.detail if ending else "cancelled"  # the limit or the failure
        self.messages: tuple[Message, ...] = tuple(state.messages)
        self.pending: list[Pending] = [pending(ask) for ask in state.pending]
        self.usage = Totals(spent(journal))  # since the user last spoke, child agents included
        self._setup = setup
        self._answer = state.last
        self._journal, self._entries, self._length = journal, journal.entries, len(journal.entries)

    @property
    def text(self) -> str:
        """The answer. Raises `NotFinished` unless the status is "done"."""
        if self.status != "done" or not self._answer:
            raise NotFinished(f"There is no answer yet. {self}")
        return self._answer.text

    @cached_property
    def output(self) -> Out:
        """The answer as the agent's `output` type. Raises `NotFinished` unless the status is "done"."""
        return self._setup.output.read(self.text) if self._setup.output else self.text  # type: ignore[return-value]

    @property
    def entries(self) -> list[Entry]:
        """The thread's whole journal up to this reply."""
        return self._entries[: self._length]

    async def ask(self, prompt: Prompt, *, deps: Any = None) -> "Reply[Out]":
        """Go on talking, from the conversation's end."""
        return await self.conversation.ask(prompt, deps=deps)

    async def resume(self, *, approve: Approve = (), deny: Deny = (), deps: Any = None) -> "Reply[Out]":
        """Go on from this reply. It works once: after that, resume the reply that it returned."""

        def begin(run: Run) -> None:
            if not run.journal.store and len(run.journal.entries) != self._length:
                raise ResumeError("This reply has been resumed or answered already. Go on from the latest one.")
            decide(run.journal, approve, deny)

        return await self.conversation._run(begin, deps)

    def stream(self, prompt: Prompt, *, deps: Any = None) -> "Stream[Reply[Out]]":
        return self.conversation.stream(prompt, deps=deps)

    def ask_sync(self, prompt: Prompt, *, deps: Any = None) -> "Reply[Out]":
        return run_sync(self.ask(prompt, deps=deps))

    def resume_sync(self, *, approve: Approve = (), deny: Deny = (), deps: Any = None) -> "Reply[Out]":
        return run_sync(self.resume(approve=approve, deny=deny, deps=deps))

    def stream_sync(self, prompt: Prompt, *, deps: Any = None) -> "SyncStream[Reply[Out]]":
        return self.conversation.stream_sync(prompt, deps=deps)

    def to_html(self) -> str:
        """The thread up to this reply, child agents included, as one self-contained page."""
        from ferrule import report

        store, entries = self._journal.store, self.entries
        journals = run_sync(report.read(store, self.thread, entries)) if store else _family(self._journal)
        end = entries[-1].at if entries else 0.0  # a child may have gone on since
        so_far = {thread: list(takewhile(lambda entry: entry.at <= end, each)) for thread, each in journals.items()}
        return report.render(self.thread, so_far | {self.thread: entries})

    def _repr_html_(self) -> str:
        from ferrule import report

        return report.notebook(str(self), self.to_html())

    def __str__(self) -> str:
        if self.status == "done":
            return self.text
        if self.status == "paused":
            calls = (f"\n  {call.id}: {call.name}({clip(repr(call.arguments), 200)})" for call in self.pending)
            return f"Paused. Resume with a decision on:{''.join(calls)}"
        return f"Stopped at {self.reason}. Resume to go on." if self.status == "limit" else f"Failed: {self.reason}"

    def __repr__(self) -> str:
        return f"Reply({self.status}, {clip(str(self), 200)!r})"


def _family(journal: Journal) -> dict[str, Sequence[Entry]]:
    found: dict[str, Sequence[Entry]] = {journal.thread: journal.entries}
    for child in list(journal.children.values()):
        found |= _family(child)
    return found
