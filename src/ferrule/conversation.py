"""A conversation with an agent, and the reply that each of its runs ends with."""

from collections.abc import AsyncIterator, Coroutine, Iterator
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Generic, Literal, Self

from typing_extensions import TypeVar

from ferrule._runtime.sync_bridge import iterate_sync, sync_form
from ferrule.core.entries import Ending, by_thread
from ferrule.core.errors import ConfigError
from ferrule.core.events import Event, Pending
from ferrule.core.lasting_events import pending
from ferrule.core.messages import Message
from ferrule.core.positions import Cursor, cursor_at, position_before
from ferrule.loop.decisions import Approve, Deny, Results
from ferrule.loop.journal import Journal, Listener
from ferrule.loop.prompts import Prompt, user_message
from ferrule.loop.run import Run, Setup
from ferrule.loop.run_result import Out as Out
from ferrule.loop.run_result import RunResult
from ferrule.loop.runner import Begin, Runner
from ferrule.loop.stream import Stream, SyncStream

if TYPE_CHECKING:
    from ferrule.detached.runs import DetachedRuns
    from ferrule.detached.watching import Watcher

Deps = TypeVar("Deps", default=Any, contravariant=True)
Status = Ending | Literal["new", "running", "interrupted"]


class Conversation(Generic[Out, Deps]):
    """One thread, which outlives a cancelled or failed run. Get it from `agent.conversation()`.

    Left out, `deps` stays what it last was. It is held in memory and never stored.
    """

    def __init__(self, runner: Runner) -> None:
        self._runner = runner

    @property
    def thread(self) -> str:
        return self._runner.name_thread()

    @property
    def owner(self) -> str | None:
        return self._runner.owner

    @property
    def messages(self) -> tuple[Message, ...]:
        """The history as of the latest run or `load` made through this object, like the next two."""
        return self._runner.journal.state.history

    @property
    def pending(self) -> list[Pending]:
        return pending(self._runner.journal.state)

    @property
    def status(self) -> Status:
        """How its last run ended, unless it is "new", "running", or "interrupted" with no ending."""
        journal = self._runner.journal
        state = journal.state
        if journal.is_being_written or self._runner.runs_elsewhere or (state.detached and state.detached.on_workers):
            return "running"
        if state.ending:
            return state.ending.status
        return "interrupted" if state.messages else "new"

    @property
    def position(self) -> int:
        """From here, `watch` gives what is not in `messages` yet."""
        return position_before(self._runner.journal.state.shown)

    @property
    def turn_position(self) -> int:
        """From here, `watch` gives all that follows the latest prompt."""
        return position_before(self._runner.journal.state.turn_start)

    async def load(self) -> Self:
        """Fill `messages`, `pending` and `status` from the store. Nothing runs."""
        await self._runner.load()
        return self

    async def fork(self, turns: int | None = None, *, thread: str | None = None) -> "Conversation[Out, Deps]":
        """A new conversation that begins with this one's first `turns` turns, or with all. Nothing runs again."""
        from ferrule.core.history import first_turns

        await self.load()
        entries = await self._runner.journal.entries.load()
        return Conversation(await self._runner.fork(entries if turns is None else first_turns(entries, turns), thread))

    async def ask(
        self, prompt: Prompt, *, deps: Deps | None = None, request_id: str | None = None
    ) -> "Reply[Out, Deps]":
        """Say something and run to an answer, a pause or a limit. Calls that were pending are closed.

        A `request_id` that the thread has had adds no turn: it carries that turn on, or gives its reply.
        """
        return await self._run(self._runner.asking(prompt, request_id), deps)

    async def resume(
        self, *, approve: Approve = (), deny: Deny = (), results: Results | None = None, deps: Deps | None = None
    ) -> "Reply[Out, Deps]":
        """Go on after a pause, a limit, a failure or a crash."""
        return await self._run(self._runner.resuming(approve, deny, results), deps)

    def stream(
        self, prompt: Prompt, *, deps: Deps | None = None, request_id: str | None = None
    ) -> "Stream[Reply[Out, Deps]]":
        return self._stream(self._runner.asking(prompt, request_id), deps)

    def stream_resume(
        self, *, approve: Approve = (), deny: Deny = (), results: Results | None = None, deps: Deps | None = None
    ) -> "Stream[Reply[Out, Deps]]":
        return self._stream(self._runner.resuming(approve, deny, results), deps)

    async def start(self, prompt: Prompt, *, deps: Deps | None = None, request_id: str | None = None) -> int:
        """Like `ask`, but the run goes on in the background. Returns the position from which to `watch` it.

        A `request_id` that the thread has had adds no turn, and the position is that turn's.
        """
        return await self._detached.start_turn(prompt, request_id, deps)

    async def start_resume(
        self, *, approve: Approve = (), deny: Deny = (), results: Results | None = None, deps: Deps | None = None
    ) -> int:
        """Like `resume`, but the run goes on in the background. Returns the position from which to `watch` it."""
        return await self._detached.start(self._runner.resuming(approve, deny, results), deps)

    async def watch(self, after: int = 0, *, deps: Deps | None = None) -> AsyncIterator[tuple[int, Event]]:
        """The thread's events with their positions, until no run is under way. Leaving does not stop the run.

        A detached run whose process has died is carried on here. If it had `deps`, that takes them again.
        """
        async for batch in self.watcher(cursor_at(after), deps=deps).batches():
            for numbered in batch:
                yield numbered

    def watcher(self, cursor: Cursor | None = None, *, deps: Deps | None = None) -> "Watcher":
        """What `watch` is made of. Its `batches()` gives all that is new at once, which suits a server."""
        return self._detached.watcher(cursor, deps)

    async def wait(self, *, deps: Deps | None = None) -> "Reply[Out, Deps]":
        """The reply, once no run is under way. Like `watch`, it carries on a detached run that has died."""
        return await self._detached.wait(deps)

    async def steer(self, text: str) -> None:
        """Add the user's words to the run before its next request. Raises `ResumeError` if it has ended."""
        from ferrule.detached import control

        if not isinstance(text, str):
            raise ConfigError(f"steer takes text, not {type(text).__name__}.")
        await control.steer(self._runner.journal, self.owner, user_message(text).text)

    async def cancel(self) -> None:
        """Stop the thread's run, if it is running, paused or interrupted, and wait until its open calls are closed."""
        from ferrule.detached import control

        await control.cancel(self._runner.journal, self.owner, self._runner.close)
        await self.load()

    async def compact(self, *, deps: Deps | None = None) -> int:
        """Have the model summarise all but the latest prompt and step. Returns about how many tokens that freed."""
        return await self._runner.compact(deps)

    load_sync = sync_form(load)
    fork_sync = sync_form(fork)
    ask_sync = sync_form(ask)
    resume_sync = sync_form(resume)
    start_sync = sync_form(start)
    start_resume_sync = sync_form(start_resume)
    wait_sync = sync_form(wait)
    steer_sync = sync_form(steer)
    cancel_sync = sync_form(cancel)
    compact_sync = sync_form(compact)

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

    @cached_property
    def _detached(self) -> "DetachedRuns[Reply[Out, Deps]]":
        from ferrule.detached.runs import DetachedRuns

        return DetachedRuns(self._runner, partial(Reply, self))

    def _run(
        self, begin: Begin, deps: Any, listener: Listener | None = None
    ) -> "Coroutine[Any, Any, Reply[Out, Deps]]":
        return self._runner.run(begin, deps, partial(Reply, self), listener)

    def _stream(self, begin: Begin, deps: Any) -> "Stream[Reply[Out, Deps]]":
        runner = self._runner
        return Stream(partial(self._run, begin, deps), lambda: Reply(self, runner.journal, runner.setup()))


