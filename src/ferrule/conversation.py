"""A conversation with an agent, and the reply that each of its runs ends with."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial
from itertools import takewhile
from os import urandom
from time import monotonic, time
from typing import TYPE_CHECKING, Any, Generic, Literal, Self

from typing_extensions import TypeVar

from ferrule._runtime.sync_bridge import iterate_sync, sync_form
from ferrule.core import history
from ferrule.core.canonical import digest
from ferrule.core.entries import (
    CANCELLED,
    CHILD_THREAD,
    Asked,
    Decided,
    Detached,
    Ending,
    Entry,
    Owned,
    by_thread,
    unnest,
)
from ferrule.core.errors import (
    Abort,
    Cancelled,
    ConfigError,
    FerruleError,
    NotFinished,
    ResumeError,
    RunFailed,
    StoreError,
    ThreadBusy,
)
from ferrule.core.events import Event, Pending, TextDelta
from ferrule.core.lasting_events import pending
from ferrule.core.messages import Assistant, Citation, Message, Text, User
from ferrule.core.positions import Cursor, cursor_at, position_before
from ferrule.core.protocols import Store
from ferrule.core.text import clip
from ferrule.core.tokens import tokens
from ferrule.core.usage import Totals
from ferrule.loop.driver import drive
from ferrule.loop.handoffs import setup_after_handoff
from ferrule.loop.inputs import (
    Approve,
    Deny,
    Prompt,
    Results,
    accept_prompt,
    decide,
    record_cancellation,
    require_name,
    require_owner,
    take_back,
    take_up,
    user_message,
)
from ferrule.loop.journal import Journal, Listener
from ferrule.loop.model_step import summarise_now
from ferrule.loop.outputs import answer_of
from ferrule.loop.run import NoModel, Run, Setup
from ferrule.loop.stream import Stream, SyncStream

if TYPE_CHECKING:
    from ferrule.detached.background import BackgroundRun
    from ferrule.detached.watching import Watcher

Out = TypeVar("Out", default=str)
Deps = TypeVar("Deps", default=Any, contravariant=True)
Status = Ending | Literal["new", "running", "interrupted"]
# Journals what a person has said or decided. Returns the decisions, or a journal that has the reply already.
Begin = Callable[[Run], Awaitable[list[Decided] | Journal]]


class Conversation(Generic[Out, Deps]):
    """One thread, which outlives a cancelled or failed run. Get it from `agent.conversation()`.

    Left out, `deps` stays what it last was. It is held in memory and never stored.
    """

    def __init__(
        self, setup: Callable[..., Setup], journal: Journal, owner: str | None = None, past: Sequence[Entry] = ()
    ) -> None:
        self._setup, self._journal, self.owner = setup, journal, owner
        self._deps: Any = None
        self._past = past  # that a new thread begins with
        self._runs_elsewhere = False
        self._may_rename = False  # its thread's name was made up, and nobody has seen it
        self._background: BackgroundRun | None = None  # the latest that was started here
        if past:
            take_up(journal, owner, past)

    @classmethod
    def new(
        cls,
        setup: Callable[..., Setup],
        store: Store | None,
        thread: str | None,
        owner: str | None,
        past: Iterable[Message],
    ) -> Self:
        if owner is not None:
            require_name("An owner", owner)
        name = _thread_name(thread, store)
        conversation = cls(setup, Journal(name, store), owner, history.imported(past, name) if past else ())
        conversation._may_rename = bool(thread is None and store and owner)
        return conversation

    @property
    def thread(self) -> str:
        self._may_rename = False
        return self._journal.thread

    @property
    def messages(self) -> tuple[Message, ...]:
        """The history as of the latest run or `load` made through this object, like the next two."""
        return self._journal.state.history

    @property
    def pending(self) -> list[Pending]:
        return pending(self._journal.state)

    @property
    def status(self) -> Status:
        """How its last run ended, unless it is "new", "running", or "interrupted" with no ending."""
        state = self._journal.state
        if self._journal.is_being_written or self._runs_elsewhere or (state.detached and state.detached.on_workers):
            return "running"
        if state.ending:
            return state.ending.status
        return "interrupted" if state.messages else "new"

    @property
    def position(self) -> int:
        """From here, `watch` gives what is not in `messages` yet."""
        return position_before(self._journal.state.shown)

    @property
    def turn_position(self) -> int:
        """From here, `watch` gives all that follows the latest prompt."""
        return position_before(self._journal.state.turn_start)

    async def load(self) -> Self:
        """Fill `messages`, `pending` and `status` from the store. Nothing runs."""
        journal = self._journal
        if journal.store and not journal.is_being_written:
            info = await _info(journal)
            fresh = Journal(journal.thread, journal.store)
            await fresh.load()
            if fresh.length:
                require_owner(self.thread, fresh.state.owner, self.owner)
            if not journal.is_being_written and (fresh.length or not self._past):
                self._journal = fresh
                self._runs_elsewhere = info is not None and info.status == "running"
        return self

    async def fork(self, turns: int | None = None, *, thread: str | None = None) -> "Conversation[Out, Deps]":
        """A new conversation that begins with this one's first `turns` turns, or with all. Nothing runs again."""
        entries = await (await self.load())._journal.entries.load()
        return await self._fork(entries if turns is None else history.first_turns(entries, turns), thread)

    async def ask(
        self, prompt: Prompt, *, deps: Deps | None = None, request_id: str | None = None
    ) -> "Reply[Out, Deps]":
        """Say something and run to an answer, a pause or a limit. Calls that were pending are closed.

        A `request_id` that the thread has had adds no turn: it carries that turn on, or gives its reply.
        """
        return await self._run(self._asking(prompt, request_id), deps)

    async def resume(
        self, *, approve: Approve = (), deny: Deny = (), results: Results | None = None, deps: Deps | None = None
    ) -> "Reply[Out, Deps]":
        """Go on after a pause, a limit, a failure or a crash."""
        return await self._run(self._resuming(approve, deny, results), deps)

    def stream(
        self, prompt: Prompt, *, deps: Deps | None = None, request_id: str | None = None
    ) -> "Stream[Reply[Out, Deps]]":
        return self._stream(self._asking(prompt, request_id), deps)

    def stream_resume(
        self, *, approve: Approve = (), deny: Deny = (), results: Results | None = None, deps: Deps | None = None
    ) -> "Stream[Reply[Out, Deps]]":
        return self._stream(self._resuming(approve, deny, results), deps)

    async def start(self, prompt: Prompt, *, deps: Deps | None = None, request_id: str | None = None) -> int:
        """Like `ask`, but the run goes on in the background. Returns the position from which to `watch` it.

        A `request_id` that the thread has had adds no turn, and the position is that turn's.
        """
        begin = self._asking(prompt, request_id)
        while True:
            try:
                return await self._start(begin, deps, is_turn=True)
            except ThreadBusy:
                if not request_id:
                    raise
                state = (await self.load())._journal.state
                if state.request and state.request.request_id == request_id:
                    return self.turn_position
                if state.messages and not state.ending:
                    raise
                await asyncio.sleep(0.02)  # whoever holds the thread has yet to store what for

    async def start_resume(
        self, *, approve: Approve = (), deny: Deny = (), results: Results | None = None, deps: Deps | None = None
    ) -> int:
        """Like `resume`, but the run goes on in the background. Returns the position from which to `watch` it."""
        return await self._start(self._resuming(approve, deny, results), deps)

    async def watch(self, after: int = 0, *, deps: Deps | None = None) -> AsyncIterator[tuple[int, Event]]:
        """The thread's events with their positions, until no run is under way. Leaving does not stop the run.

        A detached run whose process has died is carried on here. If it had `deps`, that takes them again.
        """
        async for batch in self.watcher(cursor_at(after), deps=deps).batches():
            for numbered in batch:
                yield numbered

    async def wait(self, *, deps: Deps | None = None) -> "Reply[Out, Deps]":
        """The reply, once no run is under way. Like `watch`, it carries on a detached run that has died."""
        async for _ in self.watcher(deps=deps).batches():
            pass
        own = self._background
        if own and not own.task.done():
            await own.ended()
        known = self._journal.length
        journal = (await self.load())._journal
        if own and journal.length == known == own.final_length and not own.task.cancelled():
            return own.task.result()  # type: ignore[no-any-return]
        if not journal.length:
            raise ResumeError(f"There is no thread {self.thread!r} to wait for.")
        reply = Reply(self, journal, self._setup(NoModel()))
        if not journal.state.ending:
            dead = journal.state.detached
            lacks_deps = dead and dead.had_deps and self._deps is None
            advice = "Pass its deps to go on." if lacks_deps else "Resume it to go on."
            raise failure_of(reply, f"The run is unfinished, and nobody is carrying it out. {advice}")
        if reply.status == "failed":
            raise failure_of(reply)
        return reply

    async def steer(self, text: str) -> None:
        """Add the user's words to the run before its next request. Raises `ResumeError` if it has ended."""
        from ferrule.detached import control

        if not isinstance(text, str):
            raise ConfigError(f"steer takes text, not {type(text).__name__}.")
        await control.steer(self._journal, self.owner, user_message(text).text)

    async def cancel(self) -> None:
        """Stop the thread's run, if it is running, paused or interrupted, and wait until its open calls are closed."""
        from ferrule.detached import control

        await control.cancel(self._journal, self.owner, self._close)
        await self.load()

    async def compact(self, *, deps: Deps | None = None) -> int:
        """Have the model summarise all but the latest prompt and step. Returns about how many tokens that freed."""
        await self._require_stored_owner()
        async with self._journal.writing():
            take_up(self._journal, self.owner, self._past)
            run = Run(self._setup(), self._journal, self._deps if deps is None else deps)
            if run.state.batch:
                raise ResumeError("The conversation cannot be compacted while calls are open. Resume or cancel it.")
            size, ending = run.state.size, run.state.ending
            if await summarise_now(run):
                if ending:  # the turn has ended as it had
                    run.record(ending)
                await self._journal.save()
                self._past = ()
            return tokens(max(size - run.state.size, 0))

    compact_sync = sync_form(compact)
    load_sync = sync_form(load)
    fork_sync = sync_form(fork)
    ask_sync = sync_form(ask)
    resume_sync = sync_form(resume)
    start_sync = sync_form(start)
    start_resume_sync = sync_form(start_resume)
    wait_sync = sync_form(wait)
    steer_sync = sync_form(steer)
    cancel_sync = sync_form(cancel)

    def watch_sync(self, after: int = 0, *, deps: Deps | None = None) -> Iterator[tuple[int, Event]]:
        return iterate_sync(self.watcher(cursor_at(after), deps=deps).batches())

    def stream_sync(
        self, prompt: Prompt, *, deps: Deps | None = None, request_id: str | None = None
    ) -> "SyncStream[Reply[Out, Deps]]":
        return SyncStream(self.stream(prompt, deps=deps, request_id=request_id))

    def stream_resume_sync(
        self, *, approve: Approve = (), deny: Deny = (), results: Results | None = None, deps: Deps | None = None
    ) -> "SyncStream[Reply[Out, Deps]]":
        return SyncStream(self.stream_resume(approve=approve, deny=deny, results=results, deps=deps))

    def _asking(self, prompt: Prompt, request_id: str | None, after: "Reply[Out, Deps] | None" = None) -> Begin:
        message, journal = user_message(prompt, request_id), self._journal
        if self._may_rename and self.owner and request_id and not (journal.saved or journal.is_being_written):
            journal.thread = first_request_thread(self._setup(NoModel()).name, self.owner, request_id)
        self._may_rename = False

        async def begin(run: Run) -> list[Decided] | Journal:
            def before_new_turn() -> None:
                self._require_no_other_past()
                if after:
                    after._require_latest(run.journal)

            return await accept_prompt(run, message, before_new_turn) or []

        return begin

    def _resuming(
        self, approve: Approve, deny: Deny, results: Results | None, after: "Reply[Out, Deps] | None" = None
    ) -> Begin:
        async def begin(run: Run) -> list[Decided]:
            self._require_no_other_past()
            if after:
                after._require_latest(run.journal)
            return decide(
                run.journal, approve, deny, results, shown=after.pending if after else (), secrets=run.secrets
            )

        return begin

    def _stream(self, begin: Begin, deps: Any) -> "Stream[Reply[Out, Deps]]":
        return Stream(partial(self._run, begin, deps), lambda: Reply(self, self._journal, self._setup()))

    async def _start(self, begin: Begin, deps: Any, *, is_turn: bool = False) -> int:
        from ferrule.detached.background import BackgroundRun

        async def work(background: BackgroundRun) -> "Reply[Out, Deps]":
            async def begin_detached(run: Run) -> list[Decided] | Journal:
                background.feed.open()
                run.is_detached = True
                begun = await begin(run)
                state = begun.state if isinstance(begun, Journal) else run.state
                background.position = position_before(state.turn_start if is_turn else run.journal.saved)
                if not isinstance(begun, Journal):
                    had_tools = not run.first_setup.registry.is_empty
                    run.record(Detached(run.first_setup.name, run.deps is not None, had_tools, at=time()))
                return begun

            self._journal = background.feed.journal  # which a `load` may have replaced since
            return await self._run(begin_detached, deps, background.feed)

        background = BackgroundRun(self._journal, self.owner, self._setup().model.secrets, work)
        await background.accepted()
        self._background = background
        return background.position

    async def _close(self, only: Detached | None = None) -> None:
        """End as cancelled the run of a thread that nobody holds."""
        await self._require_stored_owner()
        async with self._journal.writing():
            if self._journal.length:
                take_up(self._journal, self.owner)
                if only is None or only == self._journal.state.detached:
                    record_cancellation(Run(self._setup(NoModel()), self._journal))
                    await self._journal.save()

    def watcher(self, cursor: Cursor | None = None, *, deps: Deps | None = None) -> "Watcher":
        """What `watch` is made of. Its `batches()` gives all that is new at once, which suits a server."""
        from ferrule.detached.watching import Watcher

        if deps is not None:
            self._deps = deps

        async def carry_on(dead: Detached, is_cancelled: bool) -> bool:
            if is_cancelled:
                await self._close(dead)
                return True
            setup = self._setup(NoModel())
            lacks_deps = dead.had_deps and self._deps is None
            if setup.name != dead.agent or lacks_deps or (dead.had_tools and setup.registry.is_empty):
                return False
            await self._start(begin, deps)
            return True

        async def begin(run: Run) -> list[Decided] | Journal:
            return [] if run.state.detached else run.journal  # else another has finished it meanwhile

        return Watcher(self._journal, self.owner, carry_on, cursor)

    async def _run(self, begin: Begin, deps: Any, stream: Listener | None = None) -> "Reply[Out, Deps]":
        setup, journal, began = self._setup(), self._journal, monotonic()
        try:
            if self.owner is not None:  # a stranger must not hold the thread even for a moment
                await self._require_stored_owner()
            async with journal.writing(stream, setup.limits.seconds):
                take_up(journal, self.owner, self._past)
                self._runs_elsewhere = False
                run = Run(setup, journal, self._deps if deps is None else deps, stream)
                run.seconds_spent = monotonic() - began
                return await self._carry_out(run, await begin(run), stream)
        except ThreadBusy:
            await self._require_stored_owner()  # nor learn that it is in use
            raise

    async def _carry_out(self, run: Run, begun: list[Decided] | Journal, stream: Listener | None) -> "Reply[Out, Deps]":
        self._deps, ending = run.deps, run.state.finished
        if isinstance(begun, Journal):
            return Reply(self, begun, run.first_setup)._repeated(stream if isinstance(stream, Stream) else None)
        if stream and not begun:  # with decisions it is accepted only once their calls can start
            stream.begin()
        try:
            await drive(run)
        except Exception as error:
            if begun and not isinstance(error, StoreError):
                take_back(run.journal, begun)
                with suppress(StoreError):
                    await run.journal.save()
            if isinstance(error, FerruleError):
                error.reply = Reply(self, run.journal, run.first_setup, run)
            raise
        finally:
            if run.journal.saved:
                self._past = ()
        reply = Reply(self, run.journal, run.first_setup, run)
        if stream and ending and ending is run.state.finished:  # nothing happened, and this reader may be new
            for call in reply.pending:
                stream.emit(call)
        return reply

    def _require_no_other_past(self) -> None:
        if self._past and self._journal.saved:
            raise ConfigError(f"history begins a new thread, and {self.thread!r} has begun already. Leave history out.")

    async def _require_stored_owner(self) -> None:
        if info := await _info(self._journal):
            require_owner(self.thread, info.owner, self.owner)

    async def _fork(self, part: Sequence[Entry], thread: str | None) -> "Conversation[Out, Deps]":
        source = self._journal
        journal = Journal(_thread_name(thread, source.store), source.store)
        fork: Conversation[Out, Deps] = Conversation(self._setup, journal, self.owner)
        fork._deps = self._deps
        async with journal.writing():
            if journal.length:
                journal.clear()
                raise ConfigError(f"A fork needs a new thread, and {journal.thread!r} has begun already.")
            owned = [] if part or self.owner is None else [Owned(self.owner, time())]
            journal.begin_with(history.forked([*owned, *part], source.state, source.thread, time()))
            await journal.save()
        return fork


