"""One thread and its owner: holding the thread, journalling what the user says or decides, and driving the run."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from os import urandom
from time import monotonic, time
from typing import Any, Protocol, Self, TypeVar

from ferrule.core.canonical import digest
from ferrule.core.entries import CHILD_THREAD, Decided, Detached, Entry, Owned
from ferrule.core.errors import ConfigError, FerruleError, ResumeError, StoreError, ThreadBusy
from ferrule.core.events import TextDelta
from ferrule.core.messages import Message
from ferrule.core.protocols import Store
from ferrule.core.tokens import tokens
from ferrule.loop.decisions import Approve, Deny, Results, decide, take_back
from ferrule.loop.driver import drive
from ferrule.loop.journal import Journal, Listener
from ferrule.loop.owners import require_name, require_owner, take_up
from ferrule.loop.prompts import Prompt, accept_prompt, user_message
from ferrule.loop.recording import record_cancellation
from ferrule.loop.run import NoModel, Run, Setup
from ferrule.loop.run_result import RunResult, raise_if_failed, require_latest

R_co = TypeVar("R_co", bound=RunResult[Any], covariant=True)
R = TypeVar("R", bound=RunResult[Any])

Begun = list[Decided] | Journal  # the decisions, or a journal that has the reply already
Begin = Callable[[Run], Awaitable[Begun]]  # journals what a person has said or decided


class MakeReply(Protocol[R_co]):
    def __call__(self, journal: Journal, setup: Setup, run: Run | None = None) -> R_co: ...


class Runner:
    """`setup` gives the agent's present settings. `past` is what a new thread begins with."""

    def __init__(
        self, setup: Callable[..., Setup], journal: Journal, owner: str | None = None, past: Sequence[Entry] = ()
    ) -> None:
        self.setup, self.journal, self.owner = setup, journal, owner
        self.deps: Any = None  # of the latest run
        self.runs_elsewhere = False  # as of the latest `load`
        self._past = past
        self._is_unnamed = False  # the thread's name was made up, and nobody has seen it
        if past:
            take_up(journal, owner, past)

    @classmethod
    def of_thread(
        cls,
        setup: Callable[..., Setup],
        store: Store | None,
        thread: str | None,
        owner: str | None,
        history: Iterable[Message] = (),
    ) -> Self:
        """With no `thread`, a new one."""
        if owner is not None:
            require_name("An owner", owner)
        journal = _journal_for(thread, store)
        past: Sequence[Entry] = ()
        if history:
            from ferrule.core.history import imported

            past = imported(history, journal.thread)
        runner = cls(setup, journal, owner, past)
        runner._is_unnamed = thread is None
        return runner

    def name_thread(self, request_id: str | None = None) -> str:
        """Settle the thread's name. An owner's first request always gets the same, so it can be sent again too."""
        journal = self.journal
        is_unused = self._is_unnamed and not (journal.saved or journal.is_being_written)
        if request_id and self.owner and journal.store and is_unused:
            journal.thread = digest([self.offline_setup().name, self.owner, request_id])
        self._is_unnamed = False
        return journal.thread

    def offline_setup(self) -> Setup:
        """For work that asks no model, so that the agent's default one need not exist here."""
        return self.setup(NoModel())

    def asking(self, prompt: Prompt, request_id: str | None, after: RunResult[Any] | None = None) -> Begin:
        """`after` is the reply that the prompt answers, which must be the thread's latest."""
        message = user_message(prompt, request_id)
        self.name_thread(request_id)

        async def begin(run: Run) -> Begun:
            return await accept_prompt(run, message, lambda: self._require_place(run, after)) or []

        return begin

    def resuming(
        self, approve: Approve, deny: Deny, results: Results | None, after: RunResult[Any] | None = None
    ) -> Begin:
        async def begin(run: Run) -> list[Decided]:
            self._require_place(run, after)
            shown = after.pending if after else ()
            return decide(run.journal, approve, deny, results, shown=shown, secrets=run.secrets)

        return begin

    @asynccontextmanager
    async def holding(self, setup: Setup, deps: Any = None, listener: Listener | None = None) -> AsyncIterator[Run]:
        """Be the thread's one writer, as its owner. Left out, `deps` stays what it last was."""
        journal, began = self.journal, monotonic()
        try:
            if self.owner is not None:  # a stranger must not hold the thread even for a moment
                await self.require_stored_owner()
            async with journal.writing(listener, setup.limits.seconds):
                take_up(journal, self.owner, self._past)
                self.runs_elsewhere = False
                run = Run(setup, journal, self.deps if deps is None else deps, listener)
                run.seconds_spent = monotonic() - began
                yield run
        except ThreadBusy:
            await self.require_stored_owner()  # nor learn that it is in use
            raise

    async def run(self, begin: Begin, deps: Any, make_reply: MakeReply[R], listener: Listener | None = None) -> R:
        async with self.holding(self.setup(), deps, listener) as run:
            begun = await begin(run)
            self.deps, earlier_ending = run.deps, run.state.finished
            if isinstance(begun, Journal):
                return _repeated(make_reply(begun, run.first_setup), listener)
            if listener and not begun:  # with decisions it is accepted only once their calls can start
                listener.begin()
            try:
                await drive(run)
            except Exception as error:
                if begun and not isinstance(error, StoreError):
                    take_back(run.journal, begun)
                    with suppress(StoreError):
                        await run.journal.save()
                if isinstance(error, FerruleError):
                    error.reply = make_reply(run.journal, run.first_setup, run)  # type: ignore[assignment]
                raise
            finally:
                if run.journal.saved:
                    self._past = ()
            reply = make_reply(run.journal, run.first_setup, run)
            if listener and earlier_ending and earlier_ending is run.state.finished:
                listener.repeat(reply.pending)
            return reply

    async def load(self) -> None:
        """Read the thread from its store, unless a run is writing it here."""
        journal = self.journal
        if not journal.store or journal.is_being_written:
            return
        from ferrule.loop.stored_journal import StoredJournal

        info = await self._stored_info()
        fresh = StoredJournal(self.name_thread(), journal.store)
        await fresh.load()
        if fresh.length:
            require_owner(fresh.thread, fresh.state.owner, self.owner)
        if not journal.is_being_written and (fresh.length or not self._past):
            self.journal = fresh
            self.runs_elsewhere = info is not None and info.status == "running"

    async def fork(self, part: Sequence[Entry], thread: str | None) -> "Runner":
        """A new thread that begins with this part of the journal."""
        from ferrule.core.history import forked

        source = self.journal
        journal = _journal_for(thread, source.store)
        async with journal.writing():
            if journal.length:
                journal.clear()
                raise ConfigError(f"A fork needs a new thread, and {journal.thread!r} has begun already.")
            owned = [] if part or self.owner is None else [Owned(self.owner, time())]
            journal.begin_with(forked([*owned, *part], source.state, source.thread, time()))
            await journal.save()
        fork = Runner(self.setup, journal, self.owner)
        fork.deps = self.deps
        return fork

    async def compact(self, deps: Any) -> int:
        """Returns about how many tokens the summary has freed."""
        from ferrule.loop.compacting import summarise_now

        async with self.holding(self.setup(), deps) as run:
            if run.state.batch:
                raise ResumeError("The conversation cannot be compacted while calls are open. Resume or cancel it.")
            size, ending = run.state.size, run.state.ending
            if await summarise_now(run):
                if ending:  # the turn has ended as it had
                    run.record(ending)
                await run.journal.save()
                self._past = ()
            return tokens(max(size - run.state.size, 0))

    async def close(self, only: Detached | None = None) -> None:
        """End as cancelled the run of a thread that nobody holds. With `only`, no other run than that."""
        async with self.holding(self.offline_setup()) as run:
            if run.journal.saved and only in (None, run.state.detached):
                record_cancellation(run)
                await run.journal.save()

    async def require_stored_owner(self) -> bool:
        """False if the store lists no such thread."""
        if info := await self._stored_info():
            require_owner(self.journal.thread, info.owner, self.owner)
        return info is not None

    async def _stored_info(self) -> Any:
        """What the store's listing says of the thread, if it has listings."""
        info = getattr(self.journal.store, "info", None)
        return await info(self.journal.thread) if info else None

    def _require_place(self, run: Run, after: RunResult[Any] | None) -> None:
        """The thread must stand where the caller believes that it does."""
        if self._past and run.journal.saved:
            raise ConfigError(f"history begins a new thread, and {run.thread!r} has begun already. Leave history out.")
        if after:
            require_latest(after, run.journal)


def _repeated(reply: R, listener: Listener | None) -> R:
    """A request that was sent again gets the ending that it may have missed."""
    raise_if_failed(reply)
    if listener:
        listener.repeat([TextDelta(reply.text)] if reply.status == "done" else reply.pending)
    return reply


def _journal_for(thread: str | None, store: Store | None) -> Journal:
    if thread is None:
        thread = urandom(8).hex()
    elif not store:
        raise ConfigError(
            "A named thread needs a store: Agent(…, store=SQLiteStore(path)). "
            "Without one, go on with reply.ask() or reply.resume()."
        )
    elif not isinstance(thread, str) or not thread.isprintable() or not thread or CHILD_THREAD in thread:
        raise ConfigError(f"A thread's name is printable text without {CHILD_THREAD!r}, which {thread!r} is not.")
    if not store:
        return Journal(thread)
    from ferrule.loop.stored_journal import StoredJournal

    return StoredJournal(thread, store)