class Reply(RunResult[Out], Generic[Out, Deps]):
    """How a run ended. `status` is "done", "paused" or "limit"; only the reply on an error is "failed"."""

    def __init__(
        self, conversation: Conversation[Out, Deps], journal: Journal, setup: Setup, run: Run | None = None
    ) -> None:
        super().__init__(journal, setup, run)
        self.conversation = conversation
        self._runner = conversation._runner

    async def ask(
        self, prompt: Prompt, *, deps: Deps | None = None, request_id: str | None = None
    ) -> "Reply[Out, Deps]":
        """Go on talking. Like `resume`, it raises `ResumeError` unless this is the conversation's latest reply."""
        return await self.conversation._run(self._runner.asking(prompt, request_id, self), deps)

    async def resume(
        self, *, approve: Approve = (), deny: Deny = (), results: Results | None = None, deps: Deps | None = None
    ) -> "Reply[Out, Deps]":
        """Go on from this reply. It works once: after that, resume the reply that it returned."""
        return await self.conversation._run(self._runner.resuming(approve, deny, results, self), deps)

    async def fork(self, *, thread: str | None = None) -> Conversation[Out, Deps]:
        """A new conversation with everything up to this reply, and nothing after it. Nothing runs again."""
        await self._runner.load()
        return Conversation(await self._runner.fork(await self._entries.load(), thread))

    def stream(
        self, prompt: Prompt, *, deps: Deps | None = None, request_id: str | None = None
    ) -> "Stream[Reply[Out, Deps]]":
        return self.conversation._stream(self._runner.asking(prompt, request_id, self), deps)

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

    def _repr_html_(self) -> str:
        from ferrule import report

        return report.notebook(str(self), self.to_html())