class Reply(Generic[Out, Deps]):
    """How a run ended. `status` is "done", "paused" or "limit"; only the reply on an error is "failed"."""

    def __init__(
        self, conversation: Conversation[Out, Deps], journal: Journal, setup: Setup, run: Run | None = None
    ) -> None:
        state, ending = journal.state, journal.state.ending
        self.conversation = conversation
        self.thread = journal.thread
        self.agent = state.handed_to or setup.name  # the one that has the conversation now
        self.status: Ending = ending.status if ending else "failed"
        self.reason = ending.detail if ending else CANCELLED  # the limit or the failure
        self._was_aborted = bool(ending and ending.aborted)
        self.messages: tuple[Message, ...] = state.history
        self.pending: list[Pending] = pending(state)
        self.usage = Totals(state.usage)  # since the user last spoke, child agents included
        if run:
            setup = run.setup
        elif state.handed_to:
            with suppress(ConfigError):  # a client of workers need not know the other agents
                setup = setup_after_handoff(setup, state.handed_to)
        self._answer = answer_of(state, setup.output, run.final if run else {})
        self._entries = journal.entries
        self._known = journal.saved if journal.store else journal.length  # the entries that others can know of

    @property
    def text(self) -> str:
        """The answer. Raises `NotFinished` unless the status is "done"."""
        if self.status != "done" or not self._answer:
            raise NotFinished(f"There is no answer yet. {self}")
        return self._answer.text

    @cached_property
    def output(self) -> Out:
        """The answer as the agent's `output` type. Raises `NotFinished` unless the status is "done"."""
        if self.status != "done" or not self._answer:
            raise NotFinished(f"There is no answer yet. {self}")
        return self._answer.value()  # type: ignore[no-any-return]

    @property
    def citations(self) -> list[Citation]:
        """The sources that the provider has named since the user last spoke, each once."""
        turn = takewhile(lambda each: not (isinstance(each, User) and each.begins_turn), reversed(self.messages))
        parts = [part for each in reversed(list(turn)) if isinstance(each, Assistant) for part in each.parts]
        return list(dict.fromkeys(cited for part in parts if isinstance(part, Text) for cited in part.citations))

    @property
    def entries(self) -> list[Entry]:
        """The thread's whole journal up to this reply. That of a long thread is read from its store now."""
        return self._entries[:]

    async def ask(
        self, prompt: Prompt, *, deps: Deps | None = None, request_id: str | None = None
    ) -> "Reply[Out, Deps]":
        """Go on talking. Like `resume`, it raises `ResumeError` unless this is the conversation's latest reply."""
        return await self.conversation._run(self.conversation._asking(prompt, request_id, self), deps)

    async def resume(
        self, *, approve: Approve = (), deny: Deny = (), results: Results | None = None, deps: Deps | None = None
    ) -> "Reply[Out, Deps]":
        """Go on from this reply. It works once: after that, resume the reply that it returned."""
        return await self.conversation._run(self.conversation._resuming(approve, deny, results, self), deps)

    async def fork(self, *, thread: str | None = None) -> Conversation[Out, Deps]:
        """A new conversation with everything up to this reply, and nothing after it. Nothing runs again."""
        await self.conversation.load()
        return await self.conversation._fork(await self._entries.load(), thread)

    def stream(
        self, prompt: Prompt, *, deps: Deps | None = None, request_id: str | None = None
    ) -> "Stream[Reply[Out, Deps]]":
        return self.conversation._stream(self.conversation._asking(prompt, request_id, self), deps)

    ask_sync = sync_form(ask)
    resume_sync = sync_form(resume)
    fork_sync = sync_form(fork)

    def stream_sync(
        self, prompt: Prompt, *, deps: Deps | None = None, request_id: str | None = None
    ) -> "SyncStream[Reply[Out, Deps]]":
        return SyncStream(self.stream(prompt, deps=deps, request_id=request_id))

    def to_html(self) -> str:
        """The thread up to this reply, child agents included, as one self-contained page."""
        from ferrule import report

        return report.render(self.thread, by_thread(self.thread, self.entries))

    def _require_latest(self, journal: Journal) -> None:
        """Since this reply, people may have made decisions, but nothing may have been said or run."""
        known_now = journal.saved if journal.store else journal.length
        if journal.start < self._known <= known_now:
            last, *since = journal.entries[self._known - 1 : known_now]
            is_same_thread = last.at == self._entries[self._known - 1].at
        else:
            is_same_thread, since = not self._known, journal.recent[:known_now]
        if not is_same_thread or any(isinstance(unnest(entry)[1], Message | Asked) for entry in since):
            raise ResumeError(
                "This reply has been resumed or answered already. To go on from the conversation's end, use "
                "reply.conversation; to go on from this reply in a new one, use reply.fork()."
            )

    def _repeated(self, stream: "Stream[Any] | None") -> Self:
        """A request that was sent again gets the ending that it may have missed."""
        if self.status == "failed":
            raise failure_of(self)
        if stream:
            for event in [TextDelta(self.text)] if self.status == "done" else self.pending:
                stream.emit(event)
        return self

    def _repr_html_(self) -> str:
        from ferrule import report

        return report.notebook(str(self), self.to_html())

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


