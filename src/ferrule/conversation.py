"""A conversation with an agent, and the reply that each of its runs ends with."""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from itertools import takewhile
from typing import Any, Generic

from typing_extensions import TypeVar

from ferrule._runtime.sync_bridge import run_sync
from ferrule.core.entries import Asked, Decided, Ending, Entry, by_thread, unnest
from ferrule.core.errors import FerruleError, NotFinished, ResumeError, StoreError
from ferrule.core.events import Pending
from ferrule.core.lasting_events import pending
from ferrule.core.messages import Assistant, Citation, Message, Text, User
from ferrule.core.protocols import Sink
from ferrule.core.text import clip
from ferrule.core.usage import Totals
from ferrule.loop.driver import drive
from ferrule.loop.inputs import Approve, Deny, Prompt, decide, start_turn, take_back, user_message
from ferrule.loop.journal import Journal
from ferrule.loop.run import Run, Setup
from ferrule.loop.stream import Stream, SyncStream

Begin = Callable[[Run], list[Decided] | None]  # journals what a person has said or decided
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
        return await self._run(partial(start_turn, message=user_message(prompt)), deps)

    async def resume(self, *, approve: Approve = (), deny: Deny = (), deps: Any = None) -> "Reply[Out]":
        """Go on after a pause, a limit, a failure or a crash."""
        return await self._run(lambda run: decide(run.journal, approve, deny), deps)

    def stream(self, prompt: Prompt, *, deps: Any = None) -> "Stream[Reply[Out]]":
        return self._stream(partial(start_turn, message=user_message(prompt)), deps)

    def stream_resume(self, *, approve: Approve = (), deny: Deny = (), deps: Any = None) -> "Stream[Reply[Out]]":
        return self._stream(lambda run: decide(run.journal, approve, deny), deps)

    def ask_sync(self, prompt: Prompt, *, deps: Any = None) -> "Reply[Out]":
        return run_sync(self.ask(prompt, deps=deps))

    def resume_sync(self, *, approve: Approve = (), deny: Deny = (), deps: Any = None) -> "Reply[Out]":
        return run_sync(self.resume(approve=approve, deny=deny, deps=deps))

    def stream_sync(self, prompt: Prompt, *, deps: Any = None) -> "SyncStream[Reply[Out]]":
        return SyncStream(self.stream(prompt, deps=deps))

    def _stream(self, begin: Begin, deps: Any) -> "Stream[Reply[Out]]":
        return Stream(partial(self._run, begin, deps), lambda: Reply(self, self._setup()))

    async def _run(self, begin: Begin, deps: Any, sink: Sink | None = None) -> "Reply[Out]":
        setup = self._setup()
        async with self._journal.writing(sink):
            run = Run(setup, self._journal, self._deps if deps is None else deps, sink)
            decisions = begin(run)
            self._deps, ending = run.deps, run.state.finished
            try:
                await drive(run)
            except Exception as error:
                if decisions and not isinstance(error, StoreError):
                    take_back(run.journal, decisions)
                    with suppress(StoreError):
                        await run.journal.save()
                if isinstance(error, FerruleError):
                    error.reply = Reply(self, setup)
                raise
            reply = Reply(self, setup)
            if sink and ending and ending is run.state.finished:  # nothing happened, and this reader may be new
                for call in reply.pending:
                    sink.emit(call)
            return reply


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
        self.pending: list[Pending] = pending(state)
        self.usage = Totals(state.usage)  # since the user last spoke, child agents included
        self._setup = setup
        self._answer = state.last
        self._entries, self._length, self._saved = journal.entries, len(journal.entries), journal.saved

    @property
    def text(self) -> str:
        """The answer. Raises `NotFinished` unless the status is "done"."""
        if self.status != "done" or not self._answer:
            raise NotFinished(f"There is no answer yet. {self}")
        return self._answer.text

    @property
    def citations(self) -> list[Citation]:
        """The sources that the provider has named since the user last spoke, each once."""
        turn = takewhile(lambda each: not isinstance(each, User) or each.note, reversed(self.messages))
        parts = [part for each in reversed(list(turn)) if isinstance(each, Assistant) for part in each.parts]
        return list(dict.fromkeys(cited for part in parts if isinstance(part, Text) for cited in part.citations))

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

        def begin(run: Run) -> list[Decided]:
            self._require_latest(run.journal)
            return decide(run.journal, approve, deny, self.pending)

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

        return report.render(self.thread, by_thread(self.thread, self.entries))

    def _require_latest(self, journal: Journal) -> None:
        """Since this reply, people may have made decisions, but nothing may have been said or run."""
        known = self._saved if journal.store else self._length
        is_same_thread = journal.entries[known - 1 : known] == self._entries[known - 1 : known]
        since = (unnest(entry)[1] for entry in journal.entries[known:])
        if not is_same_thread or any(isinstance(entry, Message | Asked) for entry in since):
            raise ResumeError("This reply has been resumed or answered already. Go on from the latest one.")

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