def failure_of(reply: Reply[Any, Any], message: str = "") -> FerruleError:
    """The error of a run that failed elsewhere, as far as its journal tells."""
    error: FerruleError = RunFailed(message or f"The run failed: {reply.reason}")
    if reply._was_aborted:
        error = Abort(reply.reason)
    elif reply.reason == CANCELLED and not message:
        error = Cancelled("The run was cancelled.")
    error.reply = reply
    return error


def first_request_thread(agent: str, owner: str, request_id: str) -> str:
    """The same name each time, so that a thread's first message can be sent again too."""
    return digest([agent, owner, request_id])


def _thread_name(thread: str | None, store: Store | None) -> str:
    if thread is None:
        return urandom(8).hex()
    if not store:
        raise ConfigError(
            "A named thread needs a store: Agent(…, store=SQLiteStore(path)). "
            "Without one, go on with reply.ask() or reply.resume()."
        )
    if not isinstance(thread, str) or not thread.isprintable() or not thread or CHILD_THREAD in thread:
        raise ConfigError(f"A thread's name is printable text without {CHILD_THREAD!r}, which {thread!r} is not.")
    return thread


async def _info(journal: Journal) -> Any:
    """What the store's listing says of the thread, if it has listings."""
    info = getattr(journal.store, "info", None)
    return await info(journal.thread) if info else None
